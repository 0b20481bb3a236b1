//! `nigari dev`, as a person runs it. Each start brings up a control plane of its own.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use rustix::process::Signal;
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Child, time::timeout};

use crate::{
    support::{LIMIT, NIGARI, assert_has, attempt, command, eventually, kubectl, tools},
    world::{LEDGER, Scratch, signal},
};

struct Dev<'a> {
    scratch: &'a Scratch,
    process: Child,
}

fn dev_command(scratch: &Scratch, line: &str) -> tokio::process::Command {
    let mut dev = scratch.command(NIGARI);
    dev.current_dir(scratch.path("")).args(["dev", "--dir", "dir"]).args(line.split_whitespace());
    // The person's other `dev` directories are searched for a module that has moved.
    dev.env("XDG_DATA_HOME", scratch.path("data"));
    dev
}

async fn by_hand(scratch: &Scratch, dir: &str, line: &str) -> String {
    let mut tofu = scratch.command(tools().await.path("tofu").unwrap());
    attempt(tofu.current_dir(scratch.path(dir)).args(line.split(' ')), "").await.unwrap()
}

impl<'a> Dev<'a> {
    fn start(scratch: &'a Scratch, line: &str) -> Self {
        let screen = File::create(scratch.path("screen")).unwrap();
        let process = dev_command(scratch, line)
            .stdout(screen.try_clone().unwrap())
            .stderr(screen)
            .spawn()
            .unwrap();
        Self { scratch, process }
    }

    /// Returns the line that holds `text`.
    async fn until_shown(&self, text: &str) -> String {
        let shown = async || {
            self.scratch.read("screen").lines().find(|line| line.contains(text)).map(str::to_owned)
        };
        eventually(&format!("{text:?} is shown"), shown).await
    }

    async fn answer(&mut self, line: &str) {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .await
            .unwrap();
    }

    async fn stop(&mut self, how: Signal) -> bool {
        signal(&self.process, how);
        timeout(LIMIT, self.process.wait()).await.unwrap().unwrap().success()
    }
}

impl Drop for Dev<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.scratch.read("screen"));
        }
    }
}

/// Every process that was started for this scratch directory: they all name it or run in it.
fn children(scratch: &Scratch) -> Vec<String> {
    let dir = scratch.path("dir");
    let processes = std::fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let path = entry.ok()?.path();
        let line =
            String::from_utf8_lossy(&std::fs::read(path.join("cmdline")).ok()?).replace('\0', " ");
        let inside = path.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(&dir));
        (inside || line.contains(dir.to_str()?)).then_some(line)
    });
    processes.collect()
}

#[tokio::test]
async fn the_readmes_command_applies_and_its_state_moves_with_the_module() {
    let scratch = Scratch::new().await;
    scratch.write("hello/main.tf", include_str!("../../../../examples/hello/main.tf"));
    let hello = scratch.path("hello");
    let first = attempt(dev_command(&scratch, "--approve --once").arg(&hello), "").await.unwrap();
    assert_has(&first, "terraform_data.greeting will be created");
    assert_has(&first, "greeting = \"Hello, world!\"");
    assert_eq!(children(&scratch), [""; 0]);

    fs::create_dir(scratch.path("moved")).unwrap();
    fs::rename(hello, scratch.path("moved/hello")).unwrap();
    let second = attempt(&mut dev_command(&scratch, "moved/hello --once"), "").await.unwrap();
    assert_eq!(second.trim(), "Outputs:\n\ngreeting = \"Hello, world!\"");

    fs::remove_dir_all(scratch.path("moved")).unwrap();
    scratch.write("stranger/hello/main.tf", "");
    let refusal = attempt(&mut dev_command(&scratch, "stranger/hello --approve --once"), "").await;
    assert_has(&refusal.unwrap_err(), "choose another --dir");
}

#[tokio::test]
async fn a_directory_is_followed_and_each_plan_is_asked_about() {
    let scratch = Scratch::new().await;
    let module = |text: &str| {
        LEDGER.replace("\"one\"", &format!("{text:?}"))
            + "output \"key\" {\nvalue = \"hush\"\nsensitive = true\n}"
    };
    scratch.write("my module/main.tf", &module("one"));
    std::os::unix::fs::symlink("my module", scratch.path("module")).unwrap();
    let mut dev = Dev::start(&scratch, "module/");
    dev.until_shown("[yes/no]").await;
    dev.answer("no").await;
    dev.until_shown("was not applied").await;

    scratch.write("my module/main.tf", "oops {");
    dev.until_shown("main.tf line 1").await;
    scratch.write("my module/main.tf", &module("two"));
    dev.until_shown("= \"two\"").await;
    scratch.write("my module/main.tf", &module("three"));
    let question = dev.until_shown("This replaces the plan above").await;
    dev.answer("yes").await;
    dev.until_shown(" or no:").await;
    assert_eq!(scratch.ledger(), [""; 0]);

    dev.answer(question.trim_end_matches(':').rsplit(' ').next().unwrap()).await;
    dev.until_shown("key = <sensitive>").await;
    assert_eq!(scratch.ledger(), ["apply three"]);
    assert!(!scratch.read("screen").contains("hush"));

    let kubeconfig = scratch.path("dir/kubeconfig");
    assert_eq!(kubeconfig.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (console, entrance) = (scratch.path("dir/console-url"), scratch.read("dir/console-url"));
    assert_eq!(console.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (origin, token) = entrance.trim().split_once("/?token=").unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for (token, status) in [(token, 200), ("guess", 401)] {
        let answer =
            client.get(format!("{origin}/api/terminals/default")).bearer_auth(token).send();
        assert_eq!(answer.await.unwrap().status(), status);
    }
    assert_has(&kubectl(&kubeconfig, "get tf my-module", "").await.unwrap(), "True");
    assert_has(
        &attempt(&mut dev_command(&scratch, ""), "").await.unwrap_err(),
        "another `nigari dev` is using",
    );
    kubectl(
        &kubeconfig,
        r#"patch tf my-module --type merge --patch {"spec":{"suspend":true}}"#,
        "",
    )
    .await
    .unwrap();
    assert!(dev.stop(Signal::INT).await);
    assert_eq!(children(&scratch), [""; 0]);
    assert!(!kubeconfig.exists() && !console.exists());
    assert_has(
        &attempt(&mut dev_command(&scratch, "module --once"), "").await.unwrap_err(),
        "has spec.suspend",
    );
}

#[tokio::test]
async fn a_git_url_is_followed_and_its_module_keeps_its_own_backend() {
    let scratch = Scratch::new().await;
    let backend = format!(
        "terraform {{\n  backend \"local\" {{ path = {:?} }}\n}}\n",
        scratch.path("own.tfstate")
    );
    scratch.commit(&[("live/main.tf", LEDGER), ("live/backend.tf", &backend)]).await;
    let mut dev =
        Dev::start(&scratch, &format!("{} --path live --ref main --approve", scratch.url()));
    dev.until_shown("text = \"one\"").await;
    assert_has(&scratch.read("own.tfstate"), "terraform_data");
    scratch.commit(&[("live/terraform.tfvars", "text = \"two\"")]).await;
    dev.until_shown("text = \"two\"").await;
    assert!(dev.stop(Signal::TERM).await);
}

#[tokio::test]
async fn a_directory_with_local_state_is_planned_from_that_state() {
    let scratch = Scratch::new().await;
    scratch.write("module/main.tf", LEDGER);
    by_hand(&scratch, "module", "apply -auto-approve").await;

    scratch.write("module/terraform.tfvars", "text = \"two\"");
    assert_has(
        &attempt(&mut dev_command(&scratch, "module --once"), "").await.unwrap_err(),
        "pass --approve",
    );
    assert_eq!(scratch.ledger(), ["apply one"]);
    assert_has(
        &attempt(&mut dev_command(&scratch, "module --once"), "yes\n").await.unwrap(),
        "must be replaced",
    );
    assert_eq!(scratch.ledger(), ["apply one", "destroy one", "apply two"]);
    by_hand(&scratch, "module", "plan -detailed-exitcode").await;
}

const PLACED: &str = r#"
data "terraform_remote_state" "net" {
  backend = "local"
  config  = { path = "../net/terraform.tfstate" }
}
resource "terraform_data" "placed" {
  triggers_replace = [abspath(path.module), path.cwd, data.terraform_remote_state.net.outputs.id]
  provisioner "local-exec" { command = "echo placed >>$SCRATCH/ledger" }
}
"#;
/// Every apply has something to do, and writes something new.
const RESTLESS: &str = r#"
resource "terraform_data" "restless" {
  triggers_replace = timestamp()
  provisioner "local-exec" { command = "sh make.sh" }
}
output "done" { value = terraform_data.restless.id }
"#;

#[tokio::test]
async fn the_engine_runs_in_the_directory_and_what_it_writes_stays_and_starts_no_loop() {
    let scratch = Scratch::new().await;
    let script = "git rev-parse HEAD >commit; echo $$ >>key; echo made >>$SCRATCH/ledger";
    let net = "output \"id\" { value = 7 }";
    scratch.commit(&[("app/main.tf", PLACED), ("app/make.sh", script), ("net/main.tf", net)]).await;
    by_hand(&scratch, "repo/net", "apply -auto-approve").await;
    by_hand(&scratch, "repo/app", "apply -auto-approve").await;
    scratch.write("repo/app/restless.tf", RESTLESS);

    let mut dev = Dev::start(&scratch, "repo/app --approve");
    dev.until_shown("files that the last apply may have written").await;
    assert_eq!(scratch.ledger(), ["placed", "made"]);
    assert_eq!(scratch.read("repo/app/commit").trim(), scratch.git("rev-parse HEAD").await);
    assert!(dev.stop(Signal::TERM).await);
    let files = fs::read_dir(scratch.path("repo/app")).unwrap().map(|it| it.unwrap().file_name());
    let mut files = Vec::from_iter(files.filter(|name| name != ".terraform"));
    files.sort();
    let state = ["terraform.tfstate", "terraform.tfstate.backup"];
    assert_eq!(
        files,
        [&["commit", "key", "main.tf", "make.sh", "restless.tf"][..], &state].concat()
    );

    // `--once` does not follow edits, so only the runner can notice this one.
    let mut dev = Dev::start(&scratch, "repo/app --once");
    dev.until_shown("[yes/no]").await;
    scratch.write("repo/app/make.sh", "echo unapproved >>$SCRATCH/ledger");
    dev.answer("yes").await;
    let is_asked_again =
        async || (scratch.read("screen").matches("[yes/no]").count() == 2).then_some(());
    eventually("a new plan is offered", is_asked_again).await;
    assert_eq!(scratch.ledger(), ["placed", "made"]);
    dev.stop(Signal::TERM).await;
}

#[tokio::test]
async fn state_in_the_embedded_cluster_is_found_and_handed_to_its_directory() {
    let scratch = Scratch::new().await;
    let module = format!("{LEDGER}\nresource \"terraform_data\" \"at\" {{ input = path.cwd }}");
    scratch.commit(&[("main.tf", &module)]).await;
    scratch.write("renamed/main.tf", &module);

    // The object and the captures, as a release that ran every module in a copy left them.
    let mut dev = Dev::start(&scratch, "");
    dev.until_shown("Ready.").await;
    let source = json!({ "nigari.dev/dev-source": scratch.path("app") });
    let object = json!({
        "apiVersion": "infra.contrib.fluxcd.io/v1alpha2", "kind": "Terraform",
        "metadata": { "name": "app", "annotations": source },
        "spec": { "git": { "url": scratch.url() }, "interval": "10m", "approvePlan": "auto" },
    });
    let kubeconfig = scratch.path("dir/kubeconfig");
    kubectl(&kubeconfig, "create -f -", &object.to_string()).await.unwrap();
    kubectl(&kubeconfig, "wait tf/app --for condition=Ready --timeout 2m", "").await.unwrap();
    let manual = r#"patch tf app --type merge --patch {"spec":{"approvePlan":null}}"#;
    kubectl(&kubeconfig, manual, "").await.unwrap();
    assert!(dev.stop(Signal::TERM).await);
    scratch.git("clone --quiet --bare . ../dir/captures/app-0/captures.git").await;

    let once = async |line: &str, input| attempt(&mut dev_command(&scratch, line), input).await;
    let refusal = once("renamed --approve --once", "").await.unwrap_err();
    assert_has(&refusal, "a module with the same name or files was followed before");

    fs::rename(scratch.path("renamed"), scratch.path("app")).unwrap();
    let mut dev = Dev::start(&scratch, "app --approve --once");
    dev.until_shown("a path that names a copy of your directory").await;
    dev.answer("yes").await;
    assert!(timeout(LIMIT, dev.process.wait()).await.unwrap().unwrap().success());
    assert_has(&scratch.read("screen"), "The state has moved");
    assert_eq!(scratch.ledger(), ["apply one"]);
    by_hand(&scratch, "app", "plan -detailed-exitcode").await;
}

#[tokio::test]
async fn stopping_or_killing_dev_in_mid_apply_saves_state_and_leaves_no_child() {
    let scratch = Scratch::new().await;
    scratch.write("module/main.tf", LEDGER);
    scratch.write("hold", "");
    let mut dev = Dev::start(&scratch, "module --approve");
    scratch.until_ledger(&["apply one"]).await;
    assert!(dev.stop(Signal::INT).await);
    eventually("no child is left", async || children(&scratch).is_empty().then_some(())).await;

    scratch.write("module/terraform.tfvars", "text = \"two\"");
    let mut dev = Dev::start(&scratch, "module --approve");
    dev.until_shown("which an apply that was cut off may have created already").await;
    dev.until_shown("[yes/no]").await;
    dev.answer("yes").await;
    scratch.until_ledger(&["apply one", "apply two"]).await;
    dev.stop(Signal::KILL).await;
    eventually("no child is left", async || children(&scratch).is_empty().then_some(())).await;

    scratch.remove("hold");
    let plan =
        attempt(&mut dev_command(&scratch, "module --approve --once"), "yes\n").await.unwrap();
    assert_has(&plan, "is tainted, so it must be replaced");
    assert_has(&plan, "text = \"two\"");
}

#[tokio::test]
async fn dev_serves_notifiers() {
    let scratch = Scratch::new().await;
    let mut dev = Dev::start(&scratch, "");
    dev.until_shown("Ready.").await;
    let notifier = json!({
        "apiVersion": "nigari.dev/v1alpha1", "kind": "Notifier", "metadata": { "name": "hook" },
        "spec": { "type": "webhook", "secretRef": { "name": "absent" } },
    });
    let kubeconfig = scratch.path("dir/kubeconfig");
    kubectl(&kubeconfig, "create -f -", &notifier.to_string()).await.unwrap();
    let wait = "wait notifier/hook --for condition=Ready=false --timeout 2m";
    kubectl(&kubeconfig, wait, "").await.unwrap();
    assert!(dev.stop(Signal::TERM).await);
}

#[tokio::test]
async fn without_a_manager_dev_serves_the_crds_and_nothing_else() {
    let scratch = Scratch::new().await;
    let mut dev = Dev::start(&scratch, "--no-manager");
    let kubeconfig = scratch.path("dir/kubeconfig");
    eventually("the kubeconfig is written", async || kubeconfig.exists().then_some(())).await;
    kubectl(&kubeconfig, "get terraforms,runs", "").await.unwrap();
    assert_has(
        &kubectl(&kubeconfig, "get namespace nigari-trust", "").await.unwrap_err(),
        "NotFound",
    );
    assert!(dev.stop(Signal::TERM).await);
}

#[tokio::test]
async fn once_fails_with_the_cause() {
    let scratch = Scratch::new().await;
    assert_has(
        &attempt(&mut dev_command(&scratch, "absent --once"), "").await.unwrap_err(),
        "absent",
    );
    scratch.write("module/main.tf", "output \"x\" { value = var.nope }");
    assert_has(
        &attempt(&mut dev_command(&scratch, "module --once"), "").await.unwrap_err(),
        "error: Failed to plan: main.tf line 1",
    );
}

#[tokio::test]
async fn tools_prints_the_directory_of_the_pinned_tools() {
    let dir = attempt(command(NIGARI).arg("tools"), "").await.unwrap();
    assert!(
        ["tofu", "etcd", "kube-apiserver"]
            .iter()
            .all(|tool| Path::new(dir.trim()).join(tool).is_file()),
        "{dir}"
    );
}

#[tokio::test]
async fn each_start_plans_with_its_own_environment_and_workspace() {
    let scratch = Scratch::new().await;
    scratch.write(
        "module/main.tf",
        &format!("{LEDGER}\noutput \"space\" {{ value = terraform.workspace }}"),
    );
    let once = async |flags: &str, name: &str, value: &str| {
        attempt(
            dev_command(&scratch, &format!("module --once {flags}"))
                .env("TF_WORKSPACE", "prod")
                .env(name, value),
            "no\n",
        )
        .await
    };
    assert_has(&once("", "TF_DATA_DIR", "elsewhere").await.unwrap_err(), "TF_DATA_DIR hides");
    assert_has(&once("", "TF_VAR_text", "mistake").await.unwrap_err(), "was not applied");
    assert_has(&once("--approve", "TF_VAR_text", "meant").await.unwrap(), "space = \"prod\"");
    assert_eq!(scratch.ledger(), ["apply meant"]);
    assert_eq!(by_hand(&scratch, "module", "workspace list").await.trim(), "* default\n  prod");
}

#[tokio::test]
async fn a_set_is_run_from_uncommitted_files_and_each_plan_is_asked_about() {
    let scratch = Scratch::new().await;
    let set = "{apiVersion: nigari.dev/v1alpha1, kind: TerraformSet, metadata: {name: s}, spec: {sourceRef: {kind: GitRepository, name: x}, \
        generators: [{directories: {include: ['*']}}], template: {metadata: {name: '<< .name >>'}, \
        spec: {interval: 1h, path: '<< .path >>', approvePlan: auto, serviceAccountName: admin, changeDetection: {skip: Always}}}}}";
    scratch.write("set.yaml", set);
    scratch.write("infra/first/main.tf", LEDGER);
    let mut dev = Dev::start(&scratch, "infra --set set.yaml");
    dev.until_shown("approvePlan, serviceAccountName do not count").await;
    dev.until_shown("to first? [yes/no]").await;
    assert_eq!(scratch.ledger(), [""; 0]);
    dev.answer("yes").await;
    dev.until_shown("All 1 members are ready").await;
    scratch.write("infra/second/main.tf", &crate::sets::saying("two"));
    dev.until_shown("to second? [yes/no]").await;
    dev.answer("no").await;
    dev.until_shown("was not applied").await;
    assert!(dev.stop(Signal::INT).await);

    attempt(&mut dev_command(&scratch, "infra --set set.yaml --approve --once"), "").await.unwrap();
    assert_eq!(scratch.ledger(), ["apply one", "apply two"]);
}
