//! Tests of `decide` and `next_status`. Each test plays the runner and the API server.

use std::time::Duration;

use nigari_api::{
    Reason, Run, Terraform,
    names::{CANCEL, CANCELLED_BY},
    run::{RunResult, Trigger},
    terraform::SavedPlan,
};
use nigari_kube_ext::{conditions::find, problem::Problem};
use nigari_protocol::{Artifact, Finished, Gate, StateIdentity};
use serde_json::{Value, json};

use super::*;
use crate::{
    model::{Action, Effects, End, Ending, InputSummary, OnFailure, Policy, Progress, Unavailable},
    status::next_status,
};

/// An observation of `object` with these inputs, and no run, dependency or approval.
pub(super) fn observed(object: Terraform, revision: &str, fingerprint: &str) -> Observed {
    Observed {
        policy: Policy::of_spec(&object.spec),
        status: object.status.clone().unwrap_or_default(),
        object,
        inputs: Ok(InputSummary {
            revision: revision.into(),
            fingerprint: fingerprint.into(),
            one_off: None,
            is_conclusive: true,
            needs_clone: false,
        }),
        outputs_missing: false,
        run: None,
        progress: None,
        stray_run: None,
        approvals: Default::default(),
        links: Default::default(),
        hold: None,
        holder: None,
        has_unread_state: false,
        deferred: None,
        heartbeat_at: None,
        draining: false,
        namespace_terminating: false,
        nonce: "n".into(),
    }
}

struct World {
    seen: Observed,
    now: Timestamp,
}

impl World {
    fn new(mut spec: Value) -> Self {
        spec["interval"] = "1h".into();
        let metadata =
            json!({ "name": "net", "generation": 1, "finalizers": [TERRAFORM_FINALIZER] });
        let object: Terraform =
            serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
        let seen = observed(object, "main@sha1:0123456789ab", "first");
        Self { seen, now: Timestamp::UNIX_EPOCH }
    }

    /// Takes one step as the controller would, and returns it.
    fn step(&mut self) -> Step {
        let step = decide(&self.seen, self.now);
        let (seen, mut effects) = (&mut self.seen, Effects::default());
        let spec = seen.status.active_run.as_ref().map(|run| run.spec.clone());
        match &step {
            Step::CreateRun => seen.run = Some(Run::new("run", spec.unwrap())),
            Step::FollowRun { .. } => seen.progress = Some(Progress::default()),
            Step::Cancel => seen.progress.as_mut().unwrap().cancelling = true,
            Step::OpenGate { runner } => {
                seen.progress.as_mut().unwrap().approved_for = Some(runner.clone())
            }
            Step::Finish(Ending::Planned(id, gate)) => {
                let (spec, state) = (spec.unwrap(), gate.state.as_ref().unwrap().stored());
                let saved = json!({
                    "id": id.text, "fingerprint": spec.fingerprint, "revision": spec.revision,
                    "digest": "", "engine": "", "state": state, "changes": gate.counts(),
                });
                effects.saved_plan = Some(serde_json::from_value::<SavedPlan>(saved).unwrap());
            }
            _ => {}
        }
        seen.status = next_status(seen, &step, Ok(effects), self.now).status;
        if seen.status.active_run.is_none() {
            (seen.run, seen.progress) = (None, None);
        }
        step
    }

    fn settle(&mut self) -> Waiting {
        let waiting = std::iter::repeat_with(|| self.step()).take(20).find_map(|step| match step {
            Step::Wait(waiting) => Some(waiting),
            _ => None,
        });
        waiting.expect("it should come to rest")
    }

    fn progress(&mut self) -> &mut Progress {
        self.seen.progress.as_mut().unwrap()
    }

    fn reach_gate(&mut self, instance: &str) {
        self.progress().instance = Some(instance.into());
        self.progress().gate =
            Some(Gate { state: Some(StateIdentity::default()), ..Gate::default() });
    }

    fn approve(&mut self, plan: &str) {
        self.seen.object.spec.approve_plan = Some(plan.into());
        self.seen.object.metadata.generation =
            self.seen.object.metadata.generation.map(|generation| generation + 1);
        self.seen.policy = Policy::of_spec(&self.seen.object.spec);
    }

    /// A world whose approved plan has been given to a runner.
    fn approved() -> (Self, String) {
        let mut world = Self::new(json!({}));
        world.settle();
        world.reach_gate("planner");
        let Waiting::Approval { plan, .. } = world.settle() else {
            panic!("expected a pending plan")
        };
        world.approve(&plan);
        assert_eq!(world.settle(), Waiting::Run);
        (world, plan)
    }

    fn delete(&mut self) {
        self.seen.object.metadata.deletion_timestamp =
            Some(nigari_kube_ext::conditions::whole_seconds(self.now));
    }
}

#[test]
fn the_gate_opens_only_after_the_claim_and_only_for_the_claimed_runner() {
    let (mut world, _) = World::approved();
    world.reach_gate("first");
    assert!(matches!(world.step(), Step::Claim { .. }));
    assert_eq!((&world.seen.status.plan.pending, &world.seen.status.plan.saved), (&None, &None));

    world.seen.progress = None;
    assert_eq!(world.step(), Step::FollowRun { with_inputs: false });
    world.reach_gate("second");
    assert_eq!(world.step(), Step::OpenGate { runner: "first".into() });
}

#[test]
fn an_approval_that_is_withdrawn_before_the_claim_leaves_the_plan_pending() {
    let (mut world, plan) = World::approved();
    world.reach_gate("first");
    world.approve("");
    assert_eq!(world.step(), Step::Cancel);
    world.progress().end = Some(End::NotStarted);
    assert!(matches!(world.settle(), Waiting::Approval { plan: pending, .. } if pending == plan));
}

#[test]
fn a_cancel_shows_at_once_and_names_only_whoever_cancelled_that_run() {
    for (of_run, who) in [(None, "ann"), (Some("earlier"), "an unnamed user")] {
        let (mut world, _) = World::approved();
        let run = world.seen.status.active_run.clone().unwrap().name;
        let by = format!("{}=ann", of_run.unwrap_or(&run));
        world.seen.object.metadata.annotations =
            Some([(CANCEL.to_owned(), run), (CANCELLED_BY.to_owned(), by)].into());
        let ready = |world: &World| find(&world.seen.status.conditions, "Ready").cloned().unwrap();
        assert_eq!(world.step(), Step::Cancel);
        assert_eq!(ready(&world).reason, Reason::Cancelling);
        world.progress().end = Some(End::NotStarted);
        world.settle();
        assert!(ready(&world).message.starts_with(&format!("Cancelled by {who}. ")));
    }
}

#[test]
fn nothing_is_claimed_while_the_source_is_unknown_or_has_changed() {
    let (mut world, _) = World::approved();
    world.reach_gate("first");
    world.seen.inputs = Err(Unavailable::Fetching { revision: None });
    assert_eq!(world.step(), Step::Wait(Waiting::Run));
    world.seen.inputs = Ok(InputSummary {
        needs_clone: false,
        revision: "main@sha1:ffff".into(),
        fingerprint: "second".into(),
        is_conclusive: true,
        one_off: None,
    });
    assert_eq!(world.step(), Step::Cancel);
}

#[test]
fn a_runner_that_is_lost_before_the_claim_does_not_use_the_approval_up() {
    let (mut world, plan) = World::approved();
    world.progress().end = Some(End::Failed(Problem::transient(Reason::RunnerLost, "evicted")));
    let Waiting::Retry { until } = world.settle() else { panic!("expected a retry") };
    world.now = until;
    assert!(matches!(world.step(), Step::Begin(run) if run.spec.plan == Some(plan)));
}

#[test]
fn one_failed_poll_does_not_cancel_a_plan_in_progress() {
    let mut world = World::new(json!({ "approvePlan": "auto" }));
    world.settle();
    world.seen.inputs = Err(Problem::transient(Reason::ArtifactFailed, "timed out").into());
    assert_eq!(world.step(), Step::Wait(Waiting::Run));
    world.reach_gate("first");
    assert_eq!(world.step(), Step::Cancel);
}

#[test]
fn an_error_in_the_module_is_not_retried_however_long_it_waits() {
    let mut world = World::new(json!({}));
    world.settle();
    world.progress().end =
        Some(End::Failed(Problem::permanent(Reason::InitFailed, "main.tf line 1")));
    world.settle();
    world.now += Duration::from_hours(1000);
    assert_eq!(world.settle(), Waiting::Change { recheck: None });
}

#[test]
fn a_settled_object_is_checked_at_its_interval_and_not_before() {
    for (disabled, trigger) in [(false, Trigger::DriftCheck), (true, Trigger::Interval)] {
        let mut world = World::new(json!({ "disableDriftDetection": disabled }));
        world.settle();
        world.progress().end = Some(End::Finished(Finished::default()));
        let due = world.now + Duration::from_hours(1);
        assert_eq!(world.settle(), Waiting::Interval { until: Some(due) });
        assert_eq!(world.seen.status.last_run.as_ref().unwrap().result, RunResult::NoChanges);
        world.now = due;
        assert!(matches!(world.step(), Step::Begin(run) if run.spec.trigger == trigger));
    }
}

#[test]
fn a_pending_id_from_tofu_controller_applies_nothing() {
    let mut world = World::new(json!({ "approvePlan": "plan-main-0123456789" }));
    world.seen.status.plan.pending = Some("plan-main-0123456789".into());
    assert_eq!(world.step(), Step::DropPlan);
    world.settle();
    world.reach_gate("first");
    assert!(
        matches!(world.settle(), Waiting::Approval { plan, .. } if plan == "plan-main-0123456789-n")
    );
}

#[test]
fn deletion_destroys_whatever_may_have_resources() {
    let lost_first_apply =
        json!({ "stateUnverified": true, "state": StateIdentity::default().stored() });
    let inherited = json!({ "lastPlannedRevision": "main@sha1:00" });
    for (status, destroys) in [(lost_first_apply, true), (inherited, true), (json!({}), false)] {
        let mut world = World::new(json!({ "destroyResourcesOnDeletion": true }));
        world.seen.status = serde_json::from_value(status).unwrap();
        world.delete();
        match world.step() {
            Step::Begin(run) => assert!(destroys && run.spec.destroy),
            step => assert!(!destroys && step == Step::Release, "{step:?}"),
        }
    }
}

#[test]
fn each_ending_stores_what_it_should_and_nothing_else() {
    use Action::{DeleteOutputs, KeepForDestroy, RescueState, StoreLog, WriteOutputs};
    use OnFailure::{FailRun, Retry, Warn};
    let failed = |reason| Ending::Failed(Problem::permanent(reason, ""), None);
    let (done, log) = (Finished::default, (StoreLog { is_apply: false }, Warn));
    for (spec, ending, wanted) in [
        (json!({}), Ending::InSync(done()), vec![log.clone(), (WriteOutputs, FailRun)]),
        (
            json!({ "destroy": true }),
            Ending::Applied(done()),
            vec![log.clone(), (DeleteOutputs, FailRun)],
        ),
        (
            json!({ "destroyResourcesOnDeletion": true }),
            Ending::Applied(done()),
            vec![log.clone(), (KeepForDestroy, FailRun), (WriteOutputs, FailRun)],
        ),
        (json!({}), failed(Reason::ApplyFailed), vec![log.clone()]),
        (json!({}), failed(Reason::StateUnwritten), vec![log.clone(), (RescueState, Retry)]),
    ] {
        let mut world = World::new(spec.clone());
        world.settle();
        assert_eq!(actions(&world.seen, &Step::Finish(ending)), wanted, "{spec}");
    }
}

#[test]
fn newer_inputs_are_neither_given_to_a_run_nor_kept_as_its_own() {
    let mut world = World::new(json!({ "destroyResourcesOnDeletion": true }));
    world.settle();
    world.seen.inputs.as_mut().unwrap().fingerprint = "second".into();
    let following = actions(&world.seen, &Step::FollowRun { with_inputs: true });
    assert_eq!(following, [(Action::FollowRun { with_inputs: false }, OnFailure::Retry)]);
    let finishing = actions(&world.seen, &Step::Finish(Ending::Applied(Finished::default())));
    assert!(finishing.iter().all(|(action, _)| *action != Action::KeepForDestroy));
}

#[test]
fn a_state_with_resources_is_backed_up_before_its_claim_is_written() {
    let (mut world, _) = World::approved();
    world.reach_gate("first");
    let backs_up = |world: &World| {
        let all = actions(&world.seen, &decide(&world.seen, world.now));
        all.iter().any(|it| matches!(it, (Action::BackUpState { .. }, OnFailure::Retry)))
    };
    assert!(!backs_up(&world));
    world.progress().gate.as_mut().unwrap().state.as_mut().unwrap().resources = 1;
    assert!(backs_up(&world));
}

#[test]
fn a_plan_is_stored_only_once_its_runs_task_has_fetched_it() {
    let mut world = World::new(json!({ "storeReadablePlan": "human" }));
    world.settle();
    world.reach_gate("planner");
    let forms = vec![Artifact::PlanDiff, Artifact::Plan, Artifact::PlanFile, Artifact::PlanText];
    world.progress().uncollected = [&forms[..], &[Artifact::PlanJson]].concat();
    assert_eq!(world.step(), Step::Collect(forms.clone()));
    world.progress().collect = forms;
    assert_eq!(world.step(), Step::Wait(Waiting::Run));
    world.progress().uncollected = vec![Artifact::PlanJson];
    assert!(matches!(world.step(), Step::Finish(Ending::Planned(..))));
}

#[test]
fn a_run_does_not_wait_at_the_gate_for_a_dependency_without_end() {
    let mut world = World::new(json!({ "approvePlan": "auto" }));
    world.settle();
    world.reach_gate("planner");
    world.seen.links.is_upstream_applying = true;
    assert_eq!(world.step(), Step::Wait(Waiting::Run));
    world.progress().is_overdue = true;
    assert!(matches!(world.step(), Step::Finish(Ending::Cancelled(_))));
}

#[test]
fn a_claim_that_has_failed_is_tried_again_until_it_is_overdue_unless_storage_is_full() {
    for (reason, is_overdue, gives_up) in [
        (Reason::StorageFailed, false, false),
        (Reason::StorageFailed, true, true),
        (Reason::StorageFull, false, true),
    ] {
        let mut world = World::new(json!({ "approvePlan": "auto" }));
        world.settle();
        world.reach_gate("planner");
        world.progress().failed_claim = Some(Problem::transient(reason, "No room"));
        world.progress().is_overdue = is_overdue;
        match world.step() {
            Step::Finish(Ending::Failed(problem, _)) if gives_up => {
                assert_eq!(problem, Problem::transient(reason, "Nothing was applied. No room"));
            }
            step => assert!(!gives_up && matches!(step, Step::Claim { .. }), "{step:?}"),
        }
    }
}

#[test]
fn a_runner_is_started_for_a_dependant_only_while_its_dependency_runs() {
    for (is_running, is_kept, expected) in [(true, false, 1), (false, false, 0), (true, true, 0)] {
        let mut world = World::new(json!({ "alwaysCleanupRunnerPod": !is_kept }));
        world.seen.hold = Some(Problem::transient(Reason::DependencyNotReady, "Not ready"));
        world.seen.links.is_upstream_running = is_running;
        let step = decide(&world.seen, world.now);
        assert_eq!(
            actions(&world.seen, &step),
            vec![(Action::ExpectRun, OnFailure::Warn); expected]
        );
    }
}

#[test]
fn a_runners_word_of_an_apply_counts_only_after_a_claim() {
    use nigari_protocol::{Cause, Failure, Stage};
    let unwritten = Failure::new(Stage::Apply, Cause::StateUnwritten, "");
    for (applied, failure) in [(true, None), (false, Some(unwritten))] {
        let mut world = World::new(json!({}));
        world.settle();
        let state = Some(StateIdentity { serial: 9, ..StateIdentity::default() });
        world.progress().end =
            Some(End::Finished(Finished { applied, failure, state, ..Finished::default() }));
        let Step::Finish(Ending::Failed(problem, None)) = world.step() else { panic!() };
        assert_eq!(problem.reason, Reason::RunnerFailed);
        assert_eq!(world.seen.status.state, None);
    }
}
