//! Which of the archiver's tasks are failing. They share one gauge.

use std::collections::BTreeSet;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    Sending,
    Listing,
    Tidying,
}

#[derive(Default)]
pub(super) struct Failures {
    /// 1 while any task is failing.
    pub gauge: Gauge,
    tasks: watch::Sender<BTreeSet<Task>>,
}

impl Failures {
    pub fn set(&self, task: Task, is_failing: bool) {
        self.tasks.send_modify(|tasks| {
            tasks.retain(|other| *other != task);
            tasks.extend(is_failing.then_some(task));
            self.gauge.set((!tasks.is_empty()).into());
        });
    }

    pub async fn until_failing(&self, task: Task) {
        let _ = self.tasks.subscribe().wait_for(|tasks| tasks.contains(&task)).await;
    }

    /// The task stops counting as failing when the result is dropped, as when it is cancelled.
    pub fn attempt(&self, task: Task) -> Attempt<'_> {
        Attempt(self, task)
    }
}

pub(super) struct Attempt<'a>(&'a Failures, Task);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.set(self.1, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tasks_success_does_not_hide_anothers_failure() {
        let failures = Failures::default();
        let sending = failures.attempt(Task::Sending);
        failures.set(Task::Sending, true);
        drop(failures.attempt(Task::Listing));
        assert_eq!(failures.gauge.get(), 1);
        drop(sending);
        assert_eq!(failures.gauge.get(), 0);
    }
}
