//! Whether a Terminal's pod can be attached to, and why not.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use super::{CONTAINER, reason, text};

/// The content of the `Ready` condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Readiness {
    /// One of [`reason`], or the kubelet's own.
    pub reason: String,
    /// The condition's message.
    pub message: String,
}

impl Readiness {
    /// `reason` is [`reason::RUNNING`] for a shell that is ready.
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into() }
    }

    /// Whether the shell can be attached to.
    pub fn is_ready(&self) -> bool {
        self.reason == reason::RUNNING
    }

    /// What the pod's status shows.
    pub fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        if pod.metadata.deletion_timestamp.is_some() {
            return Self::new(reason::POD_ENDED, "The pod is being deleted");
        }
        if has_ended(pod) {
            let why = format!("The pod has ended. {}", text(&status.message));
            return Self::new(reason::POD_ENDED, why.trim_end());
        }
        let mut conditions = status.conditions.iter().flatten();
        if let Some(it) = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False") {
            let why = format!("No node can take the pod: {}", text(&it.message));
            return Self::new(reason::UNSCHEDULABLE, why);
        }
        let containers = [&status.init_container_statuses, &status.container_statuses];
        let verdict = containers.into_iter().flatten().flatten().find_map(verdict_on);
        let has_no_node = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none());
        let stage = if has_no_node { "The pod waits for a node" } else { "The pod is starting" };
        verdict.unwrap_or_else(|| Self::new(reason::STARTING, stage))
    }
}

/// Whether the kubelet will never run the pod again, as after an eviction.
pub fn has_ended(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|it| matches!(text(&it.phase), "Failed" | "Succeeded"))
}

fn verdict_on(container: &ContainerStatus) -> Option<Readiness> {
    let (name, state) = (&container.name, container.state.as_ref()?);
    if name == CONTAINER && container.ready {
        return Some(Readiness::new(reason::RUNNING, "The shell is ready"));
    }
    if let Some(exit) =
        state.terminated.as_ref().filter(|it| it.exit_code != 0 || name == CONTAINER)
    {
        let why =
            format!("Container {name} exited with {}. {}", exit.exit_code, text(&exit.message));
        return Some(Readiness::new(reason::EXITED, why.trim_end()));
    }
    let waiting = state.waiting.as_ref()?;
    match text(&waiting.reason) {
        "" | "ContainerCreating" | "PodInitializing" => None,
        cause => Some(Readiness::new(
            cause,
            format!("Container {name} cannot start ({cause}): {}", text(&waiting.message)),
        )),
    }
}
