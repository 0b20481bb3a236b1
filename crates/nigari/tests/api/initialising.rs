//! Lock files, `cloud` blocks and templates, as teams have them.

mod cloud;

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use self::cloud::{Cloud, HOST};
use crate::{
    downloads::world_behind,
    support::{assert_has, eventually, origin::Origin, space::ready},
    world::World,
};

/// Waits until the output `result` is this text, in the Secret of this name.
async fn until_text(world: &World, name: &str, wanted: &str) {
    let is_there = async || (world.secret(name).await?.get("result")? == wanted).then_some(());
    eventually(wanted, is_there).await;
}

/// Its result is the address and the version of each provider that `init` has installed.
fn module_with(source: &str) -> String {
    format!(
        "terraform {{\n required_providers {{\n random = {{ source = {source:?} }}\n }}\n}}\n\
         output \"result\" {{\n value = join(\" \", distinct([for file in \
         fileset(\".terraform/providers\", \"*/*/*/*/*/terraform-provider-*\") : dirname(dirname(file))]))\n}}\n"
    )
}

#[tokio::test]
async fn a_lock_file_of_the_other_engine_is_kept_to_or_named_as_the_cause() {
    let origin = Origin::start(Ipv4Addr::LOCALHOST.into()).await;
    let sum = origin.publish_releases("team/random", &["3.2.0", "3.3.0"]).await;
    origin.publish_releases("hashicorp/random", &["3.2.0", "3.3.0"]).await;
    origin.publish_engine("terraform", "1.15.5").await;
    let (world, _closed) = world_behind(&origin, "").await;
    let start = async |name: &str, source: &str, [locked, sum]: [&str; 2], mut spec: Value| {
        let lock =
            format!("provider {locked:?} {{\n version = \"3.2.0\"\n hashes = [\"zh:{sum}\"]\n}}");
        let files = [format!("{name}/main.tf"), format!("{name}/.terraform.lock.hcl")];
        world.scratch.commit(&[(&files[0], &module_with(source)), (&files[1], &lock)]).await;
        spec["path"] = name.into();
        spec["writeOutputsToSecret"] = json!({ "name": name });
        world.named(name, spec).await
    };
    let (terraforms, tofus) =
        ("registry.terraform.io/team/random", "registry.opentofu.org/team/random");
    let explicit = "registry.terraform.io/hashicorp/random";
    let terraform = json!({ "engine": { "name": "terraform", "version": "1.15.5" } });
    for (name, source, locked, spec, installed) in [
        ("tofu", "team/random", terraforms, json!({}), tofus),
        ("terraform", "team/random", tofus, terraform, terraforms),
        ("explicit", explicit, explicit, json!({}), explicit),
    ] {
        let app = start(name, source, [locked, &sum], spec).await;
        app.approve(&app.until_pending(None).await).await;
        until_text(&world, name, &format!("{installed}/3.2.0")).await;
        app.edit(json!({ "suspend": true })).await;
    }

    let app = start("differs", "team/random", [terraforms, &"1".repeat(64)], json!({})).await;
    let status = app.until_reason("TFExecInitFailed").await;
    assert_has(&ready(&status).message, "Terraform wrote the lock of team/random");
}

#[tokio::test]
async fn workspaces_that_are_chosen_by_tags_or_a_prefix_run() {
    let cloud =
        Cloud::start(&[("dev", "app"), ("prod", "app"), ("net-a", ""), ("net-b", "")]).await;
    let module = "output \"result\" { value = terraform.workspace }\n";
    let block = |head: &str, workspaces: &str| {
        format!(
            "{head} {{\n hostname = \"{HOST}\"\n organization = \"o\"\n workspaces {{ {workspaces} }}\n}}"
        )
    };
    let world = World::with(module, "").await;
    let own = format!("{module}terraform {{\n{}\n}}", block("cloud", "tags = [\"app\"]"));
    world.scratch.commit(&[("own/main.tf", &own)]).await;
    world.put_secret("cli", json!({ "cloud.tfrc": cloud.cli_config() })).await;
    let start = async |name: &str, workspace: &str, mut spec: Value| {
        spec["cliConfigSecretRef"] = json!({ "name": "cli" });
        spec["workspace"] = workspace.into();
        spec["writeOutputsToSecret"] = json!({ "name": name });
        world.named(name, spec).await
    };
    let tagged = json!({ "cloud": { "hostname": HOST, "organization": "o", "workspaces": { "tags": ["app"] } } });
    let remote = block("backend \"remote\"", "prefix = \"net-\"");
    let prefixed = json!({ "backendConfig": { "customConfiguration": remote } });
    let in_module = json!({ "path": "own", "backendConfig": { "disable": true } });
    for (workspace, spec) in
        [("prod", &tagged), ("dev", &in_module), ("b", &prefixed), ("new", &prefixed)]
    {
        let app = start(workspace, workspace, spec.clone()).await;
        app.approve(&app.until_pending(None).await).await;
        until_text(&world, workspace, workspace).await;
    }
    for (name, workspace, remedy) in [
        ("unnamed", "default", "in spec.workspace"),
        ("absent", "absent", "create it with those tags"),
    ] {
        let app = start(name, workspace, tagged.clone()).await;
        assert_has(&ready(&app.until_reason("SelectWorkspaceFailed").await).message, remedy);
    }
    let expected = json!({ "dev": "dev", "prod": "prod", "net-b": "b", "net-new": "new" });
    assert_eq!(cloud.results(), expected);
}

#[tokio::test]
async fn a_provider_that_only_the_state_of_a_workspace_needs_is_installed() {
    let module = "resource \"random_pet\" \"it\" {}\noutput \"result\" { value = \"with\" }";
    let world = World::with(module, "").await;
    world.automatic("app", json!({ "workspace": "prod" })).await;
    until_text(&world, "app", "with").await;
    world.scratch.commit(&[("main.tf", "output \"result\" { value = \"without\" }")]).await;
    until_text(&world, "app", "without").await;
}
