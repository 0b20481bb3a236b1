//! `nigari dev`, as a person runs it. Each start brings up a control plane of its own.

use std::{fs::File, os::unix::fs::PermissionsExt, path::Path};

use rustix::process::Signal;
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
    dev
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
async fn the_readmes_command_applies_and_a_second_start_finds_its_state() {
    let scratch = Scratch::new().await;
    let hello = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/hello");
    let first = attempt(dev_command(&scratch, "--approve --once").arg(&hello), "").await.unwrap();
    assert_has(&first, "terraform_data.greeting will be created");
    assert_has(&first, "greeting = \"Hello, world!\"");
    assert_eq!(children(&scratch), [""; 0]);

    let second = attempt(dev_command(&scratch, "--once").arg(&hello), "").await.unwrap();
    assert_eq!(second.trim(), "Outputs:\n\ngreeting = \"Hello, world!\"");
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
    let tofu = tools().await.path("tofu").unwrap();
    let by_hand = async |line: &str| {
        attempt(
            scratch.command(&tofu).current_dir(scratch.path("module")).args(line.split(' ')),
            "",
        )
        .await
    };
    by_hand("apply -auto-approve").await.unwrap();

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
    by_hand("plan -detailed-exitcode").await.unwrap();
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
    dev.until_shown("is tainted, so it must be replaced").await;
    scratch.until_ledger(&["apply one", "apply two"]).await;
    dev.stop(Signal::KILL).await;
    eventually("no child is left", async || children(&scratch).is_empty().then_some(())).await;

    scratch.remove("hold");
    let plan = attempt(&mut dev_command(&scratch, "module --approve --once"), "").await.unwrap();
    assert_has(&plan, "is tainted, so it must be replaced");
    assert_has(&plan, "text = \"two\"");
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
}
