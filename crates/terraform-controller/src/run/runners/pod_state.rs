//! Reading from a pod whether its runner can be dialled, and if not, why.

use std::net::{IpAddr, SocketAddr};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use nigari_api::terraform::memory_advice;
use nigari_base::text::shorten;
use nigari_pki::RunnerNames;
use nigari_protocol::Trace;

use super::{
    RunnerState,
    pod_spec::{CONTAINER, PORT_NAME},
};

const MAX_QUOTE_BYTES: usize = 600;
/// How long after its grace period a pod may go on looking alive.
const TERMINATION_MARGIN: SignedDuration = SignedDuration::from_mins(1);

/// Whether the scheduler has found no node with room for the pod.
pub(super) fn lacks_capacity(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions
        .filter(|it| it.type_ == "PodScheduled" && it.status == "False")
        .filter_map(|it| it.message.as_ref())
        .any(|message| message.contains("Insufficient") || message.contains("Too many pods"))
}

fn memory_limit(pod: &Pod) -> Option<&str> {
    let runner = pod.spec.as_ref()?.containers.iter().find(|it| it.name == CONTAINER)?;
    Some(&runner.resources.as_ref()?.limits.as_ref()?.get("memory")?.0)
}

/// The state of the pod's runner. Its DNS name comes from the pod's spec, so that the DNS mode can
/// change during a run.
pub(super) fn runner_state(pod: &Pod, names: RunnerNames<'_>) -> RunnerState {
    let (name, spec, status) = (
        pod.name_any(),
        pod.spec.clone().unwrap_or_default(),
        pod.status.clone().unwrap_or_default(),
    );
    let containers: Vec<&ContainerStatus> =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten().collect();
    let runner = containers
        .iter()
        .find(|container| container.name == CONTAINER)
        .and_then(|runner| runner.state.as_ref());
    let explain = |reason: &Option<String>, message: &Option<String>| {
        let words = [reason, message]
            .into_iter()
            .flatten()
            .map(|text| text.trim())
            .collect::<Vec<_>>()
            .join(": ");
        shorten(&words, MAX_QUOTE_BYTES)
    };

    if runner.is_some_and(|state| state.terminated.is_some())
        || matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"))
    {
        let ended = containers.iter().filter_map(|container| {
            Some((&container.name, container.state.as_ref()?.terminated.as_ref()?))
        });
        let mut culprits =
            ended.filter(|(container, end)| end.exit_code != 0 || *container == CONTAINER);
        // The kubelet also reports this for a container that it has merely lost track of.
        let exit = runner.and_then(|state| state.terminated.as_ref());
        let is_proven =
            exit.is_some_and(|exit| exit.reason.as_deref() != Some("ContainerStatusUnknown"));
        let trace = exit.and_then(|exit| Trace::parse(exit.message.as_ref()?));
        let why = match culprits.next().filter(|_| status.reason.is_none()) {
            Some((container, end)) => {
                let why = explain(&end.reason, &end.message.clone().filter(|_| trace.is_none()));
                let advice = (end.reason.as_deref() == Some("OOMKilled") && container == CONTAINER)
                    .then(|| format!(". {}", memory_advice(memory_limit(pod))));
                let (code, advice) = (end.exit_code, advice.unwrap_or_default());
                format!("container {container} of pod {name} exited with {code} ({why}){advice}")
            }
            None => format!("pod {name} has ended ({})", explain(&status.reason, &status.message)),
        };
        return if is_proven { RunnerState::Ended(why, trace) } else { RunnerState::Gone(why) };
    }

    // A dead node never confirms a deletion, so its pods stay as they were last reported.
    let deadline = pod.metadata.deletion_timestamp.as_ref().map(|time| time.0 + TERMINATION_MARGIN);
    if deadline.is_some_and(|deadline| deadline < Timestamp::now()) {
        return RunnerState::Gone(format!("pod {name} was deleted, and its node does not answer"));
    }

    let port = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let port = port
        .filter(|port| port.name.as_deref() == Some(PORT_NAME))
        .find_map(|port| port.container_port.try_into().ok());
    let ip = status.pod_ip.as_ref().and_then(|ip| ip.parse::<IpAddr>().ok());
    if let Some((ip, port)) =
        ip.zip(port).filter(|_| runner.is_some_and(|state| state.running.is_some()))
    {
        let hostname = spec.hostname.filter(|_| spec.subdomain.is_some());
        let name =
            hostname.map_or_else(|| names.by_address(ip), |hostname| names.by_hostname(&hostname));
        return RunnerState::At { address: SocketAddr::new(ip, port), name };
    }

    let mut conditions = status.conditions.iter().flatten();
    if let Some(unplaced) = conditions
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")
    {
        let why = format!(
            "pod {name} cannot be scheduled ({})",
            explain(&unplaced.reason, &unplaced.message)
        );
        return RunnerState::Unscheduled(why);
    }
    let mut stuck = containers.iter().filter_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let usual = matches!(
            waiting.reason.as_deref(),
            None | Some("ContainerCreating" | "PodInitializing")
        );
        (!usual).then(|| {
            format!(
                "container {} of pod {name} cannot start ({})",
                container.name,
                explain(&waiting.reason, &waiting.message)
            )
        })
    });
    match stuck.next() {
        Some(why) => RunnerState::Pending { why, serious: true },
        None => RunnerState::Pending {
            why: format!("pod {name} is starting; `kubectl describe` says more"),
            serious: false,
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn of(status: Value) -> RunnerState {
        let spec = json!({ "containers": [{ "name": CONTAINER, "ports": [{ "name": "grpc", "containerPort": 30000 }], "resources": { "limits": { "memory": "64Mi" } } }] });
        let pod = serde_json::from_value(
            json!({ "metadata": { "name": "p" }, "spec": spec, "status": status }),
        )
        .unwrap();
        runner_state(&pod, RunnerNames { namespace: "a", domain: "cluster.local" })
    }

    fn runner(state: Value) -> Value {
        json!([{ "name": CONTAINER, "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state }])
    }

    #[test]
    fn an_ipv6_pod_has_an_address_and_a_valid_name() {
        let found = of(
            json!({ "podIP": "fd00::a", "containerStatuses": runner(json!({ "running": {} })) }),
        );
        let (address, name) = (
            "[fd00::a]:30000".parse().unwrap(),
            "fd00-0-0-0-0-0-0-a.a.pod.cluster.local".to_owned(),
        );
        assert_eq!(found, RunnerState::At { address, name });
    }

    #[test]
    fn a_killed_runner_is_gone_with_the_reason() {
        let killed = runner(json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } }));
        let advice = memory_advice(Some("64Mi"));
        let why = format!("container tf-runner of pod p exited with 137 (OOMKilled). {advice}");
        assert_eq!(
            of(json!({ "phase": "Running", "containerStatuses": killed })),
            RunnerState::Ended(why, None)
        );
    }

    #[test]
    fn a_container_that_the_kubelet_lost_track_of_is_not_proven_dead() {
        let lost = json!({ "terminated": { "exitCode": 137, "reason": "ContainerStatusUnknown" } });
        for status in [json!({ "containerStatuses": runner(lost) }), json!({ "phase": "Failed" })] {
            assert!(matches!(of(status), RunnerState::Gone(_)));
        }
    }

    #[test]
    fn a_pod_that_outlasts_its_grace_period_is_gone_and_not_proven_dead() {
        let pod = json!({
            "metadata": { "name": "p", "deletionTimestamp": "2026-01-01T00:00:00Z" },
            "status": { "podIP": "192.0.2.1", "containerStatuses": runner(json!({ "running": {} })) },
        });
        let names = RunnerNames { namespace: "a", domain: "cluster.local" };
        assert!(matches!(
            runner_state(&serde_json::from_value(pod).unwrap(), names),
            RunnerState::Gone(_)
        ));
    }

    #[test]
    fn an_ordinary_start_is_pending_and_not_serious() {
        let creating = runner(json!({ "waiting": { "reason": "ContainerCreating" } }));
        assert!(matches!(
            of(json!({ "containerStatuses": creating })),
            RunnerState::Pending { serious: false, .. }
        ));
    }
}
