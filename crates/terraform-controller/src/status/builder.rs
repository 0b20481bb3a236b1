//! Recording what a step has done.

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Reason, guard,
    guard::Effect,
    names::RECONCILE_REQUEST,
    review::Review,
    run::{RunSpec, Trigger},
    terraform::{ActiveRun, Claim, HoldReason},
};
use nigari_kube_ext::{
    conditions::{Conditions, whole_seconds},
    events::EventKind,
};
use nigari_protocol::Gate;

use super::StatusUpdate;
use crate::{
    decide::spend_plan,
    model::{Effects, Observed, PlanId, Step, Waiting, is_inherited},
};

/// How many ids without a suffix are remembered, for a branch that returns to an earlier commit.
const ISSUED_IDS: usize = 10;

pub(super) fn record(
    update: &mut StatusUpdate,
    seen: &Observed,
    step: &Step,
    mut effects: Effects,
    now: Timestamp,
) {
    let status = &mut update.status;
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
        update.notify(EventKind::Warning, problem.reason, problem.message);
    }
    let mut builder = StatusBuilder { update, seen, now };
    builder.forget_checked_run();
    match (step, &seen.status.active_run) {
        (Step::Begin(run), _) => builder.begin(run),
        (Step::Claim { claim, fresh }, Some(run)) => builder.claim(run, claim, fresh.as_ref()),
        (Step::Finish(ending), Some(run)) => builder.finish(run, ending, effects),
        (Step::DropPlan, _) => {
            builder.drop_plan("it no longer fits the object's source, inputs, guards or settings")
        }
        // Until its dependencies have reached the revision, their outputs may still change.
        (Step::Wait(Waiting::Interval { .. }), _) if seen.hold.is_none() => {
            let revision = seen.inputs.as_ref().ok().map(|inputs| inputs.revision.clone());
            builder.update.status.last_attempted_revision = revision;
        }
        // A reconcile request cannot start a run during these waits, so mark it as handled.
        (
            Step::Wait(Waiting::Approval { .. } | Waiting::Blocked(_) | Waiting::BreakGlass(_)),
            _,
        ) => {
            builder.note_request(seen.object.annotations().get(RECONCILE_REQUEST));
        }
        _ => {}
    }
    builder.note_settled();
}

pub(super) struct StatusBuilder<'a> {
    pub update: &'a mut StatusUpdate,
    pub seen: &'a Observed,
    pub now: Timestamp,
}

impl StatusBuilder<'_> {
    fn begin(&mut self, run: &ActiveRun) {
        let status = &mut self.update.status;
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
        if run.spec.trigger == Trigger::BreakGlass {
            let who = run.spec.requested_by.as_deref().unwrap_or("An unnamed user");
            self.update.notify(
                EventKind::Normal,
                Reason::SessionRequested,
                format!("{who} has asked for a break-glass session"),
            );
        }
    }

    fn claim(&mut self, run: &ActiveRun, claim: &Claim, fresh: Option<&(PlanId, Gate)>) {
        if let Some((id, gate)) = fresh {
            self.update.status.plan.holds.clear();
            self.made_plan(&run.spec, id, gate);
        }
        let saved = self.update.status.plan.saved.as_ref().and_then(|saved| saved.shape.clone());
        self.note_applied_shape(fresh.map_or(saved, |(_, gate)| gate.shape()));
        if self.update.status.plan.holds.iter().any(|hold| hold.reason == HoldReason::ApplyCutOff) {
            self.accept_doubts(claim);
        }
        spend_plan(&mut self.update.status, run, claim, fresh.is_some());
        self.note_one_off(&run.spec);
        if let Some(who) = claim.review.as_ref().and_then(Review::approvers_and_reasons) {
            let message = format!("{} ({}) is approved by {who}", claim.plan, claim.changes);
            self.update.notify(EventKind::Normal, Reason::PlanApproved, message);
        }
        self.condition("Apply", None, Reason::Progressing, &format!("Applying {}", claim.plan));
    }

    pub(super) fn note_one_off(&mut self, spec: &RunSpec) {
        if let Some(request) = &spec.one_off {
            self.update.status.last_handled_one_off = Some(request.id.clone());
        }
    }

    pub(super) fn made_plan(&mut self, spec: &RunSpec, id: &PlanId, gate: &Gate) {
        self.saw_state(gate.state.as_ref());
        self.settle(&gate.settled);
        self.note_plan(spec);
        let issued = &mut self.update.status.plan.issued;
        issued.extend(id.bare.then(|| id.text.clone()));
        issued.drain(..issued.len().saturating_sub(ISSUED_IDS));
        self.condition("Plan", Some(true), Reason::PlannedWithChanges, &describe(gate));
        let findings = self.seen.progress.iter().flat_map(|it| &it.verdict.findings);
        // A unit's hooks are no news.
        let findings = Vec::from_iter(findings.filter(|it| it.by.is_none()).cloned());
        if let Some(warnings) = guard::describe(&findings, Effect::Warn) {
            self.update.notify(
                EventKind::Warning,
                Reason::PlanWarning,
                format!("{}: {warnings}", id.text),
            );
        }
        if spec.trigger == Trigger::DriftCheck {
            self.found_drift(gate);
        }
    }

    pub(super) fn note_plan(&mut self, spec: &RunSpec) {
        let status = &mut self.update.status;
        status.last_planned_revision = Some(spec.revision.clone());
        status.last_planned_generation = Some(spec.generation);
        status.last_plan_at = Some(whole_seconds(self.now));
        status.plan.is_destroy_plan = spec.destroy.then_some(true);
        status.plan.is_drift_detection_plan = (spec.trigger == Trigger::DriftCheck).then_some(true);
    }

    pub(super) fn found_drift(&mut self, gate: &Gate) -> String {
        let message = format!("Drift found: {}", describe(gate));
        self.update.status.last_drift_detected_at = Some(whole_seconds(self.now));
        self.update.found_drift = true;
        self.update.notify(EventKind::Warning, Reason::DriftDetected, message.clone());
        message
    }

    pub(super) fn drop_plan(&mut self, why: &str) {
        self.conditions().remove("Plan");
        if let Some(plan) = self.update.status.plan.clear_pending() {
            self.update.notify(
                EventKind::Normal,
                Reason::PlanSuperseded,
                format!("{plan} can no longer be approved: {why}"),
            );
        }
    }

    pub(super) fn note_request(&mut self, request: Option<&String>) {
        if request.is_some() {
            self.update.status.last_handled_reconcile_at = request.cloned();
        }
    }

    pub fn condition(&mut self, kind: &str, status: Option<bool>, reason: Reason, message: &str) {
        self.conditions().set(kind, status, reason, message);
    }

    pub fn conditions(&mut self) -> Conditions<'_> {
        Conditions {
            list: &mut self.update.status.conditions,
            generation: self.seen.object.metadata.generation,
            now: self.now,
        }
    }
}

/// Summarises a plan by counts and addresses, never values.
pub(super) fn describe(gate: &Gate) -> String {
    match gate
        .changes
        .as_ref()
        .map(|changes| changes.examples.join(", "))
        .filter(|examples| !examples.is_empty())
    {
        Some(examples) => format!("{} ({examples})", gate.counts()),
        None => gate.counts().to_string(),
    }
}
