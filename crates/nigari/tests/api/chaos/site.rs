//! An installation of its own: a control plane, a bucket, and three teams' namespaces.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs,
    path::PathBuf,
};

use kube::Api;
use nigari_api::{Run, Terraform, TerraformSet, names::RUN_RESULT};
use nigari_base::{digest::random_hex, sharding::Parts};
use nigari_store::state_secret::{StateSecret, unpack_state};
use nigari_tools::control_plane::ControlPlane;
use serde_json::{Value, json};
use tokio::sync::RwLock;

use super::{faults::Fault, ledger::MODULE, relay::Lines};
use crate::{
    state_store::bucket::Bucket,
    support::{
        attempt, command, eventually, kept_dir,
        plane::{Plane, with_crds},
        space::Stack,
    },
    terminals::garden::control_plane,
    world::World,
};

pub struct Site {
    /// The managers' own namespace and directory, with the ledger.
    pub system: World,
    /// Its repository makes a state of several slices.
    pub vault: World,
    /// It is in another replica's share than the other two.
    pub office: World,
    pub platform: World,
    /// No fault but an outage comes between this and the API server.
    pub admin: Plane,
    /// People hold it for reading during a turn, and an outage for writing.
    pub plane: RwLock<ControlPlane>,
    pub to_api: Lines,
    pub to_bucket: Lines,
    /// The flags and variables that lead to the bucket.
    pub archive: String,
    /// The worst that was done to each runner, by its process id.
    pub harmed: RefCell<HashMap<i32, Fault>>,
    /// Whether a runner that was given up may still build something.
    pub is_haunted: Cell<bool>,
    /// It is kept after a failure.
    pub logs: PathBuf,
    bucket: Bucket,
}

/// Returns `text` with a relay's address in the place of `address`.
async fn relayed(lines: &Lines, text: &str, address: &str) -> String {
    let (relay, serve) = lines.relay(address.parse().unwrap()).await;
    tokio::spawn(serve);
    text.replace(address, &relay.to_string())
}

async fn team(system: &World, parts: Parts, noise: &str) -> World {
    loop {
        let team = system.neighbour().await;
        if parts.has(&team.name) {
            team.scratch.commit(&[("main.tf", MODULE), ("version", "0"), ("noise", noise)]).await;
            return team;
        }
    }
}

impl Site {
    pub async fn start(name: &str) -> Self {
        let logs = kept_dir(&format!("{name}-{}", nigari_testing::seed()));
        let _ = fs::remove_dir_all(&logs);
        fs::create_dir(&logs).unwrap();
        let (plane, bucket) =
            tokio::join!(async { with_crds(control_plane(name).await).await }, Bucket::start());
        let admin = Plane::at(plane.kubeconfig()).await;
        let mut system = World::without_manager(plane.kubeconfig()).await;
        let half = Parts::ALL.first(64);
        let vault = team(&system, half, &random_hex(1 << 20).unwrap()).await;
        let office = team(&system, Parts::ALL - half, "").await;
        let platform = team(&system, half, "").await;

        let (to_api, to_bucket) = (Lines::default(), Lines::default());
        let server = admin.config.cluster_url.authority().unwrap().as_str();
        let direct = fs::read_to_string(plane.kubeconfig()).unwrap();
        system.scratch.write("kubeconfig", &relayed(&to_api, &direct, server).await);
        system.kubeconfig = system.scratch.path("kubeconfig");
        system.scratch.write("keys", &"5a".repeat(32));
        let endpoint = bucket.variables().find_map(|it| it.1.strip_prefix("http://")).unwrap();
        let archive = relayed(&to_bucket, &bucket.environment, endpoint).await;
        let keys = system.scratch.path("keys");
        let archive = format!(
            "{archive} NIGARI_ARCHIVE_URL=s3://archive/prod NIGARI_ARCHIVE_KEY_FILE={}",
            keys.display()
        );
        Self {
            system,
            vault,
            office,
            platform,
            admin,
            plane: RwLock::new(plane),
            to_api,
            to_bucket,
            archive,
            harmed: RefCell::default(),
            is_haunted: Cell::new(false),
            logs,
            bucket,
        }
    }

    /// An administrator's command, which no relay comes between.
    pub async fn cli(&self, stack: &Stack, line: &str) -> Result<String, String> {
        let mut cli = command(&self.system.program);
        cli.envs(self.archive.split(' ').filter_map(|it| it.split_once('=')));
        cli.envs(self.bucket.variables()).env("KUBECONFIG", &self.admin.kubeconfig);
        attempt(cli.args(["-n", &stack.space.name]).args(line.split_whitespace()), "").await
    }

    pub async fn objects(&self) -> Vec<Terraform> {
        Api::all(self.admin.client.clone()).list(&Default::default()).await.unwrap().items
    }

    /// For the message of a failure.
    pub async fn outlook(&self) -> String {
        let _no_outage = self.plane.read().await;
        let objects = self.objects().await.into_iter().map(|it| (it.metadata.name, it.status));
        let sets = self.platform.list::<TerraformSet>("").await.into_iter().map(|it| it.status);
        let open = kube::api::ListParams::default().labels(&format!("!{RUN_RESULT}"));
        let runs = Api::<Run>::all(self.admin.client.clone()).list(&open).await.unwrap().items;
        let shells = self.admin.get("/apis/dashboard.gardener.cloud/v1alpha1/terminals").await;
        format!("{:#}", json!([Vec::from_iter(objects), Vec::from_iter(sets), runs, shells]))
    }
}

/// Null if there is none yet.
pub async fn stored_state(stack: &Stack) -> Value {
    let secret = StateSecret {
        namespace: stack.space.name.clone(),
        workspace: "default".into(),
        suffix: stack.name.clone(),
    };
    // A write may come between the reads of two slices.
    let read = async || {
        secret.read(&stack.space.client).await.inspect_err(|it| assert!(!it.permanent, "{it}")).ok()
    };
    let stored = eventually("the state is read", read).await.filter(|it| !it.packed.is_empty());
    stored
        .map_or(Value::Null, |it| serde_json::from_str(&unpack_state(&it.packed).unwrap()).unwrap())
}

/// The id and the stamp of a state's thing, unless that is tainted.
pub fn tracked_thing(state: &Value) -> Option<(&str, &str)> {
    let thing = state["resources"].as_array()?.iter().find(|it| it["name"] == "thing")?;
    let attributes =
        &Some(&thing["instances"][0]).filter(|it| it["status"].is_null())?["attributes"];
    attributes["id"].as_str().zip(attributes["input"]["value"].as_str())
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = fs::copy(self.system.scratch.path("ledger"), self.logs.join("ledger"));
            eprintln!("The logs are in {}", self.logs.display());
        } else {
            fs::remove_dir_all(&self.logs).unwrap();
        }
    }
}
