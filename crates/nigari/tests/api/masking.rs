//! A plan hides its secrets, for as long as the state holds them, and nothing else.

use serde_json::json;

use crate::{
    support::{assert_has, space::Stack},
    world::World,
};

/// The pending plan in both forms that a viewer can read: its text, and its changes as JSON.
async fn viewed(world: &World, stack: &Stack) -> [String; 2] {
    let view =
        nigari_store::views::plan_view(&world.client, &stack.get().await).await.unwrap().unwrap();
    [view.text.clone(), json!(view.entries).to_string()]
}

#[tokio::test]
async fn a_rotated_secret_stays_masked_until_the_state_has_let_it_go() {
    let module = r#"
        variable "pin" {}
        locals { settings = { url = "db://${var.pin}@host", loud = upper(var.pin), size = "large" } }
        resource "terraform_data" "db" { input = local.settings }
        resource "terraform_data" "script" { input = "first\n${var.pin}\nlast\n" }
        output "url" { value = local.settings.url }"#;
    let world = World::with(module, "").await;
    world.put_secret("vars", json!({ "pin": "hush-old" })).await;
    let app = world.app(json!({ "varsFrom": [{ "kind": "Secret", "name": "vars" }] })).await;
    let first = app.until_pending(None).await;
    for form in viewed(&world, &app).await {
        assert!(!form.to_lowercase().contains("hush") && form.contains("large"), "{form}");
    }
    app.approve(&first).await;
    app.until_ready().await;

    world.put_secret("vars", json!({ "pin": "hush-new" })).await;
    let mut plan = app.until_pending(None).await;
    let mut forms = Vec::from(viewed(&world, &app).await);
    // Now neither the Secret nor the module says where the old value went.
    world.scratch.commit(&[("main.tf", "variable \"pin\" {}")]).await;
    plan = app.until_pending(Some(&plan)).await;
    forms.extend(viewed(&world, &app).await);
    forms.push(world.exits(0, "show plan app").await);
    for form in forms {
        assert!(
            !form.to_lowercase().contains("hush") && form.contains("terraform_data.db"),
            "{plan}: {form}"
        );
    }
}

#[tokio::test]
async fn what_is_known_to_be_no_secret_is_shown() {
    let base = r#"
        variable "token" {}
        output "name" { value = "billing" }
        output "derived" { value = "x-${var.token}" }"#;
    let app = r#"
        variable "name" {}
        variable "derived" {}
        variable "values" {}
        variable "user" {
          sensitive = true
          default   = "postgres"
        }
        resource "terraform_data" "postgres" {
          input = {
            engine = "postgres-15"
            host   = "db.${var.name}.internal"
            public = true
            login  = var.user
            token  = var.derived
            url    = "postgres://app:${var.values.pin}@db"
          }
        }"#;
    let world = World::with(app, "").await;
    world.scratch.commit(&[("base/main.tf", base)]).await;
    world.put_secret("token", json!({ "token": "hush-token" })).await;
    let from = |name| json!([{ "kind": "Secret", "name": name }]);
    world
        .automatic("base", json!({ "path": "base", "varsFrom": from("token") }))
        .await
        .until_ready()
        .await;
    world
        .put_secret("backend", json!({ "in_cluster_config": "false", "load_config_file": "true" }))
        .await;
    world.put_secret("db", json!({ "pin": "postgres" })).await;
    let stack = world
        .app(json!({
            "varsFrom": from("base"),
            "backendConfigsFrom": from("backend"),
            "readInputsFromSecrets": [{ "name": "db", "as": "db" }],
            "values": { "pin": "${{ .db.pin }}" },
        }))
        .await;
    let first = stack.until_pending(None).await;
    for form in viewed(&world, &stack).await {
        ["db.billing.internal", "true", "terraform_data.postgres"]
            .iter()
            .for_each(|it| assert_has(&form, it));
        assert!(!form.contains("hush") && !form.contains("app:postgres"), "{form}");
    }
    stack.approve(&first).await;
    stack.until_ready().await;

    world.scratch.commit(&[("main.tf", &app.replace("postgres-15", "postgres-16"))]).await;
    stack.until_pending(None).await;
    for form in viewed(&world, &stack).await {
        ["postgres-15", "postgres-16", "terraform_data.postgres"]
            .iter()
            .for_each(|it| assert_has(&form, it));
        assert!(
            !form.contains("hush") && !form.replace('\\', "").contains("= \"postgres\""),
            "{form}"
        );
    }
    assert_has(&world.exits(0, "logs app").await, "terraform_data.postgres: Plan to update");
}

#[tokio::test]
async fn a_secret_stays_masked_through_values_and_through_a_template() {
    let direct = r#"
        variable "values" {}
        resource "terraform_data" "direct" {
          input = { a = upper(var.values.db.pin), b = var.values.db.part, c = "${var.values.db.size}-disk" }
        }"#;
    let template = r#"resource "terraform_data" "rendered" { input = "{{ .values.db.pin }}" }"#;
    let world = World::with(direct, "").await;
    world.scratch.commit(&[("templated/main.tf.tpl", template)]).await;
    world.put_secret("db", json!({ "pin": "hush-pin" })).await;
    for (path, shown) in [(".", "large-disk"), ("templated", "terraform_data.rendered")] {
        let db =
            json!({ "pin": "${{ .db.pin }}", "part": "${{ slice .db.pin 0 6 }}", "size": "large" });
        let inputs = json!([{ "name": "db", "as": "db" }]);
        let spec = json!({ "path": path, "readInputsFromSecrets": inputs, "values": { "db": db } });
        let stack = world.named(&path.replace('.', "direct"), spec).await;
        stack.until_pending(None).await;
        for form in viewed(&world, &stack).await {
            assert!(!form.to_lowercase().contains("hush") && form.contains(shown), "{form}");
        }
    }
}

#[tokio::test]
async fn a_secret_that_is_marked_too_stays_masked_behind_a_data_source() {
    let module = r#"
        variable "pin" { sensitive = true }
        data "external" "packed" {
          program = ["sh", "-c", "printf '{\"text\":\"%s\"}' $(echo $0 | tr a-z b-za)", var.pin]
        }
        resource "terraform_data" "it" { input = data.external.packed.result.text }"#;
    let world = World::with(module, "").await;
    world.put_secret("db", json!({ "pin": "hushpin" })).await;
    let stack = world.app(json!({ "varsFrom": [{ "kind": "Secret", "name": "db" }] })).await;
    stack.until_pending(None).await;
    for form in viewed(&world, &stack).await {
        assert!(form.contains("terraform_data.it") && !form.contains("ivtiqjo"), "{form}");
    }
}
