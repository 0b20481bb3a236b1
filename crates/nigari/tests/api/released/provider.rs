//! The kind provider's state.
//!
//! The fixture has a state of the two resources that need no Docker, and the schemas of all.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{earlier_binary, fixture};
use crate::{
    support::{NIGARI, assert_has, at_home, attempt, command, tools},
    world::Scratch,
};

const FIXTURE: &str = "v1-provider.json";
/// Stands in the fixture for the data directory's root.
const ROOT: &str = "/specimen-root";
const MODULE: &str = r#"
terraform {
  required_providers {
    kind = { source = "nigari.local/nigari/kind", version = "1.0.0" }
  }
}

resource "kind_certificates" "it" { domain = "specimen.test" }

resource "kind_data_directory" "it" {
  root         = "/specimen-root"
  owner        = "specimen"
  helper_image = "unused"
  preserve     = true
}
"#;

/// [`MODULE`], initialised with one binary as its provider.
struct Module {
    scratch: Scratch,
    root: String,
}

impl Module {
    async fn new(program: &Path) -> Self {
        let scratch = Scratch::new().await;
        let root = scratch.path("root").display().to_string();
        scratch.write("main.tf", &MODULE.replace(ROOT, &root));
        let module = Self { scratch, root };
        module.run(program, "cluster init --provider-only --dir .").await;
        module.tofu("init -plugin-dir=terraform.d/plugins").await;
        module
    }

    async fn run(&self, program: &Path, line: &str) -> String {
        let mut program = command(program);
        at_home(&mut program, &self.scratch.path("")).args(line.split(' '));
        attempt(&mut program, "").await.unwrap()
    }

    async fn tofu(&self, line: &str) -> String {
        self.run(&tools().await.path("tofu").unwrap(), line).await
    }

    async fn schemas(&self) -> Value {
        let all: Value = serde_json::from_str(&self.tofu("providers schema -json").await).unwrap();
        all["provider_schemas"]["nigari.local/nigari/kind"]["resource_schemas"].clone()
    }

    fn state(&self) -> Value {
        let state = self.scratch.read("terraform.tfstate");
        serde_json::from_str(&state.replace(&self.root, ROOT)).unwrap()
    }
}

#[tokio::test]
async fn the_providers_state_is_kept_and_every_resource_still_has_its_attributes() {
    let specimen: Value = serde_json::from_slice(&fs::read(fixture(FIXTURE)).unwrap()).unwrap();
    let (module, earlier) = (Module::new(NIGARI.as_ref()).await, &specimen["state"]);
    module.scratch.write("terraform.tfstate", &earlier.to_string().replace(ROOT, &module.root));
    module.scratch.write("root/shared/data", "");

    // The wildcard certificate is renewed in place once it is old, so it may change.
    let applied = module.tofu("apply -auto-approve -no-color").await;
    assert_has(&applied, "Resources: 0 added,");
    assert_has(&applied, " 0 destroyed.");
    let state = module.state();
    for (resource, attribute) in [(0, "/ca_cert_pem"), (0, "/ca_key_pem"), (1, "")] {
        let pointer = format!("/resources/{resource}/instances/0/attributes{attribute}");
        assert_eq!(state.pointer(&pointer).unwrap(), earlier.pointer(&pointer).unwrap());
    }

    // The provider drops from a state whatever its schema lacks.
    let schemas = module.schemas().await;
    let mut with_earlier = schemas.clone();
    json_patch::merge(&mut with_earlier, &specimen["schemas"]);
    assert_eq!(with_earlier, schemas);
}

#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask specimens PATH"]
async fn the_earlier_binarys_provider_writes_a_state() {
    let module = Module::new(&earlier_binary()).await;
    assert_has(&module.tofu("apply -auto-approve -no-color").await, "Resources: 2 added,");
    let specimen = json!({ "state": module.state(), "schemas": module.schemas().await });
    fs::write(fixture(FIXTURE), format!("{specimen}\n")).unwrap();
}
