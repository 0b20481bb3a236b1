//! Recording how a run has ended.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nigari_api::{
    Reason,
    review::Review,
    run::{RunResult, Trigger},
    terraform::{ActiveRun, Inventory, InventoryEntry, LastRun, SavedPlan},
};
use nigari_kube_ext::{conditions::whole_seconds, events::EventKind, problem::Problem};
use nigari_protocol::{Cause, Finished, Gate};

use super::{
    builder::{StatusBuilder, describe},
    pending::PendingState,
};
use crate::{
    decide::{ORPHAN, holds},
    model::{ApprovalMode, Effects, Ending, PlanId, is_read_only, run_problem},
    settings::AdoptionHold,
};

impl StatusBuilder<'_> {
    pub(super) fn finish(&mut self, run: &ActiveRun, ending: &Ending, effects: Effects) {
        let mut last = LastRun {
            name: run.name.clone(),
            spec: run.spec.clone(),
            result: RunResult::Cancelled,
            reason: Reason::Cancelled.to_string(),
            message: String::new(),
            plan: run.claim.as_ref().map(|claim| claim.plan.clone()).or(run.spec.plan.clone()),
            changes: run.claim.as_ref().map(|claim| claim.changes),
            approved_by: run.claim.as_ref().map(|claim| claim.approved_by.clone()),
            approver: run.claim.as_ref().and_then(|claim| claim.approver.clone()),
            review: self.review(run),
            permanent: None,
            wrote_outputs: effects.wrote_outputs.then_some(true),
            finished_at: MicroTime(
                Timestamp::from_microsecond(self.now.as_microsecond()).unwrap_or(self.now),
            ),
        };
        self.note_dead_holder();
        if run.spec.trigger == Trigger::BreakGlass {
            return self.end_session(last, ending);
        }
        if effects.changed_outputs {
            self.update.notify(
                EventKind::Normal,
                Reason::OutputsWritten,
                "The outputs have changed".to_owned(),
            );
        }
        let health = self.seen.progress.as_ref().and_then(|it| it.health.clone()?.err());
        let has_succeeded = matches!(ending, Ending::InSync(_) | Ending::Applied(_));
        let mut run_failure = effects.run_failure.or(health.filter(|_| has_succeeded));
        match ending {
            Ending::InSync(finished) => self.in_sync(&mut last, finished),
            Ending::Applied(finished) => {
                self.applied(&mut last, finished);
                run_failure = finished
                    .failure
                    .as_ref()
                    .map(|failure| run_problem(failure, false))
                    .or(run_failure);
            }
            Ending::Planned(id, gate) => {
                if let Some(saved) = effects.saved_plan {
                    self.planned(&mut last, id, gate, saved);
                }
            }
            Ending::StillPending => {
                let message = "The pending plan is still current".to_owned();
                conclude(&mut last, RunResult::Planned, Reason::PlannedWithChanges, message);
            }
            Ending::Drifted(gate) => {
                self.saw_state(gate.state.as_ref());
                last.changes = Some(gate.counts());
                conclude(
                    &mut last,
                    RunResult::Drifted,
                    Reason::DriftDetected,
                    self.found_drift(gate),
                );
            }
            Ending::Failed(_, Some(finished))
                if self.seen.is_cancelled(&run.name)
                    && finished
                        .failure
                        .as_ref()
                        .is_some_and(|it| it.cause() == Cause::Cancelled) =>
            {
                self.saw_end(finished);
                let doubts = self.note_cut_off(run, Some(finished));
                self.cancelled_by_hand(&mut last, run, doubts);
            }
            Ending::Failed(problem, finished) => {
                finished.iter().for_each(|finished| self.saw_end(finished));
                self.note_lock(&problem.message);
                let unwritten =
                    effects.rescue.map(|it| format!("The apply could not write its state. {it}"));
                let untracked = self.note_cut_off(run, finished.as_ref());
                let parts = unwritten.into_iter().chain(untracked).chain([problem.message.clone()]);
                let problem = Problem { message: Vec::from_iter(parts).join(". "), ..*problem };
                if run.claim.is_some() {
                    self.condition(
                        "Apply",
                        Some(false),
                        Reason::ApplyUnsuccessful,
                        &problem.message,
                    );
                }
                if problem.reason == Reason::WebhookFailed {
                    self.update.status.last_planned_revision = Some(run.spec.revision.clone());
                    self.condition("Plan", Some(false), problem.reason, &problem.message);
                }
                run_failure = Some(problem);
            }
            Ending::Contested(holder, state) => {
                self.drop_plan("its state is another object's");
                self.conditions().remove("Apply");
                run_failure = Some(self.note_contest(holder, state));
            }
            Ending::Stale(why) => {
                self.drop_plan(why);
                last.message = format!("The plan could not be applied: {why}");
                // Two in a row are no accident, and another would follow at once.
                let earlier = self.seen.status.last_run.as_ref().map(|it| it.spec.trigger);
                if self.applies_in_second_run()
                    && matches!(earlier, Some(Trigger::Replan | Trigger::Retry))
                {
                    run_failure = Some(Problem::transient(Reason::ApplyFailed, &last.message));
                }
            }
            Ending::Cancelled(_) if self.seen.is_cancelled(&run.name) => {
                self.cancelled_by_hand(&mut last, run, None)
            }
            Ending::Cancelled(why) => last.message = format!("Cancelled because {why}"),
        }

        if let Some(problem) = run_failure {
            self.failed(&mut last, problem);
        } else if last.result != RunResult::Cancelled {
            self.note_failed_step(&mut last);
            // A run that may only read has not shown that the lock is free.
            if !is_read_only(&self.seen.object.spec, &run.spec) {
                self.forget_lock();
            }
            // A retry that has only planned has not shown that the apply works.
            let is_half_of_retry = run.spec.trigger == Trigger::Retry
                && last.result == RunResult::Planned
                && self.applies_in_second_run();
            if !is_half_of_retry {
                self.update.status.reconciliation_failures = None;
            }
            self.update.status.last_successful_reconcile_at = Some(whole_seconds(self.now));
        }
        if last.result != RunResult::Cancelled || self.seen.is_cancelled(&run.name) {
            self.update.status.last_attempted_revision = Some(run.spec.revision.clone());
            self.note_request(run.spec.request.as_ref());
        }
        self.update.status.active_run = None;
        self.update.status.last_run = Some(last);
    }

    /// Records a break-glass session in `lastSession`, and leaves `lastRun` as it is.
    fn end_session(&mut self, mut last: LastRun, ending: &Ending) {
        let who = last.spec.requested_by.clone().unwrap_or("an unnamed user".to_owned());
        let (result, kind, reason, message) = match ending {
            Ending::Failed(problem, _) => {
                (RunResult::Failed, EventKind::Warning, problem.reason, problem.message.clone())
            }
            Ending::Cancelled(why) => (
                RunResult::Cancelled,
                EventKind::Normal,
                Reason::Cancelled,
                format!("Cancelled because {why}"),
            ),
            _ => {
                let message = format!("The break-glass session of {who} has ended");
                (RunResult::SessionEnded, EventKind::Normal, Reason::SessionEnded, message)
            }
        };
        conclude(&mut last, result, reason, message.clone());
        self.update.notify(kind, reason, message);
        self.update.status.active_run = None;
        self.update.status.last_session = Some(last);
    }

    /// `doubts` is the warning about what an apply has left.
    fn cancelled_by_hand(&mut self, last: &mut LastRun, run: &ActiveRun, doubts: Option<String>) {
        let who = self.seen.canceller(&run.name);
        let reconcile = self.seen.command("reconcile", &[]);
        let next = match doubts {
            Some(doubts) => {
                format!(
                    "{doubts}. Run `{}`, and then `{reconcile}`",
                    self.seen.command("recover", &[])
                )
            }
            None => format!("Nothing runs until something changes, or you run `{reconcile}`"),
        };
        let Some(claim) = &run.claim else {
            last.message = format!("Cancelled by {who}. {next}");
            return self.update.notify(EventKind::Normal, Reason::Cancelled, last.message.clone());
        };
        last.message =
            format!("Cancelled by {who}, so {} may be partly applied. {next}", claim.plan);
        self.condition("Apply", Some(false), Reason::Cancelled, &last.message);
        self.update.notify(EventKind::Warning, Reason::Cancelled, last.message.clone());
    }

    fn in_sync(&mut self, last: &mut LastRun, finished: &Finished) {
        self.succeeded(last, finished);
        self.note_one_off(&last.spec);
        (self.update.status.upgraded, self.update.status.contested_state) = (None, None);
        self.forget_recurring_drift();
        if self.update.status.plan.saved.is_some() {
            self.drop_plan("nothing is left to change");
        }
        if self
            .seen
            .policy
            .as_ref()
            .is_ok_and(|policy| policy.adoption_hold != AdoptionHold::FirstChange)
        {
            self.update.status.adopted = None;
        }
        let revision = last.spec.revision.clone();
        let only_drift = self
            .seen
            .policy
            .as_ref()
            .is_ok_and(|policy| policy.approval == ApprovalMode::DriftOnly);
        if finished.excluded {
            let message = format!("The unit is excluded, so nothing is planned: {revision}");
            return conclude(last, RunResult::NoChanges, Reason::Excluded, message);
        }
        if last.spec.trigger == Trigger::DriftCheck || only_drift {
            return conclude(
                last,
                RunResult::NoChanges,
                Reason::NoDrift,
                format!("No drift: {revision}"),
            );
        }
        self.note_plan(&last.spec);
        self.condition("Plan", Some(false), Reason::PlannedNoChanges, "The plan has no changes");
        conclude(
            last,
            RunResult::NoChanges,
            Reason::PlannedNoChanges,
            format!("Nothing to change: {revision}"),
        );
    }

    fn applied(&mut self, last: &mut LastRun, finished: &Finished) {
        self.succeeded(last, finished);
        self.settle(&Vec::from_iter(
            last.spec.one_off.iter().flat_map(|it| it.import.keys().cloned()),
        ));
        let status = &mut self.update.status;
        status.plan.last_applied.clone_from(&last.plan);
        status.last_applied_revision = Some(last.spec.revision.clone());
        if status.plan.is_drift_detection_plan == Some(true) {
            status.last_applied_by_drift_detection_at = Some(whole_seconds(self.now));
        }
        let (plan, counts) =
            (last.plan.clone().unwrap_or_default(), last.changes.unwrap_or_default());
        let message = format!("Applied {plan} ({counts}): {}", last.spec.revision);
        self.condition("Apply", Some(true), Reason::Applied, &message);
        let approvers = last.review.as_ref().and_then(Review::approvers_and_reasons);
        self.update.notify(
            EventKind::Normal,
            if last.spec.destroy { Reason::Destroyed } else { Reason::Applied },
            approvers.map_or(message.clone(), |who| format!("{message}. Approved by {who}")),
        );
        conclude(last, RunResult::Applied, Reason::Applied, message);
    }

    fn planned(&mut self, last: &mut LastRun, id: &PlanId, gate: &Gate, saved: SavedPlan) {
        self.drop_plan("a drift check has found other changes");
        self.made_plan(&last.spec, id, gate);
        self.update.status.plan.holds = holds(self.seen, &last.spec, gate);
        let changes = gate.changes.clone().unwrap_or_default();
        (self.update.status.plan.creates, self.update.status.plan.replaces) =
            (changes.creates, changes.replaces);
        (last.plan, last.changes) = (Some(saved.id.clone()), Some(saved.changes));
        last.review.get_or_insert_default().digest = Some(saved.digest.clone());
        match PendingState::of(self.seen, &self.update.status, &saved, self.now) {
            PendingState { reason: Reason::PlanDenied, message, .. } => {
                self.update.notify(EventKind::Warning, Reason::PlanDenied, message)
            }
            PendingState { message, .. } => {
                self.update.notify(EventKind::Normal, Reason::PlanSucceeded, message)
            }
        }
        conclude(
            last,
            RunResult::Planned,
            Reason::PlannedWithChanges,
            format!("Planned {}", describe(gate)),
        );
        self.update.status.plan.pending = Some(saved.id.clone());
        self.update.status.plan.saved = Some(saved);
    }

    fn failed(&mut self, last: &mut LastRun, mut problem: Problem) {
        if last.spec.trigger == Trigger::Deletion {
            problem.message = format!("{ORPHAN}. {problem}");
        }
        let failures = self.update.status.reconciliation_failures.get_or_insert(0);
        *failures = failures.saturating_add(1);
        last.permanent = problem.permanent.then_some(true);
        let is_destroy = last.spec.destroy && problem.reason == Reason::ApplyFailed;
        self.update.notify(
            EventKind::Warning,
            if is_destroy { Reason::DestroyFailed } else { problem.reason },
            problem.message.clone(),
        );
        conclude(last, RunResult::Failed, problem.reason, problem.message);
    }

    fn saw_end(&mut self, finished: &Finished) {
        self.saw_state(finished.state.as_ref());
        self.settle(&finished.settled);
        if finished.state.is_some() {
            self.update.status.secret_traces.clone_from(&finished.secret_traces);
            self.update.status.outputs_hash =
                Some(finished.outputs_hash.clone()).filter(|it| !it.is_empty());
        }
    }

    fn succeeded(&mut self, last: &LastRun, finished: &Finished) {
        self.saw_end(finished);
        if finished.state.is_none() {
            return;
        }
        if self.seen.object.spec.enable_inventory == Some(true) {
            let entry = |it: &nigari_protocol::Resource| InventoryEntry {
                n: it.name.clone(),
                t: it.r#type.clone(),
                id: it.id.clone(),
                address: Some(it.address.clone()).filter(|it| !it.is_empty()),
            };
            self.update.status.inventory =
                Some(Inventory { entries: finished.inventory.iter().map(entry).collect() });
        }
        match self.seen.progress.as_ref().and_then(|progress| progress.health.as_ref()) {
            Some(Ok(())) => self.condition(
                "HealthCheck",
                Some(true),
                Reason::Healthy,
                "Every health check has passed",
            ),
            Some(Err(problem)) => {
                self.condition("HealthCheck", Some(false), problem.reason, &problem.message)
            }
            None => self.conditions().remove("HealthCheck"),
        }
        self.update.status.available_outputs.clone_from(&finished.output_names);
        if last.wrote_outputs == Some(true) {
            self.condition(
                "Output",
                Some(true),
                Reason::OutputsWritten,
                "The outputs are in their Secret",
            );
        } else if finished.output_names.is_empty() {
            self.conditions().remove("Output");
        } else {
            self.condition("Output", Some(true), Reason::OutputsAvailable, "The state has outputs");
        }
    }
}

fn conclude(last: &mut LastRun, result: RunResult, reason: Reason, message: String) {
    (last.result, last.reason, last.message) = (result, reason.to_string(), message);
}
