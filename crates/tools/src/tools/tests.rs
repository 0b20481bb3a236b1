//! The install logic, with a script in the conda client's place.

use std::process::Command;

use tempfile::TempDir;

use super::*;

/// Counts its runs, and installs `helm` under the prefix, which is the seventh argument.
const WORKING_CLIENT: &str =
    r#"echo "$@" >>"$0.runs"; mkdir -p "$7/bin"; install /dev/null "$7/bin/helm""#;

struct Machine {
    dir: TempDir,
    host: Host,
}

impl Machine {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let search_path = vec![dir.path().to_owned()];
        let host = Host { root: dir.path().join("tools"), search_path, hooked_client: None };
        Self { dir, host }
    }

    fn put_on_path(&self, name: &str, script: &str) -> PathBuf {
        // Written by a child: a file that this process has open for writing leaks into the forks
        // of other tests, and then cannot be executed.
        let path = self.dir.path().join(name);
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        let status = Command::new("sh").args(["-c", write]).arg(&path).arg(script).status();
        assert!(status.unwrap().success());
        path
    }

    async fn helm(&self) -> Result<Tools, Error> {
        self.host.ensure(Set::Helm, &|_| {}).await
    }

    fn installs(&self) -> Vec<String> {
        let runs = fs::read_to_string(self.dir.path().join("micromamba.runs")).unwrap();
        runs.lines().map(str::to_owned).collect()
    }
}

#[tokio::test]
async fn concurrent_and_later_callers_share_one_install_from_conda_forge() {
    let machine = Machine::new();
    machine.put_on_path("micromamba", WORKING_CLIENT);
    let (first, second) = tokio::join!(machine.helm(), machine.helm());
    let helm = first.unwrap().path("helm").unwrap();
    assert_eq!(second.unwrap().path("helm").unwrap(), helm);
    assert_eq!(machine.helm().await.unwrap().path("helm").unwrap(), helm);

    let [install] = &machine.installs()[..] else { panic!("{:?}", machine.installs()) };
    assert!(install.contains("--override-channels --channel conda-forge"), "{install}");
    assert!(install.ends_with(&format!(" {}", Set::Helm.specs()[0])), "{install}");
}

#[tokio::test]
async fn a_failed_install_shows_its_output_and_is_redone_from_nothing() {
    let machine = Machine::new();
    let failing = format!(r#"{WORKING_CLIENT}; touch "$7/bin/half"; echo no route >&2; exit 1"#);
    machine.put_on_path("micromamba", &failing);
    let error = machine.helm().await.unwrap_err();
    assert!(matches!(&error, Error::Install { output, .. } if output == "no route"), "{error}");

    machine.put_on_path("micromamba", WORKING_CLIENT);
    assert!(!machine.helm().await.unwrap().dir().join("half").exists());
    assert_eq!(machine.installs().len(), 2);
}

#[tokio::test]
async fn a_program_deleted_from_the_cache_is_installed_again() {
    let machine = Machine::new();
    machine.put_on_path("micromamba", WORKING_CLIENT);
    fs::remove_file(machine.helm().await.unwrap().path("helm").unwrap()).unwrap();
    machine.helm().await.unwrap().path("helm").unwrap();
}

#[tokio::test]
async fn programs_on_path_are_used_only_without_a_conda_client_that_works() {
    let machine = Machine::new();
    let own = machine.put_on_path("helm", "");
    for _ in 0..2 {
        let linked = machine.helm().await.unwrap().path("helm").unwrap();
        assert_eq!(fs::read_link(linked).unwrap(), own);
    }
    machine.put_on_path("micromamba", "echo Could not resolve host; exit 1");
    assert!(machine.helm().await.unwrap().path("helm").unwrap().is_symlink());
    machine.put_on_path("micromamba", WORKING_CLIENT);
    assert!(!machine.helm().await.unwrap().path("helm").unwrap().is_symlink());
}

#[tokio::test]
async fn without_a_client_one_line_lists_what_is_missing() {
    let machine = Machine::new();
    machine.put_on_path("tofu", "");
    let error = machine.host.ensure(Set::Dev, &|_| {}).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "install micromamba (or mamba or conda), or put these on PATH: \
         etcd, kube-apiserver, kube-controller-manager, kubectl"
    );
}

#[tokio::test]
async fn a_package_that_the_platform_lacks_is_named_and_comes_from_path() {
    for complaint in [
        "    └─ etcd ==3.4.16 * does not exist (perhaps a typo or a missing channel).",
        "  - nothing provides requested etcd 3.4.16",
        "PackagesNotFoundError: The following packages are not available\n\n  - etcd==3.4.16",
    ] {
        let machine = Machine::new();
        let client = format!(
            r#"echo "$@" >>"$0.runs"
            case "$*" in *etcd*) echo "{complaint}"; exit 1;; esac
            mkdir -p "$7/bin" "$7/plugins"
            for it in tofu kubectl kube-apiserver kube-controller-manager; do
                install /dev/null "$7/bin/$it"
            done"#
        );
        machine.put_on_path("micromamba", &client);
        machine.put_on_path("tofu", "");
        let error = machine.host.ensure(Set::Dev, &|_| {}).await.unwrap_err().to_string();
        assert!(error.starts_with("conda-forge has no etcd==3.4.16 for "), "{error}");
        assert!(error.ends_with("; put these on PATH: etcd"), "{error}");

        let own = machine.put_on_path("etcd", "");
        let tools = machine.host.ensure(Set::Dev, &|_| {}).await.unwrap();
        let target = |name| fs::read_link(tools.path(name).unwrap()).unwrap();
        assert_eq!(target("etcd"), own);
        assert!(target("tofu").starts_with(&machine.host.root));
        assert!(tools.provider_mirror().is_some());
        assert_eq!(machine.installs().len(), 2);
    }
}

#[test]
fn the_manual_names_the_engine_of_the_image() {
    let manual = include_str!("../../../../docs/install.md");
    assert!(manual.contains(&format!("has OpenTofu {IMAGE_OPENTOFU_VERSION}")));
}
