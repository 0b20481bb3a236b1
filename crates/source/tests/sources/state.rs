//! `nigari dev` finds a module's state, or refuses to run it.

use nigari_source::checkout::{Capture, StateHome};

use crate::{checkout::open, support::Files};

const S3: &str = "terraform {\n  backend \"s3\" {\n    bucket = \"a\"\n  }\n}\n";
const STATE: &str = r#"{"version": 4, "resources": [{"type": "random_pet"}]}"#;
const RECORD: &str = ".terraform/terraform.tfstate";

fn local(settings: &str) -> String {
    format!("terraform {{\n  backend \"local\" {{\n    {settings}\n  }}\n}}\n")
}

fn record(kind: &str, config: &str) -> String {
    format!(r#"{{"version": 3, "backend": {{"type": "{kind}", "config": {config}, "hash": 1}}}}"#)
}

async fn capture(source: &std::path::Path) -> Result<Capture, String> {
    let store = Files::new(&[]);
    let capture = async { open(source, &store).await?.capture().await };
    capture.await.map_err(|error| error.to_string())
}

async fn home(files: &[(&str, &str)]) -> Result<StateHome, String> {
    capture(&Files::new(files).root).await.map(|capture| capture.state)
}

#[tokio::test]
async fn a_backend_is_found_however_it_is_declared() {
    let windows = format!("\u{feff}{}", S3.replace('\n', "\r\n"));
    let initialised = record("s3", r#"{"bucket": "a", "key": null, "endpoints": {"s3": null}}"#);
    for files in [
        &[("main.tofu", &*windows)][..],
        &[("main.tf.json", r#"{"terraform": [{"backend": {"s3": {}}}]}"#)],
        &[("main.tf", "terraform {\n  cloud {}\n}")],
        &[("main.tf", &local("")), ("a_override.tf", S3)],
        &[("main.tf", S3), (RECORD, &initialised), ("terraform.tfstate", "")],
    ] {
        assert_eq!(home(files).await, Ok(StateHome::Declared), "{files:?}");
    }
}

#[tokio::test]
async fn without_a_backend_or_state_a_directory_gets_local_state() {
    for files in [
        &[("main.tf", "# backend \"s3\" {}\nlocals { backend = 1 }")][..],
        &[("main.tf", S3), ("main.tofu", "")],
        &[("main.tf", "an error for OpenTofu to report {")],
    ] {
        assert!(matches!(home(files).await, Ok(StateHome::LocalFile { .. })), "{files:?}");
    }
}

#[tokio::test]
async fn local_state_is_used_where_it_lies_and_never_captured() {
    let custom = local("path = \"state/prod.json\"");
    for (main, state, path) in [
        ("", "terraform.tfstate", "terraform.tfstate"),
        ("", "terraform.tfstate.d/prod/terraform.tfstate", "terraform.tfstate"),
        (&custom, "state/prod.json", "state/prod.json"),
    ] {
        let user =
            Files::new(&[("main.tf", main), (state, STATE), (".terraform/environment", "prod\n")]);
        let first = capture(&user.root).await.unwrap();
        let workspace_dir = user.at("terraform.tfstate.d");
        assert_eq!(first.state, StateHome::LocalFile { path: user.at(path), workspace_dir });
        assert_eq!(first.workspace.as_deref(), Some("prod"));
        user.write(state, "{}");
        user.write(&format!("{state}.backup"), STATE);
        assert_eq!(capture(&user.root).await.unwrap(), first);
    }
}

#[tokio::test]
async fn a_directory_whose_state_might_be_missed_is_refused() {
    let with_key = record("s3", r#"{"bucket": "a", "secret_key": "hunter2"}"#);
    let other_bucket = record("s3", r#"{"bucket": "hunter2"}"#);
    let other_path = record("local", r#"{"path": "elsewhere", "workspace_dir": null}"#);
    for (files, why) in [
        (&[("main.tf", ""), (RECORD, &*with_key)][..], "records the backend \"s3\""),
        (&[("main.tf", S3), (RECORD, &with_key)], "do not give (secret_key)"),
        (&[("main.tf", S3), (RECORD, &other_bucket)], "do not give (bucket)"),
        (&[("main.tf", &local("")), (RECORD, &other_path)], "do not give (path)"),
        (&[("main.tf", ""), (RECORD, "{")], "cannot be read"),
        (&[("main.tf", ""), ("prod.tfstate", STATE)], "prod.tfstate holds resources"),
        (
            &[("main.tf", ""), ("terraform.tfstate.d/prod/terraform.tfstate", STATE)],
            "not the state in use",
        ),
        (&[("main.tf", S3), ("terraform.tfstate", STATE)], "-migrate-state"),
        (&[("main.tf", &local("path = \"new\"")), ("terraform.tfstate", STATE)], "-migrate-state"),
        (&[("main.tf", &local("path = var.path"))], "path is computed"),
        (&[("main.tf", &local("path = pathexpand(\"~/state\")"))], "path is computed"),
        (&[("override.tf", "terraform {\n  backend \"s3\" = {\n}")], "override.tf, line 2"),
        (&[("main.tf.json", "{\n\"terraform\": {\"backend\" {}}}")], "main.tf.json, line 2"),
    ] {
        let error = home(files).await.unwrap_err();
        assert!(error.contains(why) && !error.contains("hunter2"), "{files:?}: {error}");
    }
}

#[tokio::test]
async fn a_url_is_refused_when_its_state_lives_in_a_clone() {
    let of_url = async |files: &[(&str, &str)]| {
        let repository = Files::repository(files);
        capture(&repository.at(".git")).await.map(|capture| capture.state)
    };
    assert_eq!(of_url(&[("main.tf", "")]).await, Ok(StateHome::Embedded));
    assert_eq!(of_url(&[("main.tf", S3)]).await, Ok(StateHome::Declared));
    for (files, why) in [
        (&[("main.tf", ""), ("terraform.tfstate", STATE)][..], "state is committed"),
        (&[("main.tf", &local(""))], "relative to somebody's clone"),
        (&[("main.tf", "terraform {\n  backend = = {")], "backend: main.tf, line 2"),
    ] {
        let error = of_url(files).await.unwrap_err();
        assert!(error.contains(why), "{files:?}: {error}");
    }

    for (uncommitted, text, why) in [
        ("terraform.tfstate", STATE, "has local state"),
        ("backend_override.tf", S3, "another backend than the commit"),
        (".terraform/environment", "prod", "has a workspace selected"),
        (RECORD, &record("s3", "{}"), "records the backend"),
    ] {
        let work_tree = Files::repository(&[("main.tf", "")]);
        work_tree.write(uncommitted, text);
        for source in [work_tree.url().into(), work_tree.at(".git")] {
            let error = capture(&source).await.unwrap_err();
            assert!(error.contains(why), "{error}");
        }
    }
}
