//! The state that the runner serves: its format, its size, its lock, and where it survives.

pub mod archive;
pub mod bucket;
mod commands;
mod copies;
pub mod faults;
mod serving;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::Api;
use nigari_base::digest::random_hex;
use serde_json::{Value, json};

use crate::{
    support::{attempt, eventually, tools},
    world::{LEDGER, World},
};

pub const STATE: &str = "tfstate-default-app";

/// Adds about `mebibytes` to the compressed state, while the variable `text` is not `small`.
pub async fn commit_ballast(world: &World, mebibytes: usize) -> String {
    let noise = random_hex(mebibytes << 20).unwrap();
    let resource = r#"resource "terraform_data" "ballast" {
      count            = var.text == "small" ? 0 : 1
      triggers_replace = file("noise")
    }"#;
    world.scratch.commit(&[("ballast.tf", resource), ("noise", &noise)]).await;
    noise
}

async fn slices(world: &World) -> Vec<Secret> {
    world.list("nigari.dev/state-slice").await
}

async fn versions(world: &World, options: &str) -> Vec<Value> {
    let mut list = world.cli(&format!("state versions app -o json {options}"));
    serde_json::from_str(&attempt(&mut list, "").await.unwrap()).unwrap()
}

/// The engine by itself, on the ledger's module and the state of `app`.
async fn bare(world: &World, line: &str) -> tokio::process::Command {
    let settings =
        json!({ "namespace": world.name, "secret_suffix": "app", "config_path": world.kubeconfig });
    let backend = json!({ "terraform": { "backend": { "kubernetes": settings } } });
    world.scratch.write("bare/backend.tf.json", &backend.to_string());
    world.scratch.write("bare/main.tf", LEDGER);
    let mut tofu = world.scratch.command(tools().await.path("tofu").unwrap());
    tofu.current_dir(world.scratch.path("bare"))
        .args(line.split(' '))
        .env("TF_CLI_ARGS", "-no-color");
    tofu
}

/// Deletes the world's namespace with all that is in it, and makes an empty one of that name.
pub async fn lose_namespace(world: &World) {
    let all = Api::<Namespace>::all(world.client.clone());
    all.delete(&world.name, &Default::default()).await.unwrap();
    let is_gone = async || all.get_opt(&world.name).await.unwrap().is_none().then_some(());
    eventually("the namespace has gone", is_gone).await;
    let again = serde_json::from_value(json!({ "metadata": { "name": world.name } })).unwrap();
    all.create(&Default::default(), &again).await.unwrap();
}

/// The command that a message gives, without the program and the namespace.
pub fn advice(message: &str) -> &str {
    message.split('`').nth(1).unwrap().trim_start_matches("nigari").split(" -n ").next().unwrap()
}
