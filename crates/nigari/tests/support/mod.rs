//! What the API and cluster tiers share.

#![allow(dead_code, reason = "each tier uses its own part")]

pub mod browser;
pub mod flux;
pub mod git;
pub mod https;
pub mod issuer;
pub mod manual;
pub mod origin;
pub mod oversight;
pub mod plane;
pub mod screen;
pub mod space;

use std::{
    ffi::OsStr,
    fs::File,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    sync::LazyLock,
    time::Duration,
};

use nigari_tools::tools::{Set, Tools};
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    time::{interval, timeout},
};

pub const NIGARI: &str = env!("CARGO_BIN_EXE_nigari");
/// Far beyond what any step takes, even on two busy cores.
pub const LIMIT: Duration = Duration::from_mins(2);

/// A long run names a copy, which no rebuild replaces.
pub fn program() -> PathBuf {
    std::env::var_os("NIGARI_PROGRAM").map_or(NIGARI.into(), Into::into)
}

/// A directory under the target's, of this process alone. A later process finds the same one, so
/// that logs stay until then and do not pile up.
pub fn kept_dir(name: &str) -> PathBuf {
    static SLOT: LazyLock<(String, File)> = LazyLock::new(|| {
        let claim = |slot: u32| {
            let root = Path::new(env!("CARGO_TARGET_TMPDIR"));
            let lock = File::create(root.join(format!("slot-{slot}.lock"))).unwrap();
            let suffix = if slot == 0 { String::new() } else { format!(".{slot}") };
            lock.try_lock().is_ok().then_some((suffix, lock))
        };
        (0..64).find_map(claim).unwrap()
    });
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}{}", SLOT.0))
}

pub async fn tools() -> Tools {
    let _ = std::sync::Arc::unwrap_or_clone(nigari_pki::provider()).install_default();
    Tools::ensure(Set::Test, &|_| ()).await.unwrap()
}

/// Waits until `probe` gives a value, for things that have no watch.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let mut ticks = interval(Duration::from_millis(50));
    let wait = async {
        loop {
            ticks.tick().await;
            if let Some(value) = probe().await {
                return value;
            }
        }
    };
    timeout(LIMIT, wait).await.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.kill_on_drop(true).stdout(Stdio::piped()).stderr(Stdio::piped()).stdin(Stdio::piped());
    command
}

/// Gives a command a home directory of its own, and leaves it our Docker and our downloads.
pub fn at_home<'a>(command: &'a mut Command, home: &Path) -> &'a mut Command {
    for (variable, usual) in [("DOCKER_CONFIG", ".docker"), ("XDG_CACHE_HOME", ".cache")] {
        let usual = std::env::home_dir().unwrap().join(usual);
        command.env(variable, std::env::var_os(variable).unwrap_or(usual.into()));
    }
    for variable in ["KUBECONFIG", "TF_CLI_CONFIG_FILE", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
        command.env_remove(variable);
    }
    command.current_dir(home).env("HOME", home)
}

pub async fn output(command: &mut Command, input: &str) -> Output {
    let mut child = command.spawn().unwrap();
    // The program may exit without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    timeout(LIMIT * 2, child.wait_with_output()).await.expect("the command should end").unwrap()
}

/// What a command printed, or else its complaint.
pub async fn attempt(command: &mut Command, input: &str) -> Result<String, String> {
    let Output { status, stdout, stderr } = output(command, input).await;
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
}

pub async fn kubectl(kubeconfig: &Path, line: &str, input: &str) -> Result<String, String> {
    let mut kubectl = command(tools().await.path("kubectl").unwrap());
    attempt(kubectl.env("KUBECONFIG", kubeconfig).args(line.split_whitespace()), input).await
}

/// `crds` selects them for kubectl, which fails if it looks for a condition before there is any.
pub async fn until_established(kubeconfig: &Path, crds: &str, input: &str) {
    for wanted in ["jsonpath={.status.conditions[0].status}=True", "condition=Established"] {
        kubectl(kubeconfig, &format!("wait --for={wanted} {crds}"), input).await.unwrap();
    }
}

pub fn write_files(dir: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = dir.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
