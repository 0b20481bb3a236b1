//! `Terraform` objects at each point of their work when the upgrade comes.

use std::collections::{BTreeMap, BTreeSet};

use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use nigari_api::{Run, names::RECONCILE_REQUEST};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{effects::Effects, now, then};
use crate::{
    site::Site,
    support::{
        assert_has, eventually,
        flux::{Artifact, Flux},
        git,
        space::Stack,
        write_files,
    },
};

const SETTLED: [&str; 3] = ["settled", "settled-git", "dependant"];
const PENDING: [&str; 2] = ["pending", "pending-git"];
/// Its plan is approved while it is suspended, so the `Approval` is the earlier release's.
const APPROVED: &str = "approved";
const APPLYING: &str = "applying";

fn manual() -> impl Iterator<Item = &'static str> {
    PENDING.into_iter().chain([APPROVED])
}

fn all() -> impl Iterator<Item = &'static str> {
    SETTLED.into_iter().chain(manual()).chain([APPLYING])
}

pub struct Objects<'a> {
    site: &'a Site,
    effects: Effects,
    repository: TempDir,
    before: BTreeMap<&'static str, Before>,
    outputs: Option<BTreeMap<String, String>>,
}

/// What the earlier release had for one object.
struct Before {
    plan: Option<String>,
    runs: BTreeSet<String>,
    state: Value,
    backups: String,
    /// Its first run's name and log.
    log: (String, String),
}

impl<'a> Objects<'a> {
    /// Has the earlier release apply each object once, and begin a second round for those that move.
    pub async fn set_up(site: &'a Site) -> Self {
        let (effects, repository) = (Effects::serve(site.env.host_ip).await, TempDir::new());
        let (before, outputs) = Default::default();
        let mut this = Self { site, effects, repository: repository.unwrap(), before, outputs };
        this.commit("first", |_| 1).await;
        let url = git::serve(this.repository.path().to_owned(), site.env.host_ip, None).await;
        for name in all() {
            this.create(name, &url).await;
        }
        this.outputs = site.secret("outputs").await;
        assert!(this.outputs.is_some());
        let mut states = BTreeMap::new();
        for name in all() {
            states.insert(name, then(site, &format!("state pull {name}")).await);
        }

        this.effects.hold(Some(APPLYING));
        let revisions = this.commit("second", |name| if SETTLED.contains(&name) { 1 } else { 2 });
        let revisions = revisions.await;
        for name in manual() {
            this.stack(name).until_pending(None).await;
            this.stack(name).runs().await;
        }
        this.until_at(SETTLED, &revisions).await;
        then(site, &format!("suspend {APPROVED}")).await;
        then(site, &format!("approve {APPROVED}")).await;
        let has_begun = async || (this.effects.of(APPLYING) == [1, 2]).then_some(());
        eventually("the second apply has begun", has_begun).await;

        for (name, state) in states {
            let runs = this.runs(name).await;
            let first = runs.iter().min_by_key(|it| it.creation_timestamp()).unwrap().name_any();
            let before = Before {
                plan: this.stack(name).get().await.status.unwrap().plan.pending,
                runs: runs.iter().map(Run::name_any).collect(),
                state: serde_json::from_str(&state).unwrap(),
                backups: then(site, &format!("state backups {name}")).await,
                log: (first.clone(), then(site, &format!("logs --run {first}")).await),
            };
            this.before.insert(name, before);
        }
        this
    }

    async fn create(&self, name: &str, url: &str) {
        let (site, stack, is_git) = (self.site, self.stack(name), name.ends_with("-git"));
        let source =
            if is_git { format!("--git {url}") } else { "--source GitRepository/infra".to_owned() };
        let line = format!("create {name} {source} --path {name} --interval 24h --export");
        let mut object: Value = serde_saphyr::from_str(&then(site, &line).await).unwrap();
        let is_manual = manual().any(|it| it == name);
        let mut spec = match name {
            "settled" => json!({ "writeOutputsToSecret": { "name": "outputs" } }),
            "dependant" => json!({
                "dependsOn": [{ "name": "settled" }],
                "varsFrom": [{ "kind": "Secret", "name": "outputs" }],
            }),
            _ => json!({ "vars": [{ "name": "word", "value": name }] }),
        };
        spec["approvePlan"] = if is_manual { "" } else { "auto" }.into();
        // Otherwise the provisioner makes every file of the source count.
        spec["changeDetection"] = json!({ "skip": "Always" });
        if is_git {
            spec["git"] = json!({ "interval": "2s" });
        }
        json_patch::merge(&mut object["spec"], &spec);
        site.put::<nigari_api::Terraform>(name, object).await;
        if is_manual {
            stack.until_pending(None).await;
            then(site, &format!("approve {name} --wait")).await;
        }
        stack.until_ready().await;
        stack.runs().await;
        assert_eq!(self.effects.of(name), [1]);
    }

    /// Checks that today's release ends what the earlier one began, and does nothing else.
    pub async fn judge(&self) {
        assert_eq!(self.runs(APPLYING).await.len(), 2);
        self.effects.hold(None);
        self.stack(APPLYING).until_reason("TerraformAppliedSucceed").await;
        assert_eq!(self.stack(APPLYING).results().await, ["Applied", "Applied"]);

        for name in manual() {
            let plan = self.before[name].plan.as_deref().unwrap();
            assert_eq!(self.effects.of(name), [1], "{name}");
            assert_has(&now(self.site, &format!("show plan {name}")).await, "must be replaced");
            let line = match name {
                APPROVED => format!("resume {name}"),
                _ => format!("approve {name} --plan {plan} --wait"),
            };
            now(self.site, &line).await;
            if name == APPROVED {
                self.answer_as_flux().await;
            }
            let status = self.stack(name).until_reason("TerraformAppliedSucceed").await;
            assert_eq!(status.plan.last_applied.as_deref(), Some(plan), "{name}");
        }

        // An object that takes a new revision's name has had a whole pass of today's manager.
        let round = |name: &str| if SETTLED.contains(&name) { 1 } else { 2 };
        self.until_at(all(), &self.commit("third", round).await).await;
        for name in all() {
            let (before, runs) = (&self.before[name], self.stack(name).runs().await);
            let (old, new): (Vec<_>, Vec<_>) =
                runs.iter().partition(|it| before.runs.contains(&it.name_any()));
            assert_eq!(old.len(), before.runs.len(), "{name} has lost a run");
            assert_eq!(new.len(), manual().filter(|it| *it == name).count(), "{name}: {new:#?}");
            self.check(name, round(name)).await;
            let (run, log) = &before.log;
            assert_has(log, "terraform_data.it");
            assert_eq!(&now(self.site, &format!("logs --run {run}")).await, log);
            let backups = now(self.site, &format!("state backups {name}")).await;
            for line in before.backups.lines().skip(1) {
                assert_has(&backups, line.split_whitespace().next().unwrap());
            }
        }
        assert_eq!(self.site.secret("outputs").await, self.outputs);

        // Only the provisioner from Git could see something new: the changelog's `.git`.
        let revisions = self.commit("fourth", |_| 2).await;
        self.stack("settled-git").until_pending(None).await;
        let shown = now(self.site, "approve settled-git").await;
        assert_has(&shown, "since an upgrade of Nigari, and it now sees its files, and .git");
        self.until_at(SETTLED, &revisions).await;
        for name in SETTLED {
            self.check(name, 2).await;
        }
    }

    /// A new manager cannot tell whether an edit has switched the source, so it asks Flux to read it.
    async fn answer_as_flux(&self) {
        let sources = Flux::api(self.site, "GitRepository");
        let asked = async || {
            sources.get("infra").await.unwrap().annotations().get(RECONCILE_REQUEST).cloned()
        };
        let request = eventually("Flux is asked to read the source", asked).await;
        let answer = Patch::Merge(json!({ "status": { "lastHandledReconcileAt": request } }));
        sources.patch_status("infra", &PatchParams::default(), &answer).await.unwrap();
    }

    /// Each round up to `round` was applied once, to the state that the earlier release began.
    async fn check(&self, name: &str, round: u32) {
        assert_eq!(self.effects.of(name), Vec::from_iter(1..=round), "{name}");
        let (first, pulled) = (&self.before[name].state, format!("state pull {name}"));
        let state: Value = serde_json::from_str(&now(self.site, &pulled).await).unwrap();
        assert_eq!([&state["lineage"], &state["outputs"]], [&first["lineage"], &first["outputs"]]);
        match round {
            1 => assert_eq!(&state, first, "{name}"),
            _ => assert!(state["serial"].as_i64() > first["serial"].as_i64(), "{name}"),
        }
        let applied = &state["resources"][0]["instances"][0]["attributes"]["triggers_replace"];
        assert_eq!(applied["value"], round, "{name}");
        let known = self.stack(name).get().await.status.unwrap().state.unwrap();
        assert_eq!(
            json!([known.lineage, known.serial]),
            json!([state["lineage"], state["serial"]])
        );
    }

    /// Publishes each object's module at its round. Returns the revisions in Flux and in Git.
    async fn commit(&self, note: &str, round: impl Fn(&str) -> u32) -> [String; 2] {
        let module = |name| (format!("{name}/main.tf"), self.effects.module(name, round(name)));
        let modules = Vec::from_iter(all().map(module));
        let mut files = Vec::from_iter(modules.iter().map(|(path, text)| (&**path, &**text)));
        files.push(("README.md", note));
        let (artifact, repository) = (Artifact::of(&files), self.repository.path());
        self.site.flux.publish(self.site, "GitRepository", "infra", &artifact).await;
        write_files(repository, &files);
        git::commit_all(repository).await;
        [artifact.revision, git::git(repository, "rev-parse HEAD").await]
    }

    async fn until_at(&self, names: impl IntoIterator<Item = &str>, revisions: &[String; 2]) {
        for name in names {
            self.stack(name).until_ready_at(&revisions[usize::from(name.ends_with("-git"))]).await;
            self.stack(name).runs().await;
        }
    }

    /// Also those that are open.
    async fn runs(&self, name: &str) -> Vec<Run> {
        self.site.list::<Run>("").await.into_iter().filter(|it| it.spec.terraform == name).collect()
    }

    fn stack(&self, name: &str) -> Stack {
        Stack { space: self.site.space.clone(), name: name.to_owned() }
    }
}
