//! Recording a run's steps, and the revision from which a plan's authors are counted.

use nigari_api::{
    Reason,
    review::Review,
    run::RunResult,
    steps::When,
    terraform::{ActiveRun, LastRun},
};
use nigari_kube_ext::events::EventKind;

use super::builder::StatusBuilder;
use crate::decide::review_of;

impl StatusBuilder<'_> {
    /// The claim's review with the steps that have run since, or else the run's own.
    pub(super) fn review(&self, run: &ActiveRun) -> Option<Review> {
        let own = review_of(self.seen);
        let Some(mut review) = run.claim.as_ref().and_then(|it| it.review.clone()) else {
            return Some(own)
                .filter(|it| !it.steps.is_empty() || it.authors.is_some() || it.outline.is_some());
        };
        review.steps.extend(own.steps.into_iter().filter(|it| it.when == When::AfterApply));
        Some(review)
    }

    /// The result stays `Applied`. A failed run would be tried again, and might apply again.
    pub(super) fn note_failed_step(&mut self, last: &mut LastRun) {
        let mut steps = last.review.iter().flat_map(|it| &it.steps);
        if let Some(step) = steps.find(|it| it.when == When::AfterApply && it.failure.is_some()) {
            let plan = last.plan.as_deref().unwrap_or_default();
            let command = self.seen.command("logs", &[]);
            let message = format!("Applied {plan}, but {step}. `{command}` has its output");
            self.update.notify(EventKind::Warning, Reason::StepFailed, message.clone());
            (last.reason, last.message) = (Reason::StepFailed.to_string(), message);
        }
    }

    /// Whether each plan is followed at once by another run, which applies it.
    pub(super) fn applies_in_second_run(&self) -> bool {
        let spec = &self.seen.object.spec;
        spec.has_plan_identity()
            && (spec.approve_plan.as_deref() == Some("auto") || spec.force == Some(true))
    }

    pub(super) fn note_settled(&mut self) {
        let (Ok(policy), status) = (&self.seen.policy, &mut self.update.status) else { return };
        let (object, settled) = (&self.seen.object, status.settled_generation);
        // An edit of the spec can hide a commit's changes from a plan, and be taken back afterwards.
        let has_converged = |it: &LastRun| {
            let is_unedited = settled.is_none_or(|settled| settled == it.spec.generation);
            Some(it.spec.generation) == object.metadata.generation
                && object.spec.targets.as_ref().is_none_or(Vec::is_empty)
                && (it.result == RunResult::Applied
                    || (it.result == RunResult::NoChanges && is_unedited))
        };
        if !policy.guards.needs_authors() {
            (status.settled_revision, status.settled_generation) = (None, None);
        } else if status.last_run.as_ref().is_some_and(has_converged) {
            status.settled_generation = object.metadata.generation;
            status.settled_revision.clone_from(&status.last_attempted_revision);
        }
    }
}
