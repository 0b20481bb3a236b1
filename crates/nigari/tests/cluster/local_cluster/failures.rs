//! Bad variables, and creations that do not finish.

use rustix::process::{Pid, Signal, kill_process_group};

use super::bench::{Bench, shapes};
use crate::support::{assert_has, attempt, eventually, output};

#[tokio::test]
async fn bad_variables_are_refused_and_edits_are_kept() {
    let bench = Bench::new(
        "node_shapes = [{name = \"a\", role = \"control-plane\", memory = \"9000Gi\", cpu = 1}]",
    )
    .await;
    let mut init = bench.command("nigari cluster init");
    // This configuration hides terraform.d, and asks no registry.
    bench.write(
        "tofurc",
        &format!(
            "provider_installation {{\n filesystem_mirror {{ path = {:?} }}\n}}\n",
            bench.path(".kube")
        ),
    );
    let said = String::from_utf8(
        output(init.env("TF_CLI_CONFIG_FILE", bench.path("tofurc")), "").await.stderr,
    )
    .unwrap();
    assert_has(&said, "Trying again with -upgrade");
    assert_has(&said, "warning: node_shapes add up to 9000.0Gi");

    let edited = bench.read("infra/tofu/outputs.tf") + "# Mine.\n";
    bench.write("infra/tofu/outputs.tf", &edited);
    let ended = output(bench.cut_off(&mut bench.command("nigari cluster init")), "").await;
    let said = String::from_utf8(ended.stderr).unwrap();
    assert!(ended.status.success(), "{said}");
    assert_has(&said, "Keeping your outputs.tf");
    assert_has(&said, "does not answer. Install or start it");
    assert_eq!(bench.read("infra/tofu/outputs.tf"), edited);

    let node = |fields: &str| format!("node_shapes=[{{name=\"a\",{fields}}}]");
    for (variable, complaint) in [
        ("cluster_name=Big".to_owned(), "lower-case letters"),
        ("kubernetes_version=1.34".to_owned(), "such as v1.34.3"),
        ("domain=*.example.net".to_owned(), "no wildcard"),
        ("kubeconfig_path=~/.kube/config".to_owned(), "never touches"),
        ("data_root=a:b".to_owned(), "colon"),
        (node("role=\"runner\",memory=\"1Gi\",cpu=1"), "the role control-plane"),
        (node("role=\"control-plane\",memory=\"1GB\",cpu=1"), "in Mi or Gi"),
        (node("role=\"control-plane\",memory=\"1Gi\",cpu=0"), "at least 0.1"),
    ] {
        assert_has(&bench.try_tofu(&format!("plan -var {variable}")).await.unwrap_err(), complaint);
    }
    assert!(!bench.path("infra/data").exists());
}

#[tokio::test]
async fn a_creation_that_fails_or_is_interrupted_leaves_nothing_and_harms_no_data() {
    let bench = Bench::new(&shapes(0)).await;
    bench.run("nigari cluster init").await;
    bench.write("infra/data/shared/precious", "kept");
    bench.write("infra/data/.nigari-data", &bench.name);
    for signal in [Signal::KILL, Signal::INT] {
        let earlier = bench.containers().await;
        let apply = bench.tofu_command("apply").process_group(0).spawn().unwrap();
        let is_up = async || {
            let now =
                bench.run("docker ps --quiet --filter label=io.x-k8s.kind.cluster=NAME").await;
            (!now.is_empty() && now != earlier).then_some(())
        };
        eventually("a node is up", is_up).await;
        kill_process_group(Pid::from_raw(apply.id().unwrap() as i32).unwrap(), signal).unwrap();
        assert!(!apply.wait_with_output().await.unwrap().status.success());
        // Killed outright, the provider leaves its node to the next apply.
        assert_eq!(bench.containers().await.is_empty(), signal == Signal::INT);
    }
    bench.assert_nothing_is_left().await;

    // HCL for tehcyx/kind, with only the source changed. Its mount is one that has no guard.
    bench.write(
        "own/main.tf",
        &format!(
            r#"
            terraform {{
              required_providers {{
                kind = {{ source = "nigari.local/nigari/kind" }}
              }}
            }}
            resource "kind_cluster" "own" {{
              name       = "{}"
              node_image = "{}"
              kind_config {{
                kind        = "Cluster"
                api_version = "kind.x-k8s.io/v1alpha4"
                node {{
                  role                   = "control-plane"
                  kubeadm_config_patches = ["kind: ClusterConfiguration\nkubernetesVersion: v0.0.1\n"]
                  extra_mounts {{
                    host_path      = "../infra/data/shared"
                    container_path = "/var/shared"
                    propagation    = "Bidirectional"
                  }}
                }}
              }}
            }}
            output "endpoint" {{ value = kind_cluster.own.endpoint }}
            "#,
            bench.name,
            nigari_testbed::NODE_IMAGE
        ),
    );
    bench.run("nigari cluster init --provider-only own").await;
    attempt(bench.command("tofu init").current_dir(bench.path("own")), "").await.unwrap();
    let failure = attempt(&mut bench.command("tofu -chdir=own apply -no-color -auto-approve"), "")
        .await
        .unwrap_err();
    assert_has(&failure, "nothing is left of the cluster");
    assert_has(&failure, "kubeadm");
    bench.assert_nothing_is_left().await;
    assert_eq!(bench.read("infra/data/shared/precious"), "kept");
}
