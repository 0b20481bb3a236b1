//! `set init`, judged by the members that its set gives.

use serde_json::{Value, json};

use crate::{
    support::{NIGARI, assert_has, attempt, output},
    world::Scratch,
};

fn s3(key: &str, reads: &[&str]) -> String {
    let read = |(at, key): (usize, &&str)| {
        format!(
            "data \"terraform_remote_state\" \"r{at}\" {{\n backend = \"s3\"\n config = {{ bucket = \"b\", key = \"{key}\", region = var.region }}\n}}\n"
        )
    };
    let own =
        format!("terraform {{\n backend \"s3\" {{\n bucket = \"b\"\n key = \"{key}\"\n}}\n}}\n");
    own + &String::from_iter(reads.iter().enumerate().map(read))
}

#[tokio::test]
async fn a_first_set_has_the_root_modules_their_backends_stages_and_dependencies() {
    let scratch = Scratch::new().await;
    let calls = "module \"m\" { source = \"../shared\" }\n";
    let files = [
        ("infra/prod/Core_Net/main.tf", &*s3("prod/net", &[])),
        (
            "infra/prod/app/main.tf",
            &(s3("prod/app", &["prod/net", "dev/net", "elsewhere"]) + calls),
        ),
        ("infra/prod/shared/main.tf", ""),
        ("infra/dev/Core_Net/main.tf", &s3("dev/net", &[])),
        ("infra/dev/eu/scratch/main.tf", ""),
        ("infra/dev/app/.terraform/modules/x/main.tf", ""),
        ("modules/unused/main.tf", ""),
    ];
    scratch.commit(&files).await;
    scratch.git("remote add origin https://ann:hunter2@git.example/infra.git").await;
    let nigari = |line: &str| {
        let mut nigari = scratch.command(NIGARI);
        nigari.current_dir(scratch.path("repo/infra")).args(line.split(' ')).args(["-n", "home"]);
        nigari
    };
    let ended = output(&mut nigari("set init"), "").await;
    let [set, warnings] = [ended.stdout, ended.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_has(&warnings, "infra/prod/app reads a state whose module is not known");
    assert_has(&warnings, "nigari state push dev-eu-scratch");
    assert_has(&set, "{name: prod, selector: {matchLabels: {env: prod}}, manual: true}");
    assert!(!set.contains("hunter2"));

    let rendered: Value =
        serde_json::from_str(&attempt(&mut nigari("set render - -o json"), &set).await.unwrap())
            .unwrap();
    let members = rendered["items"].as_array().unwrap().iter();
    let members = members.map(|it| {
        json!([
            it["metadata"]["name"],
            it["spec"]["backendConfig"]["disable"],
            it["spec"]["dependsOn"]
        ])
    });
    let after = json!([{ "name": "dev-core-net" }, { "name": "prod-core-net" }]);
    let wanted = json!([
        ["dev-core-net", true, null],
        ["dev-eu-scratch", false, null],
        ["prod-core-net", true, null],
        ["prod-app", true, after]
    ]);
    assert_eq!(Value::from_iter(members), wanted);
}
