//! Stored logs, one-off runs, cancelling, and break-glass sessions.

use k8s_openapi::api::core::v1::Secret;
use nigari_api::{
    Terraform,
    names::{
        BREAK_GLASS, BREAK_GLASS_BY, BREAK_GLASS_HEARTBEAT, BREAK_GLASS_REFUSED, BREAKING_GLASS,
    },
    run::Trigger,
};
use serde_json::{Value, json};

use crate::{
    support::{assert_has, space::ready},
    world::{LEDGER, World, text},
};

#[tokio::test]
async fn logs_are_kept_redacted_and_retries_never_push_an_apply_out() {
    let loud = "resource \"terraform_data\" \"loud\" {\n provisioner \"local-exec\" { command = \"echo got ${var.text}; exit 1\" }\n}";
    let mut world = World::with(&format!("{LEDGER}{loud}"), "LOG_HUMAN_READABLE_PLAN=1").await;
    world.put_secret("vars", json!({ "text": "hunter2" })).await;
    let app = world
        .automatic(
            "app",
            json!({ "varsFrom": [{ "kind": "Secret", "name": "vars" }], "retryInterval": "1h" }),
        )
        .await;
    app.until_reason("TFExecApplyFailed").await;
    let apply = app.runs().await[0].metadata.name.clone().unwrap();
    let log = world.exits(0, "logs app").await;
    assert!(
        log.contains("got (sensitive)")
            && log.contains("will be created")
            && !log.contains("hunter2"),
        "{log}"
    );

    let revision = world.scratch.commit(&[("main.tf", "broken {")]).await;
    app.until("it fails anew", |it| it.last_attempted_revision.as_ref() == Some(&revision)).await;
    for _ in 0..5 {
        app.reconcile().await;
    }
    crate::support::eventually("the oldest failure goes", async || {
        (app.runs().await.len() == 6).then_some(())
    })
    .await;
    assert_eq!(world.exits(0, &format!("logs --run {apply}")).await, log);
    assert_eq!(world.exits(0, "logs app --tail 2").await.lines().count(), 2);
    assert_has(&world.exits(0, "runs app").await, &apply);

    world.kill_manager().await;
    world.start_manager("--log-budget=0").await;
    world.until_none::<Secret>("nigari.dev/log").await;
    assert_has(&world.exits(1, "logs app").await, "no longer kept");
}

#[tokio::test]
async fn a_resource_is_replaced_or_imported_once_through_approval_and_on_record() {
    let world = World::start().await;
    let app = world.automatic("app", json!({ "enableInventory": true })).await;
    app.until_ready().await;
    app.approve("").await;
    assert_has(&world.exits(1, "replace app a.b}").await, "no resource's address");
    assert_has(
        &world.exits(0, "replace app terraform_data.entry").await,
        "will be replaced, as requested",
    );
    assert_has(&world.exits(1, "import app a.b c").await, "has such a request already");
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    world.exits(0, "approve app --wait").await;
    world.exits(0, "reconcile app --wait").await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one", "apply one"]);
    let runs: Value = serde_json::from_str(&world.exits(0, "runs app -o json").await).unwrap();
    let applied = runs["items"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|it| it["status"]["result"] == "Applied")
        .unwrap();
    assert_eq!(applied["spec"]["oneOff"]["replace"], json!(["terraform_data.entry"]));
    assert!(applied["spec"]["requestedBy"].is_string());

    world.scratch.commit(&[("more.tf", "resource \"terraform_data\" \"found\" {}")]).await;
    app.until_pending(None).await;
    assert_has(&world.exits(1, "import app terraform_data.absent x").await, "The request stands");
    world.exits(0, "cancel app").await;
    assert_has(
        &world.exits(0, "import app terraform_data.found a\"${b}").await,
        "1 to import, 0 to add",
    );
    world.exits(0, "approve app --wait").await;
    assert!(app.until_ready().await.inventory.unwrap().entries.iter().any(|it| it.id == "a\"${b}"));
}

#[tokio::test]
async fn a_cancelled_apply_stays_stopped_until_someone_asks() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.exits(0, "cancel app").await;
    let user = nigari_kube_ext::cluster::user_name(&world.client).await.unwrap();
    let message = app.until_stalled("Cancelled").await;
    assert!(message.starts_with(&format!("Cancelled by {user}, so plan-")), "{message}");
    assert_eq!(app.results().await, ["Cancelled"]);
    let advice = world.exits(3, "recover app").await;
    assert_has(&advice, "terraform_data.entry (tainted in the state");
    assert!(!(advice + &message).contains("missing from the state"));
    assert_has(
        &world.exits(0, "inbox").await,
        "1 resource may be unfinished\n    nigari recover app",
    );
    assert_has(&world.exits(1, "cancel app").await, "no run in progress");
    world.scratch.remove("hold");
    // What it was creating is in doubt.
    world.exits(3, "reconcile app --wait").await;
    world.exits(0, "approve app --wait").await;
}

#[tokio::test]
async fn a_session_needs_leave_ends_without_heartbeats_and_is_recorded() {
    let mut world = World::start().await;
    let app =
        world.app(json!({ "breakTheGlass": true, "approvePlan": "auto", "vars": text("a") })).await;
    app.until("it is refused", |it| ready(it).message == BREAK_GLASS_REFUSED).await;

    world.kill_manager().await;
    world.start_manager("--allow-break-the-glass --break-glass-ttl=3s").await;
    app.until("it is open", |it| ready(it).message == BREAKING_GLASS).await;
    let directory = format!("data/work/{}/app", world.name);
    assert!(world.scratch.path(&format!("{directory}/.terraform")).exists());
    world.scratch.remove(&format!("{directory}/.break-glass"));
    app.until("it is over", |it| ready(it).message.contains("Remove spec.breakTheGlass")).await;
    assert_eq!(world.scratch.ledger(), [""; 0]);
    app.edit(json!({ "breakTheGlass": null })).await;
    let before = app.until_ready().await.last_run;

    let me = nigari_kube_ext::cluster::user_name(&world.client).await.unwrap();
    let annotations = json!({ BREAK_GLASS: "now", BREAK_GLASS_BY: me, BREAK_GLASS_HEARTBEAT: "1" });
    world.merge::<Terraform>("app", json!({ "metadata": { "annotations": annotations } })).await;
    let status = app
        .until("it lapses", |it| {
            it.last_session.as_ref().unwrap().spec.session.as_deref() == Some("now")
        })
        .await;
    assert_eq!((&status.last_run, ready(&status).status.as_str()), (&before, "True"));
    let record = app.runs().await.pop().unwrap().spec;
    assert_eq!((record.trigger, record.requested_by.as_deref()), (Trigger::BreakGlass, Some(&*me)));
}
