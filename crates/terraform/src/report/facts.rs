//! Recording what a step has done.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use nigari_api::{
    guard::{self, Effect},
    names::RECONCILE_REQUEST,
    run::{RunResult, RunSpec, Trigger},
    terraform::{ActiveRun, Claim, HoldReason, Inventory, InventoryEntry, LastRun, SavedPlan},
};
use nigari_operator::conditions::{Conditions, whole_seconds};
use nigari_runner::protocol::{self, Finished, Gate};

use super::{Report, pending::Standing};
use crate::{
    AdoptionHold,
    act::Effects,
    decide::{Ending, ORPHAN, PlanId, Step, Waiting, changes, holds, shape},
    observe::{Approval, Observed, is_inherited},
    problem::{Problem, reason},
};

/// How many bare ids are remembered, for a branch that returns to an earlier commit.
const ISSUED_IDS: usize = 10;

pub(super) fn record(
    report: &mut Report,
    seen: &Observed,
    step: &Step,
    mut effects: Effects,
    now: Timestamp,
) {
    let status = &mut report.status;
    status.destroy_bundle = effects.destroy_bundle.take().or(status.destroy_bundle.take());
    status.destroy_bundle.take_if(|_| seen.object.spec.destroy_resources_on_deletion != Some(true));
    if is_inherited(&seen.status) {
        status.adopted = Some(true);
    }
    status.inventory.take_if(|_| seen.object.spec.enable_inventory != Some(true));
    if let Step::Link(dependencies) = step {
        status.dependencies = dependencies.iter().map(ToString::to_string).collect();
    }
    if let Some(problem) = effects.warning.take() {
        report.notify(true, problem.reason, problem.message);
    }
    let mut book = Book { report, seen, now };
    book.forget_checked_run();
    match (step, &seen.status.active_run) {
        (Step::Begin(run), _) => book.begin(run),
        (Step::Claim { claim, fresh }, Some(run)) => book.claim(run, claim, fresh.as_ref()),
        (Step::Finish(ending), Some(run)) => book.finish(run, ending, effects),
        (Step::DropPlan, _) => {
            book.drop_plan("it no longer fits the object's source, inputs, guards or settings")
        }
        // Until its dependencies have reached the revision, their outputs may still change.
        (Step::Wait(Waiting::Interval { .. }), _) if seen.hold.is_none() => {
            let revision = seen.inputs.as_ref().ok().map(|inputs| inputs.revision.clone());
            book.report.status.last_attempted_revision = revision;
        }
        // A request cannot lead to a run while one of these holds, so it has had its answer.
        (Step::Wait(Waiting::Approval { .. } | Waiting::Blocked(_) | Waiting::Glass(_)), _) => {
            book.handled(seen.object.annotations().get(RECONCILE_REQUEST));
        }
        _ => {}
    }
}

pub(super) struct Book<'a> {
    pub report: &'a mut Report,
    pub seen: &'a Observed,
    pub now: Timestamp,
}

impl Book<'_> {
    fn begin(&mut self, run: &ActiveRun) {
        let status = &mut self.report.status;
        let inputs =
            |spec: &RunSpec| (spec.revision.clone(), spec.generation, spec.fingerprint.clone());
        let starts_over = self.seen.policy.as_ref().is_ok_and(|policy| {
            policy
                .resume_after
                .and(policy.retry_limit)
                .is_some_and(|limit| status.reconciliation_failures >= Some(limit))
        });
        if starts_over
            || status.last_run.as_ref().is_none_or(|last| inputs(&last.spec) != inputs(&run.spec))
        {
            status.reconciliation_failures = None;
        }
        status.active_run = Some(run.clone());
        run.spec.unlock.iter().for_each(|id| self.note_unlock(id));
    }

    fn claim(&mut self, run: &ActiveRun, claim: &Claim, fresh: Option<&(PlanId, Gate)>) {
        if let Some((id, gate)) = fresh {
            self.report.status.plan.holds.clear();
            self.made_plan(&run.spec, id, gate);
        }
        let saved = self.report.status.plan.saved.as_ref().and_then(|saved| saved.shape.clone());
        self.note_applied_shape(fresh.map_or(saved, |(_, gate)| shape(gate)));
        if self.report.status.plan.holds.iter().any(|hold| hold.reason == HoldReason::ApplyCutOff) {
            self.accept_doubts(claim);
        }
        let status = &mut self.report.status;
        if fresh.is_some() || status.plan.saved.as_ref().is_some_and(|it| it.state.place.is_some())
        {
            status.upgraded = None;
        }
        status.plan.clear_pending();
        status.contested_state = None;
        (status.state_unverified, status.adopted) = (Some(true), None);
        status.active_run = Some(ActiveRun { claim: Some(claim.clone()), ..run.clone() });
        self.carried_out(&run.spec);
        self.condition("Apply", None, reason::PROGRESSING, &format!("Applying {}", claim.plan));
    }

    fn finish(&mut self, run: &ActiveRun, ending: &Ending, effects: Effects) {
        let mut last = LastRun {
            name: run.name.clone(),
            spec: run.spec.clone(),
            result: RunResult::Cancelled,
            reason: reason::CANCELLED.to_owned(),
            message: String::new(),
            plan: run.claim.as_ref().map(|claim| claim.plan.clone()).or(run.spec.plan.clone()),
            changes: run.claim.as_ref().map(|claim| claim.changes),
            approved_by: run.claim.as_ref().map(|claim| claim.approved_by.clone()),
            approver: run.claim.as_ref().and_then(|claim| claim.approver.clone()),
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
            self.report.notify(
                false,
                reason::OUTPUTS_WRITTEN,
                "The outputs have changed".to_owned(),
            );
        }
        let mut trouble = effects.trouble;
        match ending {
            Ending::InSync(finished) => self.in_sync(&mut last, finished),
            Ending::Applied(finished) => {
                self.applied(&mut last, finished);
                trouble = finished
                    .failure
                    .as_ref()
                    .map(|failure| Problem::of_run(failure, false))
                    .or(trouble);
            }
            Ending::Planned(id, gate) => {
                if let Some(saved) = effects.saved_plan {
                    self.planned(&mut last, id, gate, saved);
                }
            }
            Ending::StillPending => {
                let message = "The pending plan is still current".to_owned();
                conclude(&mut last, RunResult::Planned, reason::PLANNED_WITH_CHANGES, message);
            }
            Ending::Drifted(gate) => {
                self.saw_state(gate.state.as_ref());
                last.changes = Some(changes(gate));
                conclude(
                    &mut last,
                    RunResult::Drifted,
                    reason::DRIFT_DETECTED,
                    self.found_drift(gate),
                );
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
                        reason::APPLY_UNSUCCESSFUL,
                        &problem.message,
                    );
                }
                if problem.reason == reason::WEBHOOK_FAILED {
                    self.report.status.last_planned_revision = Some(run.spec.revision.clone());
                    self.condition("Plan", Some(false), problem.reason, &problem.message);
                }
                trouble = Some(problem);
            }
            Ending::Contested(holder, state) => {
                self.drop_plan("its state is another object's");
                self.conditions().remove("Apply");
                trouble = Some(self.note_contest(holder, state));
            }
            Ending::Stale(why) => {
                self.drop_plan(why);
                last.message = format!("The plan could not be applied: {why}");
            }
            Ending::Cancelled(why) => last.message = format!("Cancelled because {why}"),
        }

        if let Some(problem) = trouble {
            self.failed(&mut last, problem);
        } else if last.result != RunResult::Cancelled {
            self.forget_lock();
            self.report.status.reconciliation_failures = None;
            self.report.status.last_successful_reconcile_at = Some(whole_seconds(self.now));
        }
        if last.result != RunResult::Cancelled || self.seen.is_cancelled(&run.name) {
            self.report.status.last_attempted_revision = Some(run.spec.revision.clone());
            self.handled(run.spec.request.as_ref());
        }
        self.report.status.active_run = None;
        self.report.status.last_run = Some(last);
    }

    /// A session is no part of the object's own course, so the last run stays what it was.
    fn end_session(&mut self, mut last: LastRun, ending: &Ending) {
        let who = last.spec.requested_by.clone().unwrap_or("an unnamed user".to_owned());
        match ending {
            Ending::Failed(problem, _) => {
                conclude(&mut last, RunResult::Failed, problem.reason, problem.message.clone())
            }
            Ending::Cancelled(why) => last.message = format!("Cancelled because {why}"),
            _ => conclude(
                &mut last,
                RunResult::SessionEnded,
                reason::SESSION_ENDED,
                format!("The break-glass session of {who} has ended"),
            ),
        }
        self.report.notify(last.result == RunResult::Failed, &last.reason, last.message.clone());
        self.report.status.active_run = None;
        self.report.status.last_session = Some(last);
    }

    fn carried_out(&mut self, spec: &RunSpec) {
        if let Some(request) = &spec.one_off {
            self.report.status.last_handled_one_off = Some(request.id.clone());
        }
    }

    fn in_sync(&mut self, last: &mut LastRun, finished: &Finished) {
        self.succeeded(last, finished);
        self.carried_out(&last.spec);
        (self.report.status.upgraded, self.report.status.contested_state) = (None, None);
        self.forget_recurring_drift();
        if self.report.status.plan.saved.is_some() {
            self.drop_plan("nothing is left to change");
        }
        if self
            .seen
            .policy
            .as_ref()
            .is_ok_and(|policy| policy.adoption_hold != AdoptionHold::FirstChange)
        {
            self.report.status.adopted = None;
        }
        let revision = last.spec.revision.clone();
        let only_drift =
            self.seen.policy.as_ref().is_ok_and(|policy| policy.approval == Approval::DriftOnly);
        if last.spec.trigger == Trigger::DriftCheck || only_drift {
            return conclude(
                last,
                RunResult::NoChanges,
                reason::NO_DRIFT,
                format!("No drift: {revision}"),
            );
        }
        self.note_plan(&last.spec);
        self.condition("Plan", Some(false), reason::PLANNED_NO_CHANGES, "The plan has no changes");
        conclude(
            last,
            RunResult::NoChanges,
            reason::PLANNED_NO_CHANGES,
            format!("Nothing to change: {revision}"),
        );
    }

    fn applied(&mut self, last: &mut LastRun, finished: &Finished) {
        self.succeeded(last, finished);
        self.settle(&Vec::from_iter(
            last.spec.one_off.iter().flat_map(|it| it.import.keys().cloned()),
        ));
        let status = &mut self.report.status;
        status.plan.last_applied.clone_from(&last.plan);
        status.last_applied_revision = Some(last.spec.revision.clone());
        if status.plan.is_drift_detection_plan == Some(true) {
            status.last_applied_by_drift_detection_at = Some(whole_seconds(self.now));
        }
        let (plan, counts) =
            (last.plan.clone().unwrap_or_default(), last.changes.unwrap_or_default());
        let message = format!("Applied {plan} ({counts}): {}", last.spec.revision);
        self.condition("Apply", Some(true), reason::APPLIED, &message);
        self.report.notify(
            false,
            if last.spec.destroy { reason::DESTROYED } else { reason::APPLIED },
            message.clone(),
        );
        conclude(last, RunResult::Applied, reason::APPLIED, message);
    }

    fn planned(&mut self, last: &mut LastRun, id: &PlanId, gate: &Gate, saved: SavedPlan) {
        self.drop_plan("a drift check has found other changes");
        self.made_plan(&last.spec, id, gate);
        self.report.status.plan.holds = holds(self.seen, &last.spec, gate);
        let changes = gate.changes.clone().unwrap_or_default();
        (self.report.status.plan.creates, self.report.status.plan.replaces) =
            (changes.creates, changes.replaces);
        (last.plan, last.changes) = (Some(saved.id.clone()), Some(saved.changes));
        match Standing::of(self.seen, &self.report.status, &saved, self.now) {
            Standing { reason: reason::PLAN_DENIED, message, .. } => {
                self.report.notify(true, reason::PLAN_DENIED, message)
            }
            Standing { message, .. } => self.report.notify(false, reason::PLAN_SUCCEEDED, message),
        }
        conclude(
            last,
            RunResult::Planned,
            reason::PLANNED_WITH_CHANGES,
            format!("Planned {}", describe(gate)),
        );
        self.report.status.plan.pending = Some(saved.id.clone());
        self.report.status.plan.saved = Some(saved);
    }

    fn failed(&mut self, last: &mut LastRun, mut problem: Problem) {
        if last.spec.trigger == Trigger::Deletion {
            problem.message = format!("{ORPHAN}. {problem}");
        }
        let failures = self.report.status.reconciliation_failures.get_or_insert(0);
        *failures = failures.saturating_add(1);
        last.permanent = problem.permanent.then_some(true);
        let is_destroy = last.spec.destroy && problem.reason == reason::APPLY_FAILED;
        self.report.notify(
            true,
            if is_destroy { reason::DESTROY_FAILED } else { problem.reason },
            problem.message.clone(),
        );
        conclude(last, RunResult::Failed, problem.reason, problem.message);
    }

    fn saw_end(&mut self, finished: &Finished) {
        self.saw_state(finished.state.as_ref());
        self.settle(&finished.settled);
        if finished.state.is_some() {
            self.report.status.secret_traces.clone_from(&finished.secret_traces);
        }
    }

    fn succeeded(&mut self, last: &LastRun, finished: &Finished) {
        self.saw_end(finished);
        if finished.state.is_none() {
            return;
        }
        if self.seen.object.spec.enable_inventory == Some(true) {
            let entry = |it: &protocol::Resource| InventoryEntry {
                n: it.name.clone(),
                t: it.r#type.clone(),
                id: it.id.clone(),
            };
            self.report.status.inventory =
                Some(Inventory { entries: finished.inventory.iter().map(entry).collect() });
        }
        match self.seen.progress.as_ref().and_then(|progress| progress.health.as_ref()) {
            Some(Ok(())) => self.condition(
                "HealthCheck",
                Some(true),
                reason::HEALTHY,
                "Every health check has passed",
            ),
            Some(Err(problem)) => {
                self.condition("HealthCheck", Some(false), problem.reason, &problem.message)
            }
            None => self.conditions().remove("HealthCheck"),
        }
        self.report.status.available_outputs.clone_from(&finished.output_names);
        if last.wrote_outputs == Some(true) {
            self.condition(
                "Output",
                Some(true),
                reason::OUTPUTS_WRITTEN,
                "The outputs are in their Secret",
            );
        } else if finished.output_names.is_empty() {
            self.conditions().remove("Output");
        } else {
            self.condition(
                "Output",
                Some(true),
                reason::OUTPUTS_AVAILABLE,
                "The state has outputs",
            );
        }
    }

    fn made_plan(&mut self, spec: &RunSpec, id: &PlanId, gate: &Gate) {
        self.saw_state(gate.state.as_ref());
        self.settle(&gate.settled);
        self.note_plan(spec);
        let issued = &mut self.report.status.plan.issued;
        issued.extend(id.bare.then(|| id.text.clone()));
        issued.drain(..issued.len().saturating_sub(ISSUED_IDS));
        self.condition("Plan", Some(true), reason::PLANNED_WITH_CHANGES, &describe(gate));
        let findings = self.seen.progress.as_ref().map_or(&[][..], |it| &it.verdict.findings);
        if let Some(warnings) = guard::describe(findings, Effect::Warn) {
            self.report.notify(true, reason::PLAN_WARNING, format!("{}: {warnings}", id.text));
        }
        if spec.trigger == Trigger::DriftCheck {
            self.found_drift(gate);
        }
    }

    fn note_plan(&mut self, spec: &RunSpec) {
        let status = &mut self.report.status;
        status.last_planned_revision = Some(spec.revision.clone());
        status.last_planned_generation = Some(spec.generation);
        status.last_plan_at = Some(whole_seconds(self.now));
        status.plan.is_destroy_plan = spec.destroy.then_some(true);
        status.plan.is_drift_detection_plan = (spec.trigger == Trigger::DriftCheck).then_some(true);
    }

    fn found_drift(&mut self, gate: &Gate) -> String {
        let message = format!("Drift found: {}", describe(gate));
        self.report.status.last_drift_detected_at = Some(whole_seconds(self.now));
        self.report.found_drift = true;
        self.report.notify(true, reason::DRIFT_DETECTED, message.clone());
        message
    }

    fn drop_plan(&mut self, why: &str) {
        self.conditions().remove("Plan");
        if let Some(plan) = self.report.status.plan.clear_pending() {
            self.report.notify(
                false,
                reason::PLAN_SUPERSEDED,
                format!("{plan} can no longer be approved: {why}"),
            );
        }
    }

    fn handled(&mut self, request: Option<&String>) {
        if request.is_some() {
            self.report.status.last_handled_reconcile_at = request.cloned();
        }
    }

    pub fn condition(&mut self, kind: &str, status: Option<bool>, reason: &str, message: &str) {
        self.conditions().set(kind, status, reason, message);
    }

    pub fn conditions(&mut self) -> Conditions<'_> {
        Conditions {
            list: &mut self.report.status.conditions,
            generation: self.seen.object.metadata.generation,
            now: self.now,
        }
    }
}

fn conclude(last: &mut LastRun, result: RunResult, reason: &str, message: String) {
    (last.result, last.reason, last.message) = (result, reason.to_owned(), message);
}

/// Counts and addresses, never values.
fn describe(gate: &Gate) -> String {
    match gate
        .changes
        .as_ref()
        .map(|changes| changes.examples.join(", "))
        .filter(|examples| !examples.is_empty())
    {
        Some(examples) => format!("{} ({examples})", changes(gate)),
        None => changes(gate).to_string(),
    }
}
