//! A day's work with the command line alone.

use std::fs;

use k8s_openapi::api::core::v1::Event;
use nigari_api::TerraformSet;
use serde_json::{Value, json};

use crate::{
    sets::{guide::example_set, member, until_set, world_with},
    support::{
        assert_has, attempt, command, eventually,
        manual::checkout,
        output,
        oversight::{Listener, Person},
        plane::Plane,
        space::ready,
    },
    world::{VIEW, World, shared_kubeconfig},
};

/// What `line` prints, once that has `part`.
async fn until_shown(world: &World, line: &str, part: &str) -> String {
    let shown = async || {
        let ended = output(&mut world.cli(line), "").await;
        let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        said.contains(part).then_some(said)
    };
    eventually(&format!("`{line}` shows {part:?}"), shown).await
}

/// Runs the command on the last line of `said`.
async fn do_next(world: &World, said: &str) -> String {
    let next = said.lines().last().unwrap().trim().strip_prefix("nigari ").unwrap();
    world.exits(0, next.strip_suffix(&format!(" -n {}", world.name)).unwrap()).await
}

async fn review(world: &World, code: i32, answers: &str) -> String {
    let ended = output(&mut world.cli("inbox --review"), answers).await;
    let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    assert_eq!(ended.status.code(), Some(code), "{said}");
    said
}

async fn listed(world: &World, flags: &str) -> Vec<String> {
    let all: Value =
        serde_json::from_str(&world.exits(0, &format!("get -o json {flags}")).await).unwrap();
    let name = |it: &Value| it["metadata"]["name"].as_str().unwrap().to_owned();
    all["items"].as_array().unwrap().iter().map(name).collect()
}

#[tokio::test]
async fn the_monorepo_goes_through_a_failure_its_fix_a_promotion_and_a_review() {
    const SERVICE: &str = "modules/service/main.tf";
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    world.scratch.remove("repo/main.tf");
    let (example, mut copy) = (checkout().join("examples/monorepo"), command("cp"));
    copy.arg("-r").arg(example.join(".")).arg(world.scratch.path("repo"));
    attempt(&mut copy, "").await.unwrap();
    world.scratch.commit(&[]).await;
    world.start_manager("").await;
    let set = example_set(&world).replace(
        "approvePlan: auto",
        r#"approvePlan: << if ne .name "application" >>auto<< else if ne .env "prod" >>auto<< end >>"#,
    );
    world.put::<TerraformSet>("platform", serde_saphyr::from_str(&set).unwrap()).await;
    do_next(&world, &until_shown(&world, "inbox", "to be promoted to prod").await).await;
    do_next(&world, &until_shown(&world, "inbox", "/prod-application: plan-").await).await;
    until_shown(&world, "get prod-application", "AppliedSucceed").await;

    let service = fs::read_to_string(example.join(SERVICE)).unwrap();
    world.scratch.commit(&[(SERVICE, &service.replace("release = 1", "release = var.typo"))]).await;
    until_shown(&world, "get --failed", "dev-application").await;
    assert_eq!(listed(&world, "--failed").await, ["dev-application"]);
    assert_has(&world.exits(0, "inbox").await, "1 cannot go on: nigari get --failed");
    assert_has(&world.exits(0, "describe set platform").await, "Next: nigari logs --run dev-app");
    let story = world.exits(0, "describe dev-application").await;
    assert_has(&story, "platform, stage dev");
    assert_has(&story, "failed: Failed to plan");
    let log = until_shown(&world, &format!("logs {}", flags_of_logs(&story)), "error: ").await;
    assert_has(&log, "typo");

    let mended = world.scratch.commit(&[(SERVICE, &service.replace("= 1", "= 2"))]).await;
    let waiting = until_shown(&world, "inbox", "to be promoted to prod").await;
    assert_has(&waiting, &format!("promote platform prod --to {}", &mended[10..20]));
    do_next(&world, &waiting).await;
    until_shown(&world, "get --pending -l env=prod", "prod-application").await;
    let update =
        world.exits(0, "show plan prod-application --action update --module service").await;
    assert_has(&update, "release = 1 -> 2");
    assert!(!update.contains("Changes to Outputs"), "{update}");

    assert_has(&review(&world, 3, "no\nno not on a Friday\n").await, "Rejected plan-");
    until_shown(&world, "inbox", "You have rejected").await;
    assert_has(&review(&world, 0, "withdraw\n").await, "Withdrew the rejection");
    until_shown(&world, "inbox", "Waits for you").await;
    assert_has(&review(&world, 0, "yes it is Monday\n").await, "release = 1 -> 2");
    assert_has(&world.exits(0, "describe prod-application").await, " (it is Monday)");
    until_set(&world, "Reconciled", &mended).await;
    assert_eq!(world.exits(0, "inbox").await, "Nothing waits for you.\n");
}

/// The flags of the `nigari logs` with which a description ends.
fn flags_of_logs(story: &str) -> &str {
    let next = story.rsplit_once("Next:\n  nigari logs ").unwrap().1;
    next.split_once(" -n ").unwrap().0
}

#[tokio::test]
async fn a_chain_names_its_root_and_its_plans_are_approved_in_order() {
    let module = |text: &str| format!("resource \"terraform_data\" \"it\" {{ input = {text:?} }}");
    let files = ["net/main.tf", "db/main.tf", "app/main.tf"].map(|path| (path, module("one")));
    let files = Vec::from_iter(files.iter().map(|(path, text)| (*path, text.as_str())));
    let world = world_with(&files, "").await;
    let hook = Listener::start(&world, [127, 0, 0, 1].into(), json!({})).await;
    let url = world.scratch.url();
    for (name, flags) in
        [("app", "--depends-on db"), ("db", "--depends-on nett --approval auto"), ("net", "")]
    {
        world.exits(0, &format!("create {name} --git {url} --git-interval 1s --path {name} --label env=prod {flags}")).await;
    }
    let [db, app] = ["db", "app"].map(|name| member(&world, name));
    until_shown(&world, "describe app", "/nett does not exist").await;
    assert_eq!(listed(&world, "--failed").await, ["db"]);
    let labels = format!("namespace=\"{}\",name=\"db\",need=\"dependency\"", world.name);
    world.until_metric(&format!("nigari_needs_person{{{labels}}} 1")).await;
    db.edit(json!({ "dependsOn": [{ "name": "net" }] })).await;
    until_shown(&world, "get app", "/net has a plan that awaits approval").await;
    assert_eq!(world.exits(0, "get").await.matches("nigari approve net").count(), 1);
    assert_has(&world.exits(1, "approve net ap").await, "/ap is not found");
    assert_has(&world.exits(2, "approve --selector=").await, "write labels");
    assert_has(&world.exits(0, "reconcile net").await, "nigari replan net");
    assert_has(&world.exits(0, "reconcile app").await, "nigari approve net");

    let plane = Plane::at(&world.kubeconfig).await;
    world.account("viewer", &[VIEW, "list terraformsets"]).await;
    let viewer = format!("system:serviceaccount:{}:viewer", world.name);
    let viewer = Person::new(&plane, &world, &world.scratch.path(""), &viewer, "viewers").await;
    assert_has(&viewer.types(0, "inbox").await, "Nothing waits for you.\n1 more for others");
    assert_has(&viewer.types(0, "describe net").await, "Events:\n  Not shown: ");

    world.exits(0, "approve app net --wait --yes --reason routine").await;
    assert_eq!(ready(&app.get().await.status.unwrap()).reason, "TerraformAppliedSucceed");
    let (waits, applied) = (hook.until("PlanWaits").await, hook.until("Applied").await);
    assert_has(waits["command"].as_str().unwrap(), "nigari approve net --plan plan-");
    assert_eq!(waits["reason"], "PlanAwaitsApproval");
    assert_eq!(applied["reasons"][applied["people"]["approvers"][0].as_str().unwrap()], "routine");
    assert_has(&world.until_event("PlanApproved").await, " (routine)");
    until_shown(&world, "logs net", " (routine).").await;
    assert!(!world.http(0, "/metrics").await.1.contains("nigari_needs_person{"));

    // The commit leaves `db` alone, so that stays ready at the earlier one.
    let two = module("two");
    let revision = world.scratch.commit(&[("net/main.tf", &two), ("app/main.tf", &two)]).await;
    assert_eq!(ready(&db.until("it waits", |it| it.blocked_by.is_some()).await).status, "True");
    let status =
        app.until("it is blocked", |it| ready(it).message.contains("/net has a plan")).await;
    assert_eq!(status.blocked_by.unwrap().name, "net");
    assert_has(&world.exits(0, "graph").await, "└─ app (blocked by net)");
    let said = world.exits(3, "approve -l env=prod --wait").await;
    assert_has(&said, "was made after this command began");
    let turns =
        Vec::from_iter(said.lines().filter_map(|it| it.strip_prefix("== ")?.rsplit('/').next()));
    assert_eq!(turns, ["net", "db", "app"]);
    assert_eq!(said.matches(r#""one" -> "two""#).count(), 2, "{said}");
    assert_ne!(app.get().await.status.unwrap().last_applied_revision.as_ref(), Some(&revision));
    world.exits(0, "approve app --wait").await;
    assert_eq!(app.get().await.status.unwrap().last_applied_revision, Some(revision));
    let mut events = world.list::<Event>("").await;
    events.retain(|it| it.reason.as_deref() == Some("PlanAwaitsApproval"));
    assert_eq!(events.len(), 4);
}

#[tokio::test]
async fn an_apply_that_keeps_failing_and_a_stalled_deletion_each_name_their_command() {
    let module = r#"resource "terraform_data" "it" {
      provisioner "local-exec" { command = "while [ -e $SCRATCH/hold ]; do sleep 0.05; done; touch $SCRATCH/hold; false" }
    }"#;
    let world = World::with(module, "").await;
    let spec = json!({ "retryInterval": "1s", "destroyResourcesOnDeletion": true });
    let app = world.automatic("app", spec).await;
    let is_retrying = |it: &nigari_api::terraform::TerraformStatus| {
        it.reconciliation_failures.is_some() && ready(it).message.starts_with("Applying")
    };
    app.until("it is applied again", is_retrying).await;
    let table = world.exits(0, "get --failed").await;
    assert_has(&table, "Retrying");
    assert_has(&do_next(&world, &table).await, "local-exec provisioner error");

    world.exits(0, "suspend app").await;
    world.scratch.remove("hold");
    app.until("the apply has ended", |it| it.active_run.is_none()).await;
    assert_eq!(listed(&world, "--failed").await, [""; 0]);
    world.exits(0, "delete app").await;
    until_shown(&world, "get --failed", "nigari resume app").await;
    assert_has(&world.exits(0, "delete app --orphan").await, "resources stay");
    app.until_gone().await;
}

#[tokio::test]
async fn each_flag_of_create_sets_its_field() {
    let world = World::without_manager(shared_kubeconfig().await).await;
    let create = "create app --git https://git.example.com/a.git --export";
    let flags = "--tag v1 --git-secret key --var a=b=c --var-file p.tfvars --vars-from Secret/db \
                 --depends-on db,core/net --outputs-secret out --backend-config-from ConfigMap/s3 \
                 --workspace eu --approval auto --service-account ops --destroy-on-deletion --label env=prod";
    let object: Value =
        serde_saphyr::from_str(&world.exits(0, &format!("{create} {flags}")).await).unwrap();
    assert_eq!(object["metadata"]["labels"], json!({ "env": "prod" }));
    let expected = json!({
        "git": { "url": "https://git.example.com/a.git", "ref": { "tag": "v1" }, "secretRef": { "name": "key" } },
        "interval": "1h", "approvePlan": "auto", "workspace": "eu", "serviceAccountName": "ops",
        "vars": [{ "name": "a", "value": "b=c" }], "tfVarsFiles": ["p.tfvars"],
        "varsFrom": [{ "kind": "Secret", "name": "db" }],
        "dependsOn": [{ "name": "db" }, { "name": "net", "namespace": "core" }],
        "writeOutputsToSecret": { "name": "out" }, "destroyResourcesOnDeletion": true,
        "backendConfig": { "disable": true }, "backendConfigsFrom": [{ "kind": "ConfigMap", "name": "s3" }],
    });
    assert_eq!(object["spec"], expected);
    for (code, flags, complaint) in [
        (2, "--branch a --tag b", "cannot be used with"),
        (2, "--vars-from db", "write Secret/NAME"),
        (2, "--var size", "write NAME=VALUE"),
        (1, "--backend cluster --backend-config-from Secret/s", "leave out --backend cluster"),
    ] {
        assert_has(&world.exits(code, &format!("{create} {flags}")).await, complaint);
    }
}
