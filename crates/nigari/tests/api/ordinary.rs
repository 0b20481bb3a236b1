//! Input as people save it gives what clean input gives, or a message that names the cause.

use std::fs;

use serde_json::json;

use crate::{
    support::{NIGARI, assert_has, attempt, command, space::ready},
    world::World,
};

const MODULE: &str =
    "variable \"a\" { default = \"clean\" }\noutput \"result\" {\n  value = jsonencode(var.a)\n}\n";
const AS_JSON: &str = r#"{"output": {"result": {"value": "\"clean\""}}}"#;

fn from_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

fn utf16(text: &str) -> Vec<u8> {
    from_windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn modules_and_variables_apply_however_they_are_saved() {
    let world = World::start().await;
    let (repository, url) = (world.scratch.path("repo"), world.scratch.url());
    let unset = MODULE.replace("clean", "unset");
    fs::write(repository.join("wide.tfvars"), utf16("a = \"clean\"\n")).unwrap();
    std::os::unix::fs::symlink("mes modules/réseau", repository.join("link")).unwrap();
    world.scratch.git("checkout --quiet -b team/a/b").await;
    let caller =
        "module \"m\" { source = \"../link\" }\noutput \"result\" { value = module.m.result }";
    let files = [
        ("windows/main.tf", &*from_windows(MODULE)),
        ("json/main.tf.json", AS_JSON),
        ("tofu/main.tofu", MODULE),
        ("tofu/main.tf", "ignored {"),
        ("tofu/backend_override.tofu", "terraform {\n backend \"local\" {}\n}"),
        ("template/main.tf.tpl", &from_windows(MODULE)),
        ("template/main.tofu", &unset),
        ("mes modules/réseau/main.tf", MODULE),
        ("caller/main.tf", caller),
        ("unset/main.tf", &unset),
        ("marked.tfvars.JSON", &from_windows("{\"a\": \"clean\"}\n")),
    ];
    world.scratch.commit(&files).await;
    let in_cluster = json!({ "secretSuffix": "tofu", "inClusterConfig": true });
    let long_name = "long".repeat(60);
    let cases = [
        ("windows", json!({ "path": "windows/" })),
        ("json", json!({ "path": "./json" })),
        ("tofu", json!({ "path": "/tofu", "backendConfig": in_cluster })),
        ("template", json!({ "path": "template" })),
        ("accents", json!({ "path": "./mes modules/réseau/" })),
        ("linked", json!({ "path": "link" })),
        ("caller", json!({ "path": "caller" })),
        ("wide", json!({ "path": "unset", "tfVarsFiles": ["wide.tfvars"] })),
        ("marked", json!({ "path": "unset", "tfVarsFiles": ["./marked.tfvars.JSON"] })),
        (&long_name, json!({ "path": "json", "guard": { "holdActions": ["delete"] } })),
    ];
    let spellings = [url.clone(), format!("{url}/"), format!("{url}/.git\n")];
    for ((name, spec), url) in cases.iter().zip(spellings.iter().cycle()) {
        let mut spec = spec.clone();
        spec["git"] = json!({ "url": url, "ref": { "branch": "team/a/b" } });
        world.automatic(name, spec).await;
    }
    for (name, _) in cases {
        world.until_result(name, json!("clean")).await;
    }
}

#[tokio::test]
async fn what_the_engine_refuses_is_explained() {
    let world = World::start().await;
    let checked = "variable \"token\" {\n validation {\n  condition = length(var.token) == 8\n  error_message = \"Denied.\"\n }\n}";
    let random = "resource \"random_id\" \"a\" { byte_length = 1 }";
    let foreign_lock = format!(
        "provider \"registry.opentofu.org/hashicorp/random\" {{\n  version = \"3.9.0\"\n  hashes = [\"h1:{}=\"]\n}}\n",
        "A".repeat(43)
    );
    let files = [
        ("echoed/main.tf", checked),
        ("echoed/é.auto.tfvars", ""),
        ("locked/main.tf", random),
        ("locked/.terraform.lock.hcl", &foreign_lock),
        ("marked/main.tf.json", &from_windows(AS_JSON)),
        ("envs/comma.json", "{\n\"token\": \"12345678\",\n}"),
    ];
    world.scratch.commit(&files).await;
    fs::create_dir(world.scratch.path("repo/wide")).unwrap();
    fs::write(world.scratch.path("repo/wide/main.tf"), utf16(MODULE)).unwrap();
    world.scratch.commit(&[]).await;
    world.put_secret("token", json!({ "token": "12345678\n" })).await;
    let from_secret = json!([{ "kind": "Secret", "name": "token" }]);
    for (path, reason, words) in [
        ("echoed", "TFExecPlanFailed", ["Denied.", "gives to token ends in a line break"]),
        ("locked", "TFExecInitFailed", ["hashicorp/random", "made on another platform"]),
        ("marked", "TFExecInitFailed", ["main.tf.json", "byte-order mark"]),
        ("wide", "TFExecInitFailed", ["main.tf", "UTF-8"]),
    ] {
        let spec = json!({ "path": path, "varsFrom": from_secret, "retryInterval": "1h" });
        let status = world.named(path, spec).await.until_reason(reason).await;
        words.iter().for_each(|part| assert_has(&ready(&status).message, part));
    }

    let spec =
        json!({ "path": "echoed", "tfVarsFiles": ["envs/comma.json"], "retryInterval": "1h" });
    let status = world.named("comma", spec).await.until_reason("TFExecInitFailed").await;
    let message = &ready(&status).message;
    assert_has(message, "envs/comma.json line 2: Trailing comma");
    assert!(!message.contains("auto.tfvars") && !message.contains("byte-order"), "{message}");
}

#[tokio::test]
async fn a_misspelt_flag_value_or_field_is_named_with_the_nearest() {
    let world = World::start().await;
    assert_has(&world.exits(2, "get --wacth").await, "'--watch'");

    let mut install = command(NIGARI);
    let values = from_windows("runner:\n  pool:\n    idleTimeuot: 1m\n");
    let said = attempt(install.args(["install", "--export", "-f-"]), &values).await.unwrap_err();
    assert_has(&said, "'idleTimeuot' not allowed; did you mean idleTimeout?");

    let manifest = "---\nkind: Terminal\nspec:\n  host:\n    pod: {nodeSelecter: {}}\n---\n";
    let file = world.scratch.path("my terminal.yaml");
    fs::write(&file, utf16(manifest)).unwrap();
    let said = attempt(world.cli("terminal open -f").arg(file).args(["--", "true"]), "")
        .await
        .unwrap_err();
    assert_has(&said, "spec.host.pod.nodeSelecter is no field; did you mean nodeSelector?");
}
