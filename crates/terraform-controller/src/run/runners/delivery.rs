//! How the `nigari` binary gets into a runner pod: the quickest way that works in its namespace.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::pod_spec::{BINARY_VOLUME, CONTAINER};

/// A cluster's upgrade is noticed after this long.
const REMEMBERED_FOR: Duration = Duration::from_hours(6);
/// A kubelet that does not know image volumes leaves their pods waiting, and says so only in Events.
const MOUNT_LIMIT: Duration = Duration::from_secs(45);
/// The kubelet's reasons for a container that its runtime has refused.
const REFUSED: [&str; 2] = ["CreateContainerError", "RunContainerError"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Delivery {
    /// The runner's image has it.
    InImage,
    /// The manager's image is mounted as a volume.
    ImageVolume,
    /// An init container copies it from the manager's image.
    InitContainer,
}

/// Whether each way works, by namespace. So what one tenant's pods show changes no other's.
#[derive(Default)]
pub(super) struct Findings(Mutex<HashMap<(String, Delivery), (bool, Instant)>>);

impl Findings {
    pub fn note(&self, namespace: &str, delivery: Delivery, works: bool) {
        let mut findings = self.0.lock();
        findings.retain(|_, (_, since)| since.elapsed() < REMEMBERED_FOR);
        findings.insert((namespace.to_owned(), delivery), (works, Instant::now()));
    }

    pub fn works(&self, namespace: &str, delivery: Delivery) -> Option<bool> {
        let (works, since) = *self.0.lock().get(&(namespace.to_owned(), delivery))?;
        (since.elapsed() < REMEMBERED_FOR).then_some(works)
    }
}

/// Whether `image` is the runner image that was built with `manager_image`, and so has its binary.
pub(super) fn is_own_image(image: &str, manager_image: &str) -> bool {
    let named = |reference: &'_ str| {
        let (repository, tag) = reference.split('@').next()?.rsplit_once(':')?;
        (!tag.contains('/')).then(|| (repository.to_owned(), tag.to_owned()))
    };
    named(manager_image)
        .is_some_and(|(repository, tag)| named(image) == Some((repository + "-runner", tag)))
}

impl Delivery {
    /// The API server drops an image volume if it does not support them.
    pub fn of(pod: &Pod) -> Self {
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        match volumes.find(|volume| volume.name == BINARY_VOLUME) {
            None => Self::InImage,
            Some(volume) if volume.image.is_some() => Self::ImageVolume,
            Some(_) => Self::InitContainer,
        }
    }

    /// The way that a pod which has never answered has tried, if the next way may do better.
    pub fn failed_in(pod: &Pod) -> Option<Self> {
        let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
        let state = containers.iter().find(|it| it.name == CONTAINER)?.state.as_ref()?;
        let reason = state.waiting.as_ref().and_then(|it| it.reason.as_deref());
        let since = pod.status.as_ref()?.start_time.as_ref().map(|it| it.0);
        let is_stuck = Self::of(pod) == Self::ImageVolume
            && reason == Some("ContainerCreating")
            && since.is_some_and(|since| since + MOUNT_LIMIT < Timestamp::now());
        let has_failed = is_stuck
            || reason.is_some_and(|reason| REFUSED.contains(&reason))
            || state.terminated.as_ref().is_some_and(|it| it.exit_code != 0 && it.exit_code <= 128);
        Some(Self::of(pod)).filter(|it| has_failed && *it != Self::InitContainer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_replaced_only_if_another_delivery_could_start_it() {
        let (image, copy) = (
            json!({ "name": BINARY_VOLUME, "image": {} }),
            json!({ "name": BINARY_VOLUME, "emptyDir": {} }),
        );
        let waiting = |reason: &str| json!({ "waiting": { "reason": reason } });
        let exited = |code: i32| json!({ "terminated": { "exitCode": code } });
        for (volume, state, age, expected) in [
            (&image, waiting("CreateContainerError"), 0, Some(Delivery::ImageVolume)),
            (&image, waiting("ContainerCreating"), 60, Some(Delivery::ImageVolume)),
            (&image, waiting("ContainerCreating"), 10, None),
            (&image, waiting("ImagePullBackOff"), 60, None),
            (&json!({ "name": "temp" }), waiting("ContainerCreating"), 60, None),
            (&json!({ "name": "temp" }), exited(128), 0, Some(Delivery::InImage)),
            (&json!({ "name": "temp" }), exited(137), 0, None),
            (&copy, exited(128), 0, None),
        ] {
            let started = Timestamp::now() - Duration::from_secs(age);
            let status = json!({ "startTime": started, "containerStatuses": [{ "name": CONTAINER, "state": state }] });
            let pod = json!({ "spec": { "volumes": [volume] }, "status": status });
            assert_eq!(
                Delivery::failed_in(&serde_json::from_value(pod.clone()).unwrap()),
                expected,
                "{pod}"
            );
        }
    }

    #[test]
    fn only_the_runner_image_of_the_managers_own_build_counts_as_having_its_binary() {
        for (image, manager, is_own) in [
            ("nigari-runner:1", "nigari:1", true),
            ("host:5000/a/nigari-runner:1@sha256:aa", "host:5000/a/nigari:1@sha256:bb", true),
            ("nigari-runner:0", "nigari:1", false),
            ("mine/nigari-runner:1", "nigari:1", false),
            ("host:5000/nigari-runner", "host:5000/nigari", false),
            ("nigari-runner@sha256:aa", "nigari@sha256:aa", false),
        ] {
            assert_eq!(is_own_image(image, manager), is_own, "{image} beside {manager}");
        }
    }
}
