use serde_json::{Value, json};

use super::*;

const TIME: &str = "2027-01-01T00:00:00Z";

fn object(spec: Value, status: Value) -> Terraform {
    let mut whole = json!({ "metadata": { "namespace": "team", "name": "app" }, "spec": spec, "status": status });
    whole["spec"]["interval"] = json!("1h");
    serde_json::from_value(whole).unwrap()
}

fn ready(status: &str, reason: Reason) -> Value {
    json!([{ "type": "Ready", "status": status, "reason": reason.as_ref(), "message": "said", "lastTransitionTime": TIME }])
}

fn last_run(result: &str, reason: Reason) -> Value {
    let spec = json!({ "terraform": "app", "trigger": "Retry", "revision": "r", "generation": 1, "fingerprint": "f", "destroy": false });
    json!({ "name": "app-1", "spec": spec, "result": result, "reason": reason.as_ref(), "message": "boom", "finishedAt": "2027-01-01T00:00:00.000000Z" })
}

fn pending(id: &str) -> Value {
    let state = json!({ "backend": "", "lineage": "", "serial": 0, "resources": 0 });
    let changes = json!({ "add": 1, "change": 0, "destroy": 0, "import": 0 });
    let saved = json!({ "id": id, "fingerprint": "f", "revision": "r", "digest": "d", "engine": "e", "state": state, "changes": changes });
    json!({ "pending": id, "saved": saved })
}

fn verdict(object: &Terraform) -> Option<(Need, String)> {
    attention(object).map(|it| (it.need, it.command))
}

#[test]
fn a_suspended_object_needs_nobody_for_a_failure_until_it_holds_up_its_deletion() {
    let status = json!({ "conditions": ready("False", Reason::DeletionBlocked) });
    let mut suspended = object(json!({ "suspend": true }), status);
    assert_eq!(verdict(&suspended), None);
    suspended.metadata.deletion_timestamp = serde_json::from_value(json!(TIME)).unwrap();
    assert_eq!(verdict(&suspended), Some((Need::Deletion, "nigari resume app -n team".into())));
}

#[test]
fn a_failure_counts_while_it_is_retried_and_not_once_the_inputs_have_changed() {
    let mut status = json!({
        "conditions": ready("Unknown", Reason::Progressing),
        "lastRun": last_run("Failed", Reason::ApplyFailed),
    });
    assert_eq!(verdict(&object(json!({}), status.clone())), None);
    status["reconciliationFailures"] = json!(3);
    let found = attention(&object(json!({}), status)).unwrap();
    assert_eq!(
        json!(found),
        json!({ "need": "failed", "why": "It is tried again after 3 failures: boom", "command": "nigari logs --run app-1 -n team" })
    );
}

#[test]
fn a_missing_dependency_is_the_matter_of_the_object_that_names_it() {
    let status = json!({
        "conditions": ready("False", Reason::DependencyNotReady),
        "blockedBy": { "namespace": "team", "name": "netwrok", "cause": "Missing" },
    });
    let after = |name| object(json!({ "dependsOn": [{ "name": name }] }), status.clone());
    assert_eq!(verdict(&after("netwrok")), Some((Need::Dependency, "nigari get -n team".into())));
    assert_eq!(verdict(&after("db")), None);
    assert_eq!(Blocker::behind(&after("db")).unwrap().name, "netwrok");
}

#[test]
fn a_plan_waits_only_while_an_approval_would_help() {
    let waiting = |spec, field: &str, value| {
        let mut plan = pending("plan-it's-1");
        plan[field] = value;
        object(spec, json!({ "plan": plan }))
    };
    let plain = waiting(json!({}), "approvedBy", Value::Null);
    let command = r"nigari approve app --plan 'plan-it'\''s-1' -n team";
    assert_eq!(verdict(&plain), Some((Need::Approval, command.into())));
    assert_eq!(Blocker::behind(&plain).unwrap().cause, Cause::AwaitsApproval);
    let approved = waiting(json!({}), "approvedBy", json!("ann"));
    assert_eq!((verdict(&approved), Blocker::behind(&approved)), (None, None));
    let only_plans = waiting(json!({ "planOnly": true }), "approvedBy", Value::Null);
    assert_eq!(verdict(&only_plans), None);
    assert_eq!(Blocker::behind(&only_plans).unwrap().cause, Cause::OnlyPlans);
    let rejected = waiting(json!({}), "rejection", json!({ "user": "ann", "reason": "no" }));
    assert_eq!(verdict(&rejected).unwrap().0, Need::Denied);
}

#[test]
fn doubts_come_before_the_plan_that_they_hold_and_drift_after_it() {
    let mut status =
        json!({ "cutOffRun": "app-1", "inDoubt": [{ "address": "a.b" }], "plan": pending("p") });
    status["plan"]["isDriftDetectionPlan"] = json!(true);
    let object = object(json!({}), status);
    let all = needs(&object, object.status.as_ref().unwrap());
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| it.need)),
        [Need::Doubt, Need::Approval, Need::Drift]
    );
    assert_eq!(all[0].command, "nigari recover app -n team");
}
