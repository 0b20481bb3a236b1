//! Holds, rules, change windows, and approval as a right of its own.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use nigari_api::{Approval, GuardPolicy, PlanView, names::APPROVE_PLAN};
use nigari_tools::control_plane::ControlPlane;
use serde_json::{Value, json};

use crate::{
    support::{
        NIGARI, assert_has, attempt, command, eventually, output, plane::Plane, space::ready, tools,
    },
    world::{LEDGER, Scratch, VIEW, World, shared_kubeconfig, text},
};

fn rule(effect: &str, resource: &str) -> Value {
    json!({ "rules": [{ "name": "ours", "effect": effect, "resource": resource, "message": "Ask first" }] })
}

/// For the namespaces that [`select`] has labelled.
async fn impose(world: &World, guard: Value) {
    let selector = json!({ "matchLabels": { "guarded": world.name } });
    let policy = json!({ "apiVersion": "nigari.dev/v1alpha1", "kind": "GuardPolicy", "metadata": { "name": world.name }, "spec": { "namespaceSelector": selector, "guard": guard } });
    let policies = Api::<GuardPolicy>::all(world.client.clone());
    policies.patch(&world.name, &PatchParams::apply("test"), &Patch::Apply(policy)).await.unwrap();
}

async fn select(world: &World) {
    let label = Patch::Merge(json!({ "metadata": { "labels": { "guarded": world.name } } }));
    Api::<Namespace>::all(world.client.clone())
        .patch(&world.name, &PatchParams::default(), &label)
        .await
        .unwrap();
}

/// Runs `approve app` as the account with `token`.
async fn approve_as(world: &World, token: &str) -> Result<String, String> {
    let kubeconfig = Plane::at(&world.kubeconfig).await.kubeconfig_for(token).await;
    world.scratch.write("theirs", &kubeconfig.to_string());
    attempt(world.cli("approve app").env("KUBECONFIG", world.scratch.path("theirs")), "").await
}

#[tokio::test]
async fn a_delete_is_held_under_auto_and_on_deletion_until_it_is_approved() {
    let world = World::start().await;
    let spec = json!({ "approvePlan": "auto", "destroyResourcesOnDeletion": true, "guard": { "holdActions": ["delete"] } });
    let app = world.app(spec).await;
    app.until_ready().await;

    app.edit(json!({ "vars": text("two"), "force": true })).await;
    let held = app.until_pending(None).await;
    assert_has(
        &ready(&app.reconcile().await).message,
        "held by holdActions (spec.guard): replace terraform_data.entry",
    );
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    assert_has(&world.exits(0, "approve app --wait").await, "hold: holdActions");
    assert_eq!(app.get().await.spec.approve_plan.unwrap(), "auto");
    world.until_none::<Approval>("").await;
    world.until_none::<PlanView>("").await;

    app.delete().await;
    let destroy = app.until_pending(Some(&held)).await;
    app.reconcile().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one", "apply two"]);
    app.annotate(APPROVE_PLAN, &destroy).await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger()[3..], ["destroy two"]);
}

#[tokio::test]
async fn a_denied_plan_is_never_applied_and_neither_is_one_whose_rule_fails() {
    let world = World::start().await;
    let app = world
        .app(
            json!({ "force": true, "guard": rule("deny", "resource.change.after.input == 'one'") }),
        )
        .await;
    assert_has(
        &app.until_stalled("PlanDenied").await,
        "denied by ours (spec.guard): Ask first: terraform_data.entry",
    );
    assert_has(&world.exits(1, "approve app").await, "cannot be approved");
    let object = app.get().await;
    let plan = object.status.clone().unwrap().plan.saved.unwrap();
    let me = Plane::at(&world.kubeconfig)
        .await
        .kubectl("auth whoami -o jsonpath={.status.userInfo.username}")
        .await;
    world.api().create(&Default::default(), &Approval::of(&object, &plan, &me)).await.unwrap();
    app.approve(&plan.id).await;
    assert_eq!(ready(&app.reconcile().await).reason, "PlanDenied");

    app.edit(json!({ "guard": rule("warn", "resource.change.after.id == ''") })).await;
    assert_has(
        &app.until_stalled("PlanDenied").await,
        "cannot be evaluated: for terraform_data.entry, there is no key \"id\"",
    );
    assert_eq!(world.scratch.ledger(), [""; 0]);

    app.edit(json!({ "guard": rule("warn", "resource.action == 'create'") })).await;
    app.until_ready().await;
    assert_has(&world.until_event("PlanWarning").await, "Ask first: terraform_data.entry");
}

#[tokio::test]
async fn a_finding_masks_what_came_from_a_secret() {
    let world = World::start().await;
    let module = "resource \"terraform_data\" \"it\" { for_each = toset([file(\"tenant\")]) }";
    world.scratch.commit(&[("main.tf", module)]).await;
    world.put_secret("tenant", json!({ "name": "hunter2" })).await;
    let mapping = json!({ "secretRef": { "name": "tenant", "key": "name" }, "location": "workspace", "path": "tenant" });
    let app = world
        .automatic("app", json!({ "fileMappings": [mapping], "guard": rule("deny", "true") }))
        .await;
    assert_has(
        &app.until_stalled("PlanDenied").await,
        "Ask first: terraform_data.it[\"(sensitive)\"]",
    );
    assert!(!json!(app.get().await.status).to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_bad_rule_or_schedule_is_named_and_stops_only_its_own_object() {
    let world = World::start().await;
    let doubling = format!("size(['aaaaaaaa']{}[0]) > 0", ".map(s, s + s + s + s)".repeat(20));
    let window =
        json!({ "windows": [{ "kind": "deny", "schedule": "at noon", "duration": "1h" }] });
    for (name, guard, reason, said) in [
        (
            "syntax",
            rule("warn", "resource.type =="),
            "InvalidGuard",
            "The rule ours of spec.guard cannot be used: its CEL is not valid",
        ),
        ("schedule", window, "InvalidGuard", "In spec.guard, windows[0].schedule is \"at noon\""),
        (
            "greedy",
            rule("warn", &doubling),
            "PlanDenied",
            "ours (spec.guard): it cannot be evaluated: the rules need over",
        ),
    ] {
        let bad = world.named(name, json!({ "approvePlan": "auto", "guard": guard })).await;
        assert_has(&bad.until_stalled(reason).await, said);
    }
    world
        .app(json!({ "approvePlan": "auto", "guard": rule("deny", "false") }))
        .await
        .until_ready()
        .await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn only_an_approval_in_ones_own_name_releases_an_administrators_hold() {
    let world = World::start().await;
    impose(&world, json!({ "holdActions": ["create"] })).await;
    let app = world.app(json!({ "guard": { "holdActions": [] } })).await;
    let unguarded = app.until_pending(None).await;
    select(&world).await;
    let plan = app.until_pending(Some(&unguarded)).await;

    app.annotate(APPROVE_PLAN, &plan).await;
    app.approve(&plan).await;
    assert_has(&ready(&app.reconcile().await).message, "no edit of this object approves it");
    let editor = world.account("editor", &[VIEW, "patch terraforms"]).await;
    assert_has(&approve_as(&world, &editor).await.unwrap_err(), "needs an Approval");

    let approver = world.account("approver", &[VIEW, "create,patch approvals"]).await;
    let (object, client) =
        (app.get().await, Plane::at(&world.kubeconfig).await.with_token(&approver).client);
    let forged = Approval::of(
        &object,
        object.status.as_ref().unwrap().plan.saved.as_ref().unwrap(),
        "the-boss",
    );
    let approvals = Api::<Approval>::namespaced(client, &world.name);
    assert_has(
        &approvals.create(&Default::default(), &forged).await.unwrap_err().to_string(),
        "must be your own name",
    );
    let (name, mut other) = (format!("system:serviceaccount:{}:approver", world.name), forged);
    (other.spec.approver, other.spec.digest) = (name.clone(), "0".repeat(64));
    let other = approvals.create(&Default::default(), &other).await.unwrap().metadata.name.unwrap();
    let rename = Patch::Merge(json!({ "spec": { "approver": "the-boss" } }));
    assert_has(
        &approvals.patch(&other, &PatchParams::default(), &rename).await.unwrap_err().to_string(),
        "cannot be changed",
    );
    assert_eq!(app.reconcile().await.plan.pending, Some(plan));
    assert_eq!(world.scratch.ledger(), [""; 0]);

    assert_has(
        &approve_as(&world, &approver).await.unwrap(),
        "terraform_data.entry will be created",
    );
    app.until_ready().await;
    assert_eq!(app.runs().await.pop().unwrap().status.unwrap().approver, Some(name));
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn without_the_admission_policy_no_approval_counts() {
    let dir = tempfile::tempdir().unwrap();
    let plane = ControlPlane::start(dir.path(), &tools().await, &|_| ()).await.unwrap();
    let mut world = World::without_manager(plane.kubeconfig()).await;
    nigari_install::apply_crds(&world.client).await.unwrap();
    // Only the binding is there, and so it is older than the forgery.
    let (_, binding) = nigari_api::vouching::policies().remove(0);
    Api::all(world.client.clone()).create(&Default::default(), &binding).await.unwrap();
    world.start_manager("").await;
    let app = world.app(json!({})).await;
    app.until_pending(None).await;
    let object = app.get().await;
    let forged = Approval::of(
        &object,
        object.status.as_ref().unwrap().plan.saved.as_ref().unwrap(),
        "the-boss",
    );
    let forged = world.api().create(&Default::default(), &forged).await.unwrap();
    app.until("it says why", |status| ready(status).message.contains("is not in force")).await;

    let made = forged.metadata.creation_timestamp.unwrap().0.as_second();
    eventually("a second has passed", async || (Timestamp::now().as_second() > made).then_some(()))
        .await;
    nigari_install::apply_policies(&world.client).await.unwrap();
    app.until("it says why", |status| ready(status).message.contains("before names were checked"))
        .await;
    assert_eq!(world.scratch.ledger(), [""; 0]);
    assert_has(&world.exits(0, "approve app --wait").await, "Applied");
}

#[tokio::test]
async fn an_apply_waits_for_its_window_and_begins_when_that_opens() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let freeze = |start: Timestamp, seconds: u64| {
        let schedule = start.strftime("%M %H %d %m *").to_string();
        json!({ "windows": [{ "kind": "deny", "schedule": schedule, "duration": format!("{seconds}s") }] })
    };
    let start = Timestamp::from_second(Timestamp::now().as_second() / 60 * 60 - 120).unwrap();
    impose(&world, freeze(start, 7200)).await;
    select(&world).await;
    let always =
        json!({ "windows": [{ "kind": "allow", "schedule": "* * * * *", "duration": "1h" }] });
    let app = world.app(json!({ "force": true, "guard": always })).await;
    world.start_manager("").await;
    let (status, end) = (app.until_reason("OutsideWindow").await, start + Duration::from_hours(2));
    assert_has(
        &ready(&status).message,
        &format!("waits until {end}, because of the windows of GuardPolicy"),
    );
    assert_eq!((status.plan.not_before.unwrap().0, world.scratch.ledger().len()), (end, 0));

    let seconds = Timestamp::now().duration_since(start).as_secs() as u64 + 3;
    impose(&world, freeze(start, seconds)).await;
    assert_eq!(app.until_ready().await.plan.last_applied, status.plan.pending);
    assert!(
        app.runs().await[1].metadata.creation_timestamp.clone().unwrap().0
            >= start + Duration::from_secs(seconds)
    );
}

#[tokio::test]
async fn policy_test_judges_a_saved_plan_without_a_cluster() {
    let scratch = Scratch::new().await;
    scratch.write("main.tf", LEDGER);
    let tofu = async |line: &str| {
        let mut tofu = scratch.command(tools().await.path("tofu").unwrap());
        attempt(tofu.current_dir(scratch.path("")).args(line.split(' ')), "").await.unwrap()
    };
    tofu("plan -out=plan").await;
    scratch.write("plan.json", &tofu("show -json plan").await);
    let example = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../examples/guards/production.yaml"
    ))
    .unwrap();
    // Summer time has begun on the day before.
    let (open, closed) =
        ("plan.json --at 2027-03-29T07:30:00Z", "plan.json --at 2027-03-28T07:30:00Z");
    for (guard, line, code, said) in [
        (example.replace('\n', "\r\n"), open, 0, "The plan passes"),
        (example.clone(), closed, 3, "would wait until 2027-03-29T07:00:00Z"),
        (
            rule("hold", "true").to_string(),
            open,
            3,
            "hold: ours (spec.guard): Ask first: terraform_data.entry",
        ),
        (rule("deny", "true").to_string(), open, 1, "The plan is denied"),
        (
            "holdAction: [create]".to_owned(),
            open,
            1,
            "holdAction is no field; did you mean holdActions?",
        ),
        (example, "plan", 1, "tofu show -json"),
    ] {
        scratch.write("guard.yaml", &guard);
        let mut cli = command(NIGARI);
        cli.current_dir(scratch.path(""))
            .args(["policy", "test", "-f", "guard.yaml"])
            .args(line.split(' '));
        let ended = output(&mut cli, "").await;
        assert_has(&String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap(), said);
        assert_eq!(ended.status.code(), Some(code), "{said}");
    }
}
