//! Variables and override files count as they do for the bare engine.

use std::{fs, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use nigari_base::spool::Spool;
use nigari_pki::{Authority, RunnerNames};
use nigari_protocol::{
    Job, SavedPlan, StateIdentity,
    client::{Client, Files},
    event::Kind,
};
use nigari_source::archive;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    protocol::spawn_runner,
    support::{LIMIT, assert_has, attempt, flux::Artifact, tools, write_files},
    world::{Scratch, World, shared_kubeconfig},
};

const MODULE: &str = r#"
variable "size" {}
variable "zone" {}
variable "tier" { default = "plain" }
variable "pass" { ephemeral = true }

resource "terraform_data" "it" {
  input = [for name in fileset(path.module, "**") : name if !startswith(name, ".terraform") && !startswith(name, ".git/")]
  provisioner "local-exec" {
    command = "echo ${var.size} ${var.zone} ${var.tier} ${var.pass} >>$SCRATCH/ledger"
  }
}
output "result" { value = terraform_data.it.output }
"#;
const OVERRIDE: &str = "variable \"tier\" { default = \"overridden\" }";
/// A run that used it would be refused.
const OWN_BACKEND: &str = "terraform {\n  backend \"local\" {}\n}\n";

#[tokio::test]
async fn the_spec_wins_and_the_modules_own_files_count_with_either_engine() {
    let files = [
        ("backend_override.tf", OVERRIDE),
        ("env.tfvars", "zone = \"listed\""),
        ("main.tf", MODULE),
        ("prod.auto.tfvars", "size = \"file\"\npass = \"file\""),
        ("z_override.tf", OWN_BACKEND),
        ("é.auto.tfvars", "zone = \"file\""),
    ];
    let mut listed = Vec::from_iter(files.map(|(name, _)| name));
    listed.insert(5, "z_override.tf_nigari_override.tf");
    for engine in ["tofu", "terraform"] {
        let mut world = World::without_manager(shared_kubeconfig().await).await;
        world.scratch.commit(&files).await;
        let engine = tools().await.path(engine).unwrap();
        world.start_manager(&format!("--engine {}", engine.display())).await;
        let vars = ["size", "zone", "pass"].map(|name| json!({ "name": name, "value": "spec" }));
        let backend = json!({ "secretSuffix": "app", "inClusterConfig": true });
        let spec = json!({
            "vars": vars, "tfVarsFiles": ["env.tfvars"], "backendConfig": backend,
            "writeOutputsToSecret": { "name": "out" },
        });
        let app = world.app(spec).await;
        app.approve(&app.until_pending(None).await).await;
        app.until_ready().await;
        assert_eq!(world.scratch.ledger(), ["spec listed overridden spec"]);
        let result = &world.secret("out").await.unwrap()["result"];
        assert_eq!(serde_json::from_str::<Value>(result).unwrap(), json!(listed));
    }
}

#[tokio::test]
async fn a_sensitive_value_in_a_listed_file_is_masked() {
    let module = "variable \"key\" { sensitive = true }\n\
                  output \"x\" { value = file(nonsensitive(var.key)) }";
    let world = World::with(module, "").await;
    world.scratch.commit(&[("env.tfvars", "key = \"hunter2-hunter2\"")]).await;
    let app = world.app(json!({ "tfVarsFiles": ["env.tfvars"] })).await;
    let status = json!(app.until_reason("TFExecPlanFailed").await).to_string();
    assert_has(&status, "no file exists at");
    assert!(!status.contains("hunter2"), "{status}");
}

/// Starts `job` and returns the upgrade notes at its gate, which it then opens.
async fn carry_out(client: &Client, job: Job, files: Files<'_>) -> Vec<String> {
    let (id, mut upgrade_notes) = (job.run_id.clone(), Vec::new());
    client.start(job, files).await.unwrap();
    let mut events = client.watch(&id, 0).await.unwrap();
    loop {
        match timeout(LIMIT, events.message()).await.unwrap().unwrap().unwrap().kind {
            Some(Kind::Gate(gate)) => {
                upgrade_notes = gate.upgrade_notes;
                client.proceed(&id, &client.describe().await.unwrap().instance).await.unwrap();
            }
            Some(Kind::Finished(finished)) => {
                assert_eq!(finished.failure, None);
                client.acknowledge(&id, true).await.unwrap();
                return upgrade_notes;
            }
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_plan_of_the_first_layout_applies_as_approved_and_the_next_names_what_is_new() {
    let (scratch, now, day) = (Scratch::new().await, Timestamp::now(), Duration::from_hours(24));
    let module = MODULE.replace("!startswith(name, \".git/\")", "!startswith(name, \".nigari\")");
    let source = [
        ("main.tf", &*module),
        ("prod.auto.tfvars", "size = \"file\""),
        ("backend_override.tf", OVERRIDE),
    ];
    fs::write(scratch.path("source"), Artifact::of(&source).bytes).unwrap();
    let variables = r#"{"pass":"spec","size":"spec","zone":"spec"}"#;
    let backend = OWN_BACKEND.replace("{}", &format!("{{ path = {:?} }}", scratch.path("state")));

    let work = scratch.path("work");
    write_files(&work, &source);
    let added = [("backend_override.tf", &*backend), ("generated.auto.tfvars.json", variables)];
    write_files(&work, &added);
    scratch.write("work/.nigari-run/plan.txt", "");
    let tofu = tools().await.path("tofu").unwrap();
    for line in ["init", "plan -out=.nigari-run/plan.tfplan"] {
        attempt(scratch.command(&tofu).current_dir(&work).args(line.split(' ')), "").await.unwrap();
    }
    archive::pack(&work, &[".nigari-run".into()], &scratch.path("plan")).unwrap();

    let (authority, names) =
        (Authority::generate(now).unwrap(), RunnerNames { namespace: "a", domain: "b" });
    let runner = authority.issue_runner(names, now, day).unwrap();
    scratch.write("tls/ca.crt", &runner.authority);
    scratch.write("tls/tls.crt", &runner.certificate);
    scratch.write("tls/tls.key", &runner.key);
    let (_process, address) = spawn_runner(&scratch, "127.0.0.1", "").await;
    let tls = Arc::new(authority.issue_manager(now, day).unwrap().client_config().unwrap());
    let client = Client::connect(address, &names.by_hostname("x"), tls).await.unwrap();

    let job = |id: &str| Job {
        run_id: id.into(),
        owner: "owner".into(),
        directory: work.display().to_string(),
        backend: backend.clone(),
        workspace: "default".into(),
        ..Job::default()
    };
    let place = scratch.path("state").display().to_string();
    let saved = SavedPlan {
        digest: archive::sha256_file(&scratch.path("plan")).unwrap(),
        engine: format!("tofu {}", nigari_tools::tools::OPENTOFU_VERSION),
        state: Some(StateIdentity {
            backend: nigari_api::terraform::BackendId::new("local", &[&place], "default").0,
            ..StateIdentity::default()
        }),
    };
    let (source, plan) = (scratch.path("source"), fs::read(scratch.path("plan")).unwrap());
    let files = |plan: &[u8]| Files {
        source: &source,
        variables: Spool::of(variables.as_bytes()).unwrap(),
        plan: Spool::of(plan).unwrap(),
    };
    carry_out(&client, Job { saved_plan: Some(saved), ..job("old") }, files(&plan)).await;
    assert_eq!(scratch.ledger(), ["file spec plain spec"]);

    assert_eq!(
        carry_out(&client, job("new"), files(&[])).await,
        [
            "the module's own backend_override.tf is now used",
            "the spec's size now wins over prod.auto.tfvars",
            "the module's directory no longer holds our variable files",
        ]
    );
}
