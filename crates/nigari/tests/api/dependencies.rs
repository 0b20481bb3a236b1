//! `dependsOn`. Intervals and retries are an hour long, so only events can move these tests.

use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    support::{
        assert_has, eventually,
        space::{Stack, ready},
    },
    world::{LEDGER, World, text},
};

fn after(name: &str, own: &str) -> Value {
    let dependencies = Vec::from_iter(name.split_whitespace().map(|name| json!({ "name": name })));
    json!({ "dependsOn": dependencies, "vars": text(own), "retryInterval": "1h", "destroyResourcesOnDeletion": true })
}

async fn until_finalizers(stack: &Stack, count: usize) {
    eventually("the finalizers fit", async || {
        (stack.get().await.finalizers().len() == count).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_dependant_waits_follows_each_commit_and_is_destroyed_first() {
    let world = World::start().await;
    let b = world.automatic("b", after("a", "b")).await;
    assert_has(&ready(&b.until_reason("DependencyNotReady").await).message, "does not exist");
    let a = world.named("a", after("", "a")).await;
    let plan = a.until_pending(None).await;
    b.until("it knows", |it| ready(it).message.contains("/a is not ready, because it has a plan"))
        .await;
    a.approve(&plan).await;
    b.until_ready().await;
    assert!(a.get().await.finalizers().contains(&"tf.dependency.of.b".to_owned()));
    assert_eq!(world.exits(0, "graph").await, "a (Ready)\n└─ b (Ready)\n");
    assert_has(&world.exits(0, "graph -o dot").await, "\"a\" -> \"b\"");

    a.approve("auto").await;
    let revision = world
        .scratch
        .commit(&[("main.tf", &LEDGER.replace("replace = var.text", "replace = 2"))])
        .await;
    b.until_ready_at(&revision).await;
    a.delete().await;
    assert_has(&ready(&a.until_reason("DeletionBlockedByDependantsReason").await).message, "/b");
    b.delete().await;
    a.until_gone().await;
    let order = [
        "apply a",
        "apply b",
        "destroy a",
        "apply a",
        "destroy b",
        "apply b",
        "destroy b",
        "destroy a",
    ];
    assert_eq!(world.scratch.ledger(), order);
}

#[tokio::test]
async fn outputs_keep_their_types_and_a_change_wakes_the_dependant() {
    let world = World::with("", "").await;
    let upstream = "variable \"text\" {}\noutput \"list\" { value = [var.text, 2] }\noutput \"json\" { value = \"[1]\" }";
    let downstream = "variable \"list\" {}\nvariable \"json\" {}\noutput \"result\" { value = [var.list, var.json] }";
    world.scratch.commit(&[("a/main.tf", upstream), ("b/main.tf", downstream)]).await;
    let spec = json!({ "path": "b", "dependsOn": [{ "name": "a" }], "varsFrom": [{ "kind": "Secret", "name": "a" }], "retryInterval": "1h" });
    world.automatic("b", spec).await.until_reason("DependencyNotReady").await;
    let a = world.automatic("a", json!({ "path": "a", "vars": text("one") })).await;
    world.until_result("b", json!([["one", 2], "[1]"])).await;
    a.edit(json!({ "vars": text("two") })).await;
    world.until_result("b", json!([["two", 2], "[1]"])).await;
}

#[tokio::test]
async fn a_cycle_is_named_and_no_finalizer_outlives_its_reason() {
    let world = World::start().await;
    let long = "c".repeat(100);
    let a = world.automatic("a", after("", "a")).await;
    let b = world.automatic("b", after("a", "b")).await;
    let c = world.automatic(&long, after("b", "c")).await;
    c.until_ready().await;
    a.edit(after(&long, "a")).await;
    let message = ready(&a.until_reason("DependencyCycle").await)
        .message
        .replace(&format!("{}/", world.name), "");
    assert_has(&message, &format!("a -> {long} -> b -> a"));
    assert_eq!(c.get().await.finalizers().len(), 1);

    c.edit(after("", "c")).await;
    until_finalizers(&b, 1).await;
    until_finalizers(&c, 2).await;
    world.merge::<nigari_api::Terraform>("b", json!({ "metadata": { "finalizers": ["finalizers.tf.contrib.fluxcd.io", "tf.dependency.of.gone"] } })).await;
    for stack in [&c, &a, &b] {
        stack.delete().await;
    }
    c.until_gone().await;
    assert_eq!(world.scratch.ledger()[3..], ["destroy b", "destroy a", "destroy c"]);
}
