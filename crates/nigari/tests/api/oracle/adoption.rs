//! A team's monorepo on the real AWS provider, from applies by hand to a set.

use std::collections::BTreeMap;

use futures::future::join_all;
use rustix::process::{Signal, kill_process_group};
use serde_json::{Value, json};

use super::{
    aws::Aws,
    object::pod_template,
    tree::{Tree, fixture},
};
use crate::{
    sets::{guide::example_set, until_set},
    support::{
        assert_has, attempt, eventually, kubectl,
        space::{Stack, ready},
        tools,
    },
    world::{World, shared_kubeconfig},
};

const ENVIRONMENTS: [&str; 3] = ["dev", "staging", "prod"];
/// Each depends on the one before.
const LAYERS: [&str; 3] = ["network", "database", "application"];
/// Nothing in a request for an address would make AWS refuse a second one.
const ADDRESSES: &str = r#"
resource "aws_eip" "first" {
  tags = { Name = "first" }
}

resource "aws_eip" "second" {
  tags       = { Name = "second" }
  depends_on = [aws_eip.first]
}
"#;
const ALLOCATE: &str = "ec2 AllocateAddress";

struct Team {
    world: World,
    aws: Aws,
}

#[tokio::test]
async fn a_monorepo_on_aws_is_taken_over_changed_in_order_and_never_built_twice() {
    let team = Team::start().await;
    join_all(ENVIRONMENTS.map(|environment| team.apply_by_hand(environment))).await;
    let built = ["dynamodb CreateTable", "ec2 CreateSecurityGroup", "ec2 CreateVpc"];
    let (by_hand, things) = (team.changes(), team.things().await);
    assert_eq!(built.map(|action| by_hand[action]), [3; 3]);
    // The commit takes in the lock files.
    let revision = team.world.scratch.commit(&[(".gitignore", ".terraform/\n")]).await;

    let stacks =
        join_all(ENVIRONMENTS.map(|environment| team.take_over(environment, &revision))).await;
    assert_eq!(team.changes(), by_hand);

    let revision = team.world.scratch.commit(&[("modules/tags/owner.txt", "platform\n")]).await;
    join_all(stacks.iter().map(|layers| team.approve_in_order(layers, &revision))).await;
    // Each layer has passed on the owners before it, so none was planned ahead of its turn.
    let owners = "DescribeTags&Filter.1.Name=key&Filter.1.Value.1=Owners";
    assert_eq!(team.aws.describe(owners, "value").await, ["platform/platform/platform"; 3]);

    team.kill_in_mid_create(&stacks[2][2]).await;
    team.hand_over_to_a_set().await;
    assert_eq!(built.map(|action| team.changes()[action]), [3; 3]);
    assert_eq!(team.things().await, things);
}

impl Team {
    async fn start() -> Self {
        let mut world = World::without_manager(shared_kubeconfig().await).await;
        let aws = Aws::start(&world.scratch).await;
        aws.create_bucket("states").await;
        world.start_manager("--log-level=info").await;

        let root = world.scratch.path("repo");
        world.scratch.remove("repo/main.tf");
        Tree::read(&fixture("monorepo/modules")).write(&root.join("modules"));
        for environment in ENVIRONMENTS {
            for layer in LAYERS {
                Tree::read(&fixture("monorepo/every-layer"))
                    .with(Tree::read(&fixture("monorepo").join(layer)))
                    .filled("@ENV@", environment)
                    .filled("@LAYER@", layer)
                    .write(&root.join("envs").join(environment).join(layer));
            }
        }
        Self { world, aws }
    }

    /// What has been done to AWS, apart from the states and their locks.
    fn changes(&self) -> BTreeMap<String, usize> {
        self.aws.changes().into_iter().filter(|(action, _)| !action.starts_with("s3 ")).collect()
    }

    async fn things(&self) -> [Vec<String>; 2] {
        [
            self.aws.describe("DescribeVpcs", "vpcId").await,
            self.aws.describe("DescribeSecurityGroups", "groupId").await,
        ]
    }

    async fn apply_by_hand(&self, environment: &str) {
        let (program, mut handed_on) = (tools().await.path("tofu").unwrap(), Vec::new());
        for layer in LAYERS {
            let tofu = async |line: &str| {
                let mut tofu = self.world.scratch.command(&program);
                tofu.current_dir(
                    self.world.scratch.path(&format!("repo/envs/{environment}/{layer}")),
                );
                tofu.envs(self.aws.environment()).envs(handed_on.clone()).args(line.split(' '));
                attempt(&mut tofu, "").await.unwrap()
            };
            tofu("init").await;
            tofu("apply -auto-approve").await;
            let outputs: BTreeMap<String, Value> =
                serde_json::from_str(&tofu("output -json").await).unwrap();
            let variable = |(name, output): (String, Value)| {
                (format!("TF_VAR_{name}"), output["value"].as_str().unwrap().to_owned())
            };
            handed_on = outputs.into_iter().map(variable).collect();
        }
    }

    async fn take_over(&self, environment: &str, revision: &str) -> Vec<Stack> {
        let mut stacks = Vec::<Stack>::new();
        for layer in LAYERS {
            let name = format!("{environment}-{layer}");
            let mut spec = json!({
                "path": format!("envs/{environment}/{layer}"),
                "dependsOn": Vec::from_iter(stacks.last().map(|it| json!({ "name": it.name }))),
                "writeOutputsToSecret": { "name": name },
                "runnerPodTemplate": pod_template(&self.aws.environment()),
            });
            if layer == "application" {
                spec["varsFrom"] = json!([{ "kind": "Secret", "name": stacks[1].name }]);
            }
            let stack = self.world.named(&name, spec).await;
            assert_has(&stack.until_stalled("BackendAmbiguous").await, "disable");

            stack.edit(json!({ "backendConfig": { "disable": true } })).await;
            let status = stack.until_ready_at(revision).await;
            assert_eq!(ready(&status).reason, "TerraformPlannedNoChanges");
            assert_eq!(status.state.unwrap().resources, 1);
            stacks.push(stack);
        }
        stacks
    }

    async fn approve_in_order(&self, layers: &[Stack], revision: &str) {
        for (index, stack) in layers.iter().enumerate() {
            let plan = stack.until_pending(None).await;
            for later in &layers[index + 1..] {
                assert_eq!(later.get().await.status.unwrap().plan.pending, None);
            }
            let shown = self.world.exits(0, &format!("approve {} --plan {plan}", stack.name)).await;
            assert_has(&shown, "0 to add, 1 to change, 0 to destroy");
            assert_eq!(stack.until_ready_at(revision).await.plan.last_applied, Some(plan));
        }
    }

    /// The example's set takes the nine objects over, and with them a bad commit, its fix and a rename.
    async fn hand_over_to_a_set(&self) {
        let (world, scratch) = (&self.world, &self.world.scratch);
        let (first, set) = (
            scratch.revision().await,
            example_set(world).replace("# backendConfig", "backendConfig"),
        );
        for stack in
            ENVIRONMENTS.iter().flat_map(|env| LAYERS.map(|layer| format!("{env}-{layer}")))
        {
            crate::sets::member(world, &stack).until_ready_at(&first).await;
        }
        kubectl(&world.kubeconfig, &format!("-n {} apply -f -", world.name), &set).await.unwrap();
        until_set(world, "Reconciled", &first).await;

        let commit = async |from: &str, to: &str| {
            let paths = ENVIRONMENTS.map(|env| format!("repo/envs/{env}/application/main.tf"));
            paths
                .iter()
                .for_each(|path| scratch.write(path, &scratch.read(path).replace(from, to)));
            scratch.commit(&[]).await
        };
        let tagged = async || {
            self.aws
                .describe("DescribeTags&Filter.1.Name=key&Filter.1.Value.1=Tier", "value")
                .await
                .len()
        };
        let status = until_set(
            world,
            "MemberFailed",
            &commit("Owners =", "Tier = var.absent, Owners =").await,
        )
        .await;
        assert!(status.stages[1..].iter().all(|it| it.pin.as_ref().unwrap().revision == first));
        let mended = commit("var.absent", "\"web\"").await;
        until_set(world, "AwaitingPromotion", &mended).await;
        assert_eq!(tagged().await, 2);
        world.exits(0, "promote platform prod").await;
        until_set(world, "Reconciled", &mended).await;
        assert_eq!(tagged().await, 3);

        let before = self.changes();
        scratch.git("mv envs/dev/application envs/dev/web").await;
        let renamed = scratch.commit(&[]).await;
        until_set(world, "MemberGone", &renamed).await;
        world.exits(0, "set rename platform dev-application dev-web").await;
        until_set(world, "Reconciled", &renamed).await;
        assert_eq!(self.changes(), before);
    }

    /// The first address is made and not yet in the state. AWS has made the second, and its
    /// answer is on the way.
    async fn kill_in_mid_create(&self, application: &Stack) {
        self.aws.leave_unanswered(ALLOCATE, 2);
        let revision =
            self.world.scratch.commit(&[("envs/prod/application/addresses.tf", ADDRESSES)]).await;
        application.until_pending(None).await;
        application.edit(json!({ "approvePlan": "auto", "retryInterval": "1s" })).await;
        let is_half_done = async || self.changes().get(ALLOCATE).filter(|it| **it == 2).map(drop);
        eventually("both addresses exist", is_half_done).await;
        for runner in self.world.runners() {
            let _ = kill_process_group(runner, Signal::KILL);
        }
        let made = self.aws.describe("DescribeAddresses", "allocationId").await;

        let status = application
            .until("a new plan waits for a person", |status| {
                status.cut_off_run.is_some()
                    && status.plan.pending.is_some()
                    && status.active_run.is_none()
            })
            .await;
        let doubts = json!(status)["inDoubt"].take();
        let doubt = |name: &str| {
            let listed = doubts.as_array().unwrap().iter().find(|it| it["address"] == name);
            listed.unwrap_or_else(|| panic!("{name} is not in {doubts}"))
        };
        assert_eq!(doubt("aws_eip.second")["finished"], false);
        let first = doubt("aws_eip.first")["id"].as_str().unwrap();
        let [second] = &Vec::from_iter(made.iter().filter(|id| *id != first))[..] else {
            panic!("{first} should be one of two in {made:?}")
        };

        let recover = format!("recover {} --import aws_eip.second={second}", application.name);
        self.world.exits(0, &recover).await;
        let status = application.until_ready_at(&revision).await;
        assert_eq!(status.state.unwrap().resources, 3);
        assert_eq!(self.aws.describe("DescribeAddresses", "allocationId").await, made);
        assert_eq!(self.changes()[ALLOCATE], 2);
    }
}
