//! The ways in which values and files reach a run.

use std::{net::TcpListener, os::fd::OwnedFd, process::Stdio};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;

use crate::{
    support::{assert_has, attempt, command, space::ready},
    world::World,
};

/// A module whose output `result` is this expression over these variables.
fn module(variables: &[&str], result: &str) -> String {
    let declared = variables.iter().map(|name| format!("variable {name:?} {{ default = null }}\n"));
    declared.collect::<String>() + &format!("output \"result\" {{ value = {result} }}\n")
}

#[tokio::test]
async fn values_are_rendered_string_by_string_and_follow_their_secret() {
    let world = World::with(&module(&["values"], "var.values"), "").await;
    let tricky = "a\", \"injected\": \"${{ .b }}\n";
    let data = |text| json!({ "text": text, "zones": "[\"a\", 1]", "zones__type": "[]", "port": "80", "port__type": "\"number\"" });
    world.put_secret("net", data(tricky)).await;
    let values = json!({
        "text": "<${{ .net.text }}>", "zones": "${{ .net.zones }}", "plain": [1, "{{ x }}"],
        "first": "${{ index .net.zones 0 }}:${{ .net.port }}",
    });
    world
        .automatic(
            "app",
            json!({ "values": values, "readInputsFromSecrets": [{ "name": "net", "as": "net" }] }),
        )
        .await;
    let result = |text| json!({ "text": format!("<{text}>"), "zones": ["a", 1], "plain": [1, "{{ x }}"], "first": "a:80" });
    world.until_result("app", result(tricky)).await;
    world.put_secret("net", data("later")).await;
    world.until_result("app", result("later")).await;
}

#[tokio::test]
async fn a_template_is_rendered_once_for_a_plan_and_its_errors_are_named() {
    let world = World::with("Not HCL, and replaced.", "").await;
    let result = r#"[{{ .Values.name | upper | quote }}, {{ .size }}, "{{ randAlpha 12 }}"]"#;
    world.scratch.commit(&[("main.tf.tpl", &module(&["values", "size"], result))]).await;
    let spec = json!({ "values": { "name": "net" }, "vars": [{ "name": "size", "value": 3 }], "writeOutputsToSecret": { "name": "out" } });
    let app = world.app(spec).await;
    let plan = app.until_pending(None).await;
    let shown = world.exits(0, "show plan app").await;
    app.approve(&plan).await;
    app.until_ready().await;
    let result: (String, u8, String) =
        serde_json::from_str(&world.secret("out").await.unwrap()["result"]).unwrap();
    assert_eq!((result.0.as_str(), result.1), ("NET", 3));
    assert_has(&shown, &result.2);

    world.scratch.commit(&[("main.tf.tpl", "\n{{ semver .size }}")]).await;
    let complaint = app.until_stalled("TemplateGenerationFailed").await;
    assert!(complaint.contains("main.tf.tpl:2") && complaint.contains("semver"), "{complaint}");
}

#[tokio::test]
async fn variable_files_win_and_count_as_inputs_and_value_from_is_read() {
    let world = World::with("", "").await;
    let names = ["a", "b", "key", "own", "absent"];
    let files = [
        ("app/main.tf", &*module(&names, "[var.a, var.b, var.key, var.own, var.absent]")),
        ("app/zz.auto.tfvars", "a = \"auto\""),
        ("envs/one.tfvars", "a = \"one\"\r\nb = \"one\"\r\n"),
        ("envs/two.json", r#"{"b": "two"}"#),
        ("envs/cr.tfvars", "# One line, to the engine\ra = \"lost\"\nb = \"read\"\r\n"),
    ];
    world.scratch.commit(&files).await;
    world.put::<ConfigMap>("map", json!({ "data": { "k": "mapped" } })).await;
    let vars = json!([
        { "name": "a", "value": "spec" },
        { "name": "key", "valueFrom": { "configMapKeyRef": { "name": "map", "key": "k" } } },
        { "name": "own", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } },
        { "name": "absent", "valueFrom": { "secretKeyRef": { "name": "no", "key": "k", "optional": true } } },
    ]);
    let spec = json!({ "path": "app", "vars": vars, "tfVarsFiles": ["envs/one.tfvars", "./envs/two.json"], "writeOutputsToSecret": { "name": "out" } });
    let app = world.app(spec).await;
    let first = app.until_pending(None).await;
    world.scratch.commit(&[("envs/two.json", r#"{"b": "edited"}"#)]).await;
    app.approve(&app.until_pending(Some(&first)).await).await;
    world.until_result("out", json!(["one", "edited", "mapped", "app", null])).await;

    for bad in ["envs/none.tfvars", "envs", "envs/cr.tfvars"] {
        app.edit(json!({ "tfVarsFiles": [bad] })).await;
        assert_has(
            &app.until_stalled("TFExecPlanFailed").await,
            &format!("{bad} of spec.tfVarsFiles"),
        );
    }
}

/// Serves Git over SSH to the key `key`, and returns the port.
async fn sshd(world: &World) -> Option<u16> {
    const SSHD: &str = "/usr/sbin/sshd";
    if !std::path::Path::new(SSHD).exists() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI needs openssh-server");
        eprintln!("skipped: install openssh-server to test modules over SSH");
        return None;
    }
    // Only a server run by root needs this directory, and only root can make it.
    let _ = std::fs::create_dir_all("/run/sshd");
    for name in ["host", "key"] {
        attempt(
            command("ssh-keygen")
                .args(["-qt", "ed25519", "-N", "", "-f"])
                .arg(world.scratch.path(name)),
            "",
        )
        .await
        .unwrap();
    }
    let [host, keys, config] = ["host", "key.pub", "sshd"].map(|name| world.scratch.path(name));
    world.scratch.write(
        "sshd",
        &format!("HostKey {host:?}\nAuthorizedKeysFile {keys:?}\nStrictModes no\nUsePAM no\n"),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten().map(OwnedFd::from) {
            let mut sshd = std::process::Command::new(SSHD);
            sshd.arg("-ief")
                .arg(&config)
                .stdin(socket.try_clone().unwrap())
                .stdout(socket)
                .stderr(Stdio::null())
                .status()
                .unwrap();
        }
    });
    Some(port)
}

#[tokio::test]
async fn a_mapped_key_fetches_a_private_module_and_is_removed_afterwards() {
    let world = World::with("", "").await;
    let Some(port) = sshd(&world).await else { return };
    let user = attempt(command("id").arg("-un"), "").await.unwrap();
    let url = world
        .scratch
        .url()
        .replace("file://", &format!("git::ssh://{}@127.0.0.1:{port}", user.trim()));
    let root = format!("module \"m\" {{ source = \"{url}//private\" }}\n")
        + &module(&[], "[module.m.result, file(\"conf/note.txt\")]");
    world
        .scratch
        .commit(&[("app/main.tf", &root), ("private/main.tf", &module(&[], "\"fetched\""))])
        .await;
    let hosts = format!("[127.0.0.1]:{port} {}", world.scratch.read("host.pub"));
    world.put_secret("ssh", json!({ "key": world.scratch.read("key").trim_end(), "hosts": hosts, "note": "mapped" })).await;
    let mappings = [
        ("key", "home", ".ssh/id_ed25519"),
        ("hosts", "home", ".ssh/known_hosts"),
        ("note", "workspace", "conf/note.txt"),
    ];
    let mappings = mappings.map(|(key, location, path)| json!({ "secretRef": { "name": "ssh", "key": key }, "location": location, "path": path }));
    let app = world.automatic("app", json!({ "path": "app", "fileMappings": mappings })).await;
    app.until_ready().await;
    world.until_result("app", json!(["fetched", "mapped"])).await;
    app.runs().await;
    assert!(!world.scratch.path(&format!("data/work/{}/.app.home", world.name)).exists());

    world.merge::<Secret>("ssh", json!({ "data": { "note": null } })).await;
    assert_has(&app.until_stalled("TFExecInitFailed").await, "has no key \"note\"");
}

#[tokio::test]
async fn the_cli_configuration_comes_from_a_secret() {
    let world = World::with("resource \"random_pet\" \"it\" {}", "").await;
    let working = world.scratch.read("tofurc");
    world.scratch.write(
        "tofurc",
        &format!(
            "provider_installation {{\n filesystem_mirror {{ path = {:?} }}\n}}",
            world.scratch.path("repo")
        ),
    );
    world.put_secret("cli", json!({ "wrong.txt": working })).await;
    let app = world.automatic("app", json!({ "cliConfigSecretRef": { "name": "cli" } })).await;
    assert_has(&app.until_stalled("TFExecNewFailed").await, "ends in .tfrc");
    world
        .merge::<Secret>(
            "cli",
            json!({ "data": { "wrong.txt": null }, "stringData": { "my.tfrc": working } }),
        )
        .await;
    app.until_ready().await;
}

#[tokio::test]
async fn backend_settings_and_a_cloud_token_reach_init_and_no_message() {
    let world = World::start().await;
    let state = world.scratch.path("a \"${b}\".tfstate");
    world.put_secret("backend", json!({ "path": state, "other": "x" })).await;
    let from = json!([{ "kind": "Secret", "name": "backend", "keys": ["path"] }, { "kind": "ConfigMap", "name": "no", "optional": true }]);
    let spec = json!({ "backendConfig": { "customConfiguration": "backend \"local\" {}" }, "backendConfigsFrom": from });
    let status = world.automatic("app", spec).await.until_ready().await;
    assert_has(&std::fs::read_to_string(&state).unwrap(), "terraform_data");
    assert!(!json!(status).to_string().contains(".tfstate"));

    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let hostname = service.local_addr().unwrap().to_string();
    std::thread::spawn(move || service.incoming().for_each(drop));
    let cloud = json!({ "organization": "o", "hostname": hostname, "token": "cloud-token", "workspaces": { "name": "w" } });
    let status = world
        .named("cloud", json!({ "cloud": cloud }))
        .await
        .until_reason("TFExecInitFailed")
        .await;
    assert_has(&ready(&status).message, &hostname);
    assert!(!world.log(0).contains("cloud-token"));
}
