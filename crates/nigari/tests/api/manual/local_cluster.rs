//! What the local cluster's module does before it needs Docker.

use serde_json::{Value, json};

use crate::{
    support::{NIGARI, assert_has, at_home, attempt, command, output, tools},
    world::Scratch,
};

#[tokio::test]
async fn settings_hold_old_data_stays_and_a_destroy_shows_no_key() {
    let scratch = Scratch::new().await;
    let tofu = tools().await.path("tofu").unwrap();
    let path = format!("{}:{}", tofu.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let run = async |program: &str, line: &str| {
        let mut command = command(program);
        at_home(&mut command, &scratch.path("")).args(line.split(' ')).env("PATH", &path);
        command.env("DOCKER_HOST", format!("unix://{}", scratch.path("absent.sock").display()));
        let joined = |said: String| Vec::from_iter(said.split_whitespace()).join(" ");
        attempt(&mut command, "").await.map(joined).map_err(joined)
    };
    let tofu = async |line: &str| run("tofu", &format!("-chdir=infra/tofu {line} -no-color")).await;
    let apply = "apply -auto-approve -target=kind_data_directory.this";
    let settings = |root: &str| {
        let text = format!("cluster_name = \"mine\"\ndata_root = \"../{root}\"\n");
        scratch.write("infra/tofu/tofu.tfvars", &text);
    };

    run(NIGARI, "cluster init").await.unwrap();
    settings("first");
    tofu(apply).await.unwrap();
    assert_eq!(scratch.read("infra/first/.nigari-data"), "mine\n");

    scratch.write("infra/first/shared/precious", "kept");
    scratch.write("infra/theirs/shared/file", "");
    settings("theirs");
    assert_has(&tofu(apply).await.unwrap_err(), "was not made by this module");
    settings("second");
    assert_has(&tofu(apply).await.unwrap(), "first/shared as it is");
    assert_eq!(scratch.read("infra/second/.nigari-data"), "mine\n");
    assert_eq!(scratch.read("infra/first/shared/precious"), "kept");

    scratch.write("infra/tofu/tofu.tfvars", "# Mine.\rdata_root = \"../second\"\r");
    assert_has(&tofu("plan").await.unwrap_err(), "Save it with LF or CRLF");
    settings("second");

    // As in a checkout that was updated without `init`.
    scratch.remove("infra/tofu/zz-tofu.auto.tfvars");
    assert_has(&tofu("plan").await.unwrap_err(), "ignore cluster_name, data_root in tofu.tfvars");
    tofu("plan -var-file=tofu.tfvars").await.unwrap();
    let shapes = "# domain = \"old\"\nnode_shapes = [\n  \
        { name = \"one\", role = \"control-plane\", memory = \"4Gi\", cpu = 2 },\n]\n";
    scratch.write("infra/tofu/tofu.tfvars", shapes);
    assert_has(&tofu("plan").await.unwrap_err(), "ignore name in tofu.tfvars");
    tofu("plan -var-file=tofu.tfvars").await.unwrap();
    settings("second");
    run(NIGARI, "cluster init").await.unwrap();

    let file = "infra/tofu/terraform.tfstate";
    let mut state: Value = serde_json::from_str(&scratch.read(file)).unwrap();
    let mut cluster = state["resources"][0].clone();
    let attributes = json!({ "name": "mine", "client_key": "hush", "kubeconfig": "hush" });
    cluster["type"] = "kind_cluster".into();
    cluster["instances"] = json!([{ "schema_version": 1, "attributes": attributes }]);
    state["resources"].as_array_mut().unwrap().push(cluster);
    scratch.write(file, &state.to_string());
    let plan = tofu("plan -destroy -refresh=false").await.unwrap();
    assert_has(&plan, "client_key = (sensitive value)");
    assert!(!plan.contains("hush"), "{plan}");
}

/// Installs a shell script as `program`, and returns a `PATH` that leads to it.
async fn stand_in(scratch: &Scratch, program: &str, script: &str) -> String {
    scratch.write("script", &format!("#!/bin/sh\n{script}"));
    let bin = scratch.path("bin");
    let mut install = command("install");
    attempt(install.arg("-D").args([scratch.path("script"), bin.join(program)]), "").await.unwrap();
    format!("{}:{}:/usr/bin:/bin", bin.display(), tools().await.dir().display())
}

#[tokio::test]
async fn the_engine_is_chosen_as_kind_chooses_and_a_cluster_stays_with_its_own() {
    let scratch = Scratch::new().await;
    let engine = |version: &str| format!(r#"[ "$1" = -v ] && echo {version} version 5.8.2"#);
    stand_in(&scratch, "podman", &engine("podman")).await;
    let path = stand_in(&scratch, "docker", &engine("Docker")).await;
    let run = async |named: &str, program: &str, line: &str| {
        let mut command = command(program);
        at_home(&mut command, &scratch.path("")).args(line.split(' ')).env("PATH", &path);
        let ended = output(command.env("KIND_EXPERIMENTAL_PROVIDER", named), "").await;
        let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        Vec::from_iter(said.split_whitespace()).join(" ")
    };
    let status = async |named| run(named, NIGARI, "cluster status").await;

    assert_has(&run("podman", NIGARI, "cluster init").await, "Podman does not answer");
    assert_has(&status("unheard-of").await, "`docker ps` failed");
    assert_has(&status("nerdctl").await, "set it to docker or podman");
    stand_in(&scratch, "docker", &engine("podman")).await;
    assert_has(&status("").await, "`podman ps` failed");
    assert_has(&status("docker").await, "`docker ps` failed");

    // Both engines answer now, and have no containers. The first state is an earlier release's.
    for program in ["docker", "podman"] {
        stand_in(&scratch, program, "").await;
    }
    for (recorded, other, remedy) in [(None, "podman", "docker"), (Some("podman"), "", "podman")] {
        let attributes = json!({ "name": "cicd", "engine": recorded });
        let cluster = json!({
            "mode": "managed", "type": "kind_cluster", "name": "this",
            "provider": "provider[\"nigari.local/nigari/kind\"]",
            "instances": [{ "schema_version": 1, "attributes": attributes }],
        });
        let state = json!({ "version": 4, "resources": [cluster] });
        scratch.write("infra/tofu/terraform.tfstate", &state.to_string());
        let remedy = format!("`export KIND_EXPERIMENTAL_PROVIDER={remedy}`");
        assert_has(&status(other).await, &remedy);
        for line in ["plan", "destroy -auto-approve -refresh=false"] {
            let line = format!("-chdir=infra/tofu {line} -no-color");
            assert_has(&run(other, "tofu", &line).await, &remedy);
        }
    }
}

#[tokio::test]
async fn on_docker_desktop_init_names_the_setting_that_turns_propagation_off() {
    let scratch = Scratch::new().await;
    let docker = r#"case "$*" in
            -v) echo Docker version 28.0.0;;
            *OperatingSystem*) echo Docker Desktop;;
            info*) echo '{"MemTotal": 99000000000, "NCPU": 32}';;
        esac"#;
    let path = stand_in(&scratch, "docker", docker).await;
    let init = async || {
        let mut init = command(NIGARI);
        at_home(&mut init, &scratch.path("")).args(["cluster", "init"]).env("PATH", &path);
        let ended = output(&mut init, "").await;
        assert!(ended.status.success(), "{ended:?}");
        String::from_utf8(ended.stderr).unwrap()
    };
    assert_has(&init().await, "Set `propagate_mounts = false` in tofu.tfvars");
    scratch.write("infra/tofu/tofu.tfvars", "propagate_mounts = false\n");
    let said = init().await;
    assert!(!said.contains("warning"), "{said}");
}
