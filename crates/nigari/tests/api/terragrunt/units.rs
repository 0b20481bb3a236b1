//! One unit, from its plan to its destroy.

use std::net::Ipv4Addr;

use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::{hook, unit, world_with};
use crate::{
    downloads::world_behind,
    support::{
        assert_has, eventually,
        flux::{Artifact, Flux, source_ref},
        git::commit_all,
        origin::{Origin, PROVIDER_MODULE},
        space::ready,
        write_files,
    },
    world::{LEDGER, engine_of},
};

#[tokio::test]
async fn what_was_approved_is_applied_with_its_hooks_or_the_input_that_moved_is_named() {
    let hooks = [("before", "apply"), ("after", "apply"), ("after", "destroy")]
        .map(|(kind, it)| hook(kind, it))
        .concat();
    let root = format!(
        r#"
generate "extra" {{
  path      = "extra.tf"
  if_exists = "overwrite"
  contents  = "output \"extra\" {{ value = [\"${{path_relative_to_include()}}\", var.size] }}\nvariable \"size\" {{}}"
}}
terraform {{
  source = "git::file://${{get_env("SCRATCH")}}/library//ledger?ref=main"
  extra_arguments "size" {{
    commands  = get_terraform_commands_that_need_vars()
    arguments = ["-var", "size=3"]
  }}
  {hooks}
}}
"#
    );
    let own = r#"
include "root" { path = find_in_parent_folders("root.hcl") }
inputs          = { text = run_cmd("--terragrunt-quiet", "cat", "${get_env("SCRATCH")}/text"), unused = uuid() }
prevent_destroy = fileexists("${get_env("SCRATCH")}/protected")
"#;
    let world = world_with(&[("root.hcl", &root), ("app/terragrunt.hcl", own)]).await;
    let (scratch, library) = (&world.scratch, world.scratch.path("library"));
    write_files(&library, &[("ledger/main.tf", LEDGER)]);
    commit_all(&library).await;
    scratch.write("text", "one");

    let app = world.app(json!({ "path": "app", "writeOutputsToSecret": { "name": "out" } })).await;
    assert_has(&app.until_stalled("ArtifactFailed").await, "add to the spec:\n  terragrunt: {}");
    app.edit(json!({ "terragrunt": {} })).await;
    let first = app.until_pending(None).await;
    let shown = world.exits(0, "show plan app").await;
    assert_has(
        &shown,
        "also runs these Terragrunt hooks:\n  before-apply, before apply: sh -c 'echo before",
    );
    assert!(!shown.contains("after-destroy"), "{shown}");

    scratch.write("text", "two");
    app.approve(&first).await;
    assert_has(&world.until_event("PlanSuperseded").await, "another value for the input text.");
    let second = app.until_pending(Some(&first)).await;
    // The branch of the source moves on after the plan.
    write_files(&library, &[("ledger/main.tf", &LEDGER.replace("'apply ", "'moved "))]);
    commit_all(&library).await;
    app.approve(&second).await;
    let status = app.until_reason("TerraformAppliedSucceed").await;
    assert_eq!(scratch.ledger(), ["before apply", "apply two", "after apply"]);
    assert_eq!(
        world.secret("out").await.unwrap()["extra"].replace([' ', '\n'], ""),
        r#"["app","3"]"#
    );
    assert_eq!(status.state.unwrap().resources, 1);
    assert!(world.secret("tfstate-default-app").await.is_some());

    scratch.write("protected", "");
    app.edit(json!({ "destroy": true, "approvePlan": "auto" })).await;
    assert_has(&app.until_stalled("TFExecInitFailed").await, "prevent_destroy");
    scratch.remove("protected");
    app.reconcile().await;
    app.until_ready().await;
    assert_eq!(scratch.ledger()[3..], ["destroy two", "after destroy"]);
}

#[tokio::test]
async fn a_file_that_is_built_for_the_plan_is_what_the_apply_uploads() {
    let module = r#"
variable "file" {}
resource "terraform_data" "upload" {
  input = [var.file, filesha256(var.file)]
  provisioner "local-exec" { command = "cat ${var.file} >>$SCRATCH/ledger" }
}
"#;
    // Each build gives other bytes, as `zip` does.
    let hooked = |name: &str, commands: &str| {
        format!(
            r#"
terraform {{
  before_hook "package" {{
    commands = {commands}
    execute  = ["sh", "-c", "echo {name} $TG_CTX_COMMAND >${{get_terragrunt_dir()}}/package"]
  }}
}}
inputs = {{ file = "${{get_terragrunt_dir()}}/package" }}
"#
        )
    };
    let evaluated = r#"
locals { built = run_cmd("sh", "-c", "echo evaluated $(cat $SCRATCH/text) >${get_terragrunt_dir()}/package") }
inputs = { file = "${get_terragrunt_dir()}/package" }
"#;
    let both = r#"["plan", "apply"]"#;
    let world = world_with(&[
        ("auto/terragrunt.hcl", &hooked("auto", both)),
        ("auto/main.tf", module),
        ("approved/terragrunt.hcl", &hooked("approved", both)),
        ("approved/main.tf", module),
        ("evaluated/terragrunt.hcl", evaluated),
        ("evaluated/main.tf", module),
        (
            "late/terragrunt.hcl",
            &hooked("late", r#"["apply"]"#).replace("${get_terragrunt_dir()}/", ""),
        ),
        ("late/main.tf", &module.replace(", filesha256(var.file)", "")),
        ("late/package", "a placeholder"),
    ])
    .await;
    for name in ["auto", "late"] {
        unit(&world, name, json!({ "approvePlan": "auto" })).await.until_ready().await;
    }
    for name in ["approved", "evaluated"] {
        world.scratch.write("text", "first");
        let stack = unit(&world, name, json!({})).await;
        let plan = stack.until_pending(None).await;
        world.scratch.write("text", "second");
        stack.approve(&plan).await;
        stack.until_reason("TerraformAppliedSucceed").await;
    }
    assert_eq!(
        world.scratch.ledger(),
        ["auto plan", "late apply", "approved plan", "evaluated first"]
    );
}

#[tokio::test]
async fn a_cancel_reaches_the_engine_or_the_hook_and_a_killed_engine_leaves_its_journal() {
    let waits = "before_hook \"wait\" {\n commands = [\"plan\"]\n execute = [\"sh\", \"-c\", \
                 \"touch $SCRATCH/hooked; while [ -e $SCRATCH/stuck ]; do sleep 0.05; done\"]\n}";
    let own = format!(
        "terraform {{\n{waits}\n}}\ninputs = {{ text = \"one\", stamp = uuid() }}\n\
         errors {{\n retry \"all\" {{\n retryable_errors = [\".*\"]\n max_attempts = 3\n sleep_interval_sec = 0\n}}\n}}"
    );
    let module = format!("{LEDGER}\nvariable \"stamp\" {{}}");
    let world = world_with(&[("app/terragrunt.hcl", &own), ("app/main.tf", &module)]).await;
    let scratch = &world.scratch;
    let app =
        world.app(json!({ "path": "app", "approvePlan": "auto", "retryInterval": "1h" })).await;
    assert_has(&app.until_stalled("BackendAmbiguous").await, "terragrunt: {}");

    scratch.write("stuck", "");
    scratch.write("hold", "");
    app.edit(json!({ "terragrunt": {} })).await;
    eventually("the hook runs", async || scratch.path("hooked").exists().then_some(())).await;
    world.exits(0, "cancel app").await;
    app.until("it is cancelled", |it| it.active_run.is_none() && ready(it).reason == "Cancelled")
        .await;

    scratch.remove("stuck");
    app.annotate("reconcile.fluxcd.io/requestedAt", "again").await;
    scratch.until_ledger(&["apply one"]).await;
    world.exits(0, "cancel app").await;
    let status = app.until("the apply has ended", |it| it.active_run.is_none()).await;
    assert_eq!(status.state.unwrap().resources, 1);
    assert!(!world.is_locked().await);

    app.edit(json!({ "vars": [{ "name": "text", "value": "two" }] })).await;
    let plan = app.until_pending(None).await;
    // The stamp differs at each evaluation, so only a plan of the applying run can be applied.
    app.annotate("nigari.dev/approve-plan", &plan).await;
    assert_has(&world.until_event("PlanSuperseded").await, "the input stamp");
    world.exits(0, "recover app --create").await;
    eventually("it applies again", async || {
        scratch.ledger().contains(&"apply two".to_owned()).then_some(())
    })
    .await;
    kill_process(world.runners().into_iter().find_map(engine_of).unwrap(), Signal::KILL).unwrap();
    let status = app.until("it is cut off", |it| it.cut_off_run.is_some()).await;
    scratch.remove("hold");
    assert_eq!(status.in_doubt[0].address, "terraform_data.entry");
    assert_eq!(scratch.ledger().iter().filter(|it| *it == "apply two").count(), 1);
}

#[tokio::test]
async fn a_state_is_never_left_in_the_runner_and_a_failed_hook_applies_nothing_twice() {
    let local = "remote_state {\n backend = \"local\"\n config = { path = \"${get_terragrunt_dir()}/s\" }\n \
                 generate = { path = \"b.tf\", if_exists = \"overwrite\" }\n}";
    let fails = "terraform {\n after_hook \"no\" {\n commands = [\"apply\"]\n execute = [\"sh\", \"-c\", \"echo it broke; exit 1\"]\n}\n}\n\
                 download_dir = \"${get_env(\"SCRATCH\")}/elsewhere\"";
    let off = "exclude {\n if = true\n actions = [\"all\"]\n}";
    let mut files = Vec::new();
    let selects = "terraform {\n before_hook \"w\" {\n commands = [\"plan\"]\n \
                   execute = [\"sh\", \"-c\", \"$TG_CTX_TF_PATH workspace select -or-create prod\"]\n}\n}\n\
                   locals { token = run_cmd(\"printf\", \"hunter%s\", \"4321\") }\n\
                   dependency \"hooked\" {\n config_path = \"../hooked\"\n mock_outputs = { a = 4321 }\n}\n\
                   inputs = { unused = run_cmd(\"printf\", \"hunter%s\", dependency.hooked.outputs.a) }";
    let hooked = "terraform {\n after_hook \"h\" {\n commands = [\"output\"]\n execute = [\"true\"]\n}\n}\n\
                  generate \"b\" {\n path = \"b.tf\"\n if_exists = \"overwrite\"\n \
                  contents = \"terraform {\\n backend \\\"local\\\" { path = \\\"${get_env(\"SCRATCH\")}/s\\\" }\\n}\"\n}";
    for (name, text) in
        [("local", local), ("fails", fails), ("off", off), ("selects", selects), ("hooked", hooked)]
    {
        files.extend([
            (format!("{name}/terragrunt.hcl"), text),
            (format!("{name}/main.tf"), LEDGER),
        ]);
    }
    let world =
        world_with(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, *text)))).await;
    let auto = json!({ "approvePlan": "auto", "retryInterval": "1s" });
    let selects = unit(&world, "selects", auto.clone()).await;
    let (local, fails, off) = (
        unit(&world, "local", auto.clone()).await,
        unit(&world, "fails", auto.clone()).await,
        unit(&world, "off", auto).await,
    );

    assert_has(
        &local.until_stalled("TFExecInitFailed").await,
        "keeps its state in its own directory",
    );
    assert_eq!(ready(&off.until_ready().await).reason, "Excluded");
    assert_has(&selects.until_stalled("SelectWorkspaceFailed").await, "set spec.workspace to prod");
    let log = world.exits(0, "logs selects").await;
    assert_has(&log, "switched to workspace");
    assert!(!log.contains("hunter4321"), "{log}");
    assert_has(&world.until_event("TFExecApplyFailed").await, "it broke");
    fails.until_reason("TerraformPlannedNoChanges").await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    assert!(!world.scratch.path("elsewhere").exists());
}

#[tokio::test]
async fn a_release_and_its_providers_come_through_the_manager_for_a_source_without_git() {
    let origin = Origin::start(Ipv4Addr::LOCALHOST.into()).await;
    origin.publish_terragrunt("1.0.6").await;
    origin.publish_provider().await;
    let ((world, _closed), flux) =
        (world_behind(&origin, "").await, Flux::serve([127, 0, 0, 1].into()).await);
    let files = [
        ("app/terragrunt.hcl", "terraform { source = \"${get_repo_root()}/m\" }"),
        ("m/main.tf", PROVIDER_MODULE),
    ];
    flux.publish(&world, "GitRepository", "infra", &Artifact::of(&files)).await;
    let with = async |name, terragrunt| {
        let spec = json!({ "path": "app", "terragrunt": terragrunt, "retryInterval": "1h" });
        world.stack(name, source_ref("GitRepository", "infra"), spec).await
    };

    let app = with("app", json!({ "version": "1.0.6" })).await;
    app.approve(&app.until_pending(None).await).await;
    app.until_reason("TerraformAppliedSucceed").await;
    assert_eq!(origin.downloads(), 2);
    let other = with("other", json!({ "version": "1.0.6", "sha256": ["1".repeat(64)] })).await;
    assert_has(
        &ready(&other.until_reason("TFExecNewFailed").await).message,
        "spec.terragrunt.sha256 does not list",
    );
}
