//! Waits for a Deployment to roll out, and reports what blocks it.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ContainerStatus, Pod, PodSpec},
};
use kube::{
    Api, Client, ResourceExt,
    runtime::{WatchStreamExt, reflector, watcher},
};
use nigari_tools::Progress;
use tokio::time::timeout;

use crate::{Error, RELEASE};

/// Returns once every replica is up to date and available.
///
/// Problems are reported at once, but the wait goes on, since a pod may recover.
pub async fn wait(
    client: &Client,
    namespace: &str,
    component: &str,
    limit: Duration,
    progress: Progress<'_>,
) -> Result<(), Error> {
    let labels =
        format!("app.kubernetes.io/instance={RELEASE},app.kubernetes.io/component={component}");
    let config = watcher::Config::default().labels(&labels);
    let (deployments, writer) = reflector::store::<Deployment>();
    let deployment_changes = watcher(Api::namespaced(client.clone(), namespace), config.clone())
        .default_backoff()
        .reflect(writer);
    let (pods, writer) = reflector::store::<Pod>();
    let pod_changes = watcher(Api::namespaced(client.clone(), namespace), config)
        .default_backoff()
        .reflect(writer);
    let mut changes =
        pin!(stream::select(deployment_changes.map_ok(drop), pod_changes.map_ok(drop)));

    let mut latest = None;
    let rolled_out = async {
        while let Some(change) = changes.next().await {
            let all = deployments.state();
            let deployment = all.iter().find(|it| !is_complete(it)).cloned();
            if deployment.is_none() && !all.is_empty() {
                return;
            }
            let now = match change {
                Ok(()) => deployment
                    .and_then(|seen| obstacle(&seen, pods.state().iter().map(AsRef::as_ref))),
                Err(error) => Some(error.to_string()),
            };
            if let Some(news) = now.as_ref().filter(|_| now != latest) {
                progress(&format!("Still waiting: {news}"));
            }
            latest = now;
        }
    };
    timeout(limit, rolled_out).await.map_err(|_| Error::NotReady {
        limit,
        obstacle: latest.unwrap_or_else(|| {
            format!("see `kubectl -n {namespace} describe deployments,pods -l {labels}`")
        }),
    })
}

fn is_complete(deployment: &Deployment) -> bool {
    let (Some(spec), Some(status)) = (&deployment.spec, &deployment.status) else { return false };
    status.observed_generation >= deployment.metadata.generation
        && [status.replicas, status.updated_replicas, status.available_replicas]
            .iter()
            .all(|count| count.unwrap_or(0) == spec.replicas.unwrap_or(1))
}

fn obstacle<'a>(deployment: &Deployment, pods: impl Iterator<Item = &'a Pod>) -> Option<String> {
    let mut conditions = deployment.status.iter().flat_map(|status| &status.conditions).flatten();
    if let Some(failure) = conditions.find(|c| c.type_ == "ReplicaFailure" && c.status == "True") {
        return Some(format!("no pod can be created ({})", message_text(&failure.message)));
    }
    // Ignore pods of an older spec, whose problems this rollout may fix.
    let wanted = arguments(deployment.spec.as_ref()?.template.spec.as_ref());
    let mut current: Vec<_> = pods
        .filter(|pod| pod.metadata.deletion_timestamp.is_none())
        .filter(|pod| arguments(pod.spec.as_ref()) == wanted)
        .collect();
    current.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any()));
    current.into_iter().rev().find_map(pod_obstacle)
}

/// The image and flags of the manager or the console. Admission may have added containers beside it.
fn arguments(pod: Option<&PodSpec>) -> Option<(&Option<String>, &Option<Vec<String>>)> {
    let ours = pod?.containers.iter().find(|it| ["manager", "console"].contains(&&*it.name))?;
    Some((&ours.image, &ours.args))
}

fn pod_obstacle(pod: &Pod) -> Option<String> {
    let (name, status) = (pod.name_any(), pod.status.as_ref()?);
    let mut conditions = status.conditions.iter().flatten();
    if let Some(unplaced) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
        return Some(format!(
            "pod {name} fits on no node ({}); check the values resources, nodeSelector, affinity \
             and tolerations",
            message_text(&unplaced.message)
        ));
    }
    let containers = [&status.init_container_statuses, &status.container_statuses];
    let problem = containers.into_iter().flatten().flatten().find_map(container_obstacle)?;
    Some(format!("pod {name} {problem}"))
}

fn container_obstacle(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref().filter(|_| !container.ready)?;
    let reason = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    let detail = state.waiting.as_ref().map_or("", |waiting| message_text(&waiting.message));
    let earlier = container.last_state.as_ref().and_then(|last| last.terminated.as_ref());
    let failure = state.terminated.as_ref().or(earlier).filter(|exit| exit.exit_code != 0);
    match (reason, failure) {
        (Some(reason), _) if reason.contains("Image") => Some(format!(
            "cannot pull image {} ({detail}); build it with `cargo xtask image`, push it or load \
             it onto the nodes, and check the values image.repository, image.tag and \
             imagePullSecrets",
            container.image
        )),
        (_, Some(exit)) => Some(format!(
            "exited with code {} ({})",
            exit.exit_code,
            message_text(if exit.message.is_some() { &exit.message } else { &exit.reason })
        )),
        (None | Some("ContainerCreating" | "PodInitializing"), None) => None,
        (Some(reason), None) => Some(format!("cannot start ({reason}: {detail})")),
    }
}

fn message_text(message: &Option<String>) -> &str {
    message.as_deref().map_or("no details", str::trim)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod_spec(image: &str) -> Value {
        json!({ "containers": [{ "name": "manager", "image": image }] })
    }

    fn deployment(status: Value) -> Deployment {
        let spec =
            json!({ "replicas": 1, "selector": {}, "template": { "spec": pod_spec("new") } });
        from_value(json!({ "metadata": { "generation": 2 }, "spec": spec, "status": status }))
            .unwrap()
    }

    fn explain(image: &str, status: Value) -> Option<String> {
        let pod = json!({ "metadata": { "name": "m" }, "spec": pod_spec(image), "status": status });
        obstacle(&deployment(json!({})), [&from_value(pod).unwrap()].into_iter())
    }

    fn waiting(reason: &str, last_state: Value) -> Value {
        let state = json!({ "waiting": { "reason": reason } });
        json!({ "containerStatuses": [{ "state": state, "lastState": last_state }] })
    }

    #[test]
    fn an_old_replica_does_not_pass_for_the_new_one() {
        let complete = |generation, replicas| {
            is_complete(&deployment(json!({
                "observedGeneration": generation, "replicas": replicas,
                "updatedReplicas": 1, "availableReplicas": 1,
            })))
        };
        assert_eq!([complete(1, 1), complete(2, 2), complete(2, 1)], [false, false, true]);
    }

    #[test]
    fn a_crash_is_explained_in_the_managers_own_words() {
        let exit = json!({ "terminated": { "exitCode": 2, "message": "bad flag\n" } });
        let explained = explain("new", waiting("CrashLoopBackOff", exit));
        assert_eq!(explained.as_deref(), Some("pod m exited with code 2 (bad flag)"));
    }

    #[test]
    fn neither_a_starting_pod_nor_a_superseded_one_is_an_obstacle() {
        assert_eq!(explain("new", waiting("ContainerCreating", json!({}))), None);
        assert_eq!(explain("old", waiting("ImagePullBackOff", json!({}))), None);
    }

    #[test]
    fn refusals_by_the_scheduler_and_by_admission_are_passed_on() {
        let condition = |kind, status, message| json!({ "conditions": [{ "type": kind, "status": status, "message": message }] });
        let unplaced = explain("new", condition("PodScheduled", "False", "no cpu")).unwrap();
        assert!(unplaced.starts_with("pod m fits on no node (no cpu)"), "{unplaced}");
        let refused = deployment(condition("ReplicaFailure", "True", "quota"));
        assert_eq!(obstacle(&refused, [].into_iter()).unwrap(), "no pod can be created (quota)");
    }
}
