//! Follows a set's source, keeps each revision, and works out the members at those that are needed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use kube::{Client, ResourceExt};
use nigari_api::{
    Reason, Terraform, TerraformSet, go_duration,
    names::RECONCILE_REQUEST,
    set::Pin,
    terraform::{GitReference, TerraformSpec},
};
use nigari_base::{errors::error_chain, files::blocking, shares::FairSemaphore};
use nigari_generators::Discovered;
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_source::{Availability, Origin, Snapshot};
use nigari_store::pinned::{self, MAX_ARTIFACT_BYTES, MAX_COMMIT_BYTES};
use tokio::time::Instant;

use crate::{
    host::Host,
    model::{Render, Renders},
};

const DEFAULT_POLL: Duration = Duration::from_mins(1);
/// A Secret with Git credentials is not watched, so it is read again this often.
pub(crate) const ORIGIN_LIFE: Duration = Duration::from_mins(1);
const MODULES_AT_ONCE: usize = 4;

pub(crate) struct Revisions {
    host: Arc<dyn Host>,
    client: Client,
    /// Turns for generating members, by namespace.
    turns: Arc<FairSemaphore>,
    set: Key,
    /// What the set's spec gave, with its generation and the time.
    origin: Option<(Option<i64>, Instant, Result<Origin, Problem>)>,
    subscriptions: HashMap<String, Subscription>,
    /// Those that the present pass has used.
    used: HashSet<String>,
    renders: Renders,
    /// The set's generation that they are for.
    rendered_for: Option<i64>,
}

struct Subscription {
    origin: Origin,
    poll: Duration,
    edits: Vec<String>,
    seen: Availability,
}

impl Revisions {
    pub fn new(host: Arc<dyn Host>, client: Client, turns: Arc<FairSemaphore>, set: Key) -> Self {
        let (subscriptions, used, renders) = Default::default();
        Self {
            host,
            client,
            turns,
            set,
            origin: None,
            subscriptions,
            used,
            renders,
            rendered_for: None,
        }
    }

    pub fn forget_origin(&mut self) {
        self.origin = None;
    }

    /// Resolves once a fetch has given something other than the last pass saw.
    pub async fn until_changed(&self) {
        let sources = self.host.sources();
        loop {
            let fetched = sources.any_fetched();
            let has_changed = |(name, it): (&String, &Subscription)| match (
                sources.want_after(name, it.origin.clone(), it.poll, it.edits.clone()),
                &it.seen,
            ) {
                (Availability::Fetching, Availability::Fetching) => false,
                (now, seen) => !now.same_as(seen),
            };
            if self.subscriptions.iter().any(has_changed) {
                return;
            }
            fetched.await;
        }
    }

    /// The name has a colon, which no object's can.
    fn subscriber(&self, purpose: &str) -> String {
        format!("{}/set:{}/{purpose}", self.set.namespace, self.set.name)
    }

    /// `None` while it is being fetched.
    fn want(
        &mut self,
        purpose: &str,
        origin: Origin,
        poll: Duration,
        edits: Vec<String>,
    ) -> Result<Option<Arc<Snapshot>>, Problem> {
        let name = self.subscriber(purpose);
        let seen = self.host.sources().want_after(&name, origin.clone(), poll, edits.clone());
        self.used.insert(name.clone());
        self.subscriptions.insert(name, Subscription { origin, poll, edits, seen: seen.clone() });
        match seen {
            Availability::Fetching => Ok(None),
            Availability::Ready(snapshot) => Ok(Some(snapshot)),
            Availability::Failed(error) => Err(Problem {
                reason: Reason::ArtifactFailed,
                message: format!("Cannot use the source: {}", error_chain(&*error)),
                permanent: !error.retry_can_help(),
            }),
        }
    }

    /// An object that has the set's source, at `commit` if one is given.
    fn follower(&self, set: &TerraformSet, commit: Option<&str>) -> Terraform {
        let mut spec = TerraformSpec {
            git: set.spec.git.clone(),
            source_ref: set.spec.source_ref.clone(),
            ..TerraformSpec::default()
        };
        if let Some((git, commit)) = spec.git.as_mut().zip(commit) {
            git.reference =
                Some(GitReference { commit: Some(commit.to_owned()), ..GitReference::default() });
        }
        let mut object = Terraform::new(&format!("set:{}", self.set.name), spec);
        object.metadata.namespace = Some(self.set.namespace.clone());
        object
    }

    /// The source's latest revision, which is stored if it is new. `None` while it is being fetched.
    ///
    /// `known` has every revision that the set's status or a member names, its latest first.
    pub async fn latest(
        &mut self,
        set: &TerraformSet,
        known: &[&Pin],
    ) -> Result<Option<Pin>, Problem> {
        let generation = set.metadata.generation;
        let cached =
            self.origin.take().filter(|it| it.0 == generation && it.1.elapsed() < ORIGIN_LIFE);
        let found = match cached {
            Some(found) => found,
            None => (generation, Instant::now(), self.host.origin(&self.follower(set, None)).await),
        };
        let origin = self.origin.insert(found).2.clone()?;
        let poll = match set.spec.git.as_ref().and_then(|git| git.interval.as_deref()) {
            None => DEFAULT_POLL,
            Some(text) => go_duration(text).ok_or_else(|| {
                Problem::permanent(
                    Reason::InvalidSpec,
                    "spec.git.interval is no duration; write one like 1m",
                )
            })?,
        };
        let edits = generation
            .iter()
            .map(i64::to_string)
            .chain(set.annotations().get(RECONCILE_REQUEST).cloned());
        let Some(snapshot) = self.want("latest", origin, poll, edits.collect())? else {
            return Ok(None);
        };

        let id = snapshot.identity();
        let present = set.status.as_ref().and_then(|status| status.latest.as_ref());
        let pin = match present.filter(|pin| pin.id == id) {
            Some(same) => same.clone(),
            None => {
                let (same, revision) = (known.iter().find(|pin| pin.id == id), snapshot.revision());
                // A member's status names only the revision, so other files need another name.
                let revision = match same {
                    Some(same) => same.revision.clone(),
                    None if known.iter().any(|pin| pin.revision == revision) => {
                        format!("{}/{revision}", &id[..6])
                    }
                    None => revision.to_owned(),
                };
                let sequence = known
                    .iter()
                    .map(|pin| pin.sequence)
                    .max()
                    .unwrap_or_default()
                    .saturating_add(1);
                Pin { revision, sequence, kept: self.keep(set, &snapshot).await?, id }
            }
        };
        if let Some(origin) =
            self.origin_of_copy(&pin).filter(|_| pin.revision == snapshot.revision())
        {
            self.host.sources().want_copy(
                &self.subscriber(&copy_of(&pin)),
                origin.clone(),
                snapshot,
            );
            self.want(&copy_of(&pin), origin, Duration::MAX, Vec::new())?;
        }
        Ok(Some(pin))
    }

    /// `None` for a commit that is not stored, since Git can supply it again.
    async fn keep(
        &self,
        set: &TerraformSet,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Option<String>, Problem> {
        let (_turn, snapshot) = (self.turns.acquire(&self.set.namespace).await, snapshot.clone());
        let limit = if set.spec.git.is_some() { MAX_COMMIT_BYTES } else { MAX_ARTIFACT_BYTES };
        let bytes = blocking(move || snapshot.to_bytes(limit).map_err(std::io::Error::other)).await;
        let bytes = bytes.map_err(Problem::of(Reason::StorageFailed, "read the source"))?.ok_or_else(|| {
            let message = format!(
                "The artifact is past the {} MiB that a set can keep. Leave out what the modules do not \
                 need with .sourceignore, or use spec.git",
                limit >> 20
            );
            Problem::permanent(Reason::ArtifactFailed, message)
        });
        match bytes
            .and_then(|it| self.host.admit(&self.set.namespace, it.len() as u64).map(|()| it))
        {
            Ok(bytes) => pinned::put(&self.client, &self.set, &bytes).await.map(Some),
            Err(_) if set.spec.git.is_some() => Ok(None),
            Err(problem) => Err(problem),
        }
    }

    fn origin_of_copy(&self, pin: &Pin) -> Option<Origin> {
        let (Key { namespace, name }, revision) = (self.set.clone(), pin.revision.clone());
        Some(Origin::Kept { namespace, set: name, digest: pin.kept.clone()?, revision })
    }

    async fn snapshot(
        &mut self,
        set: &TerraformSet,
        pin: &Pin,
    ) -> Result<Option<Arc<Snapshot>>, Problem> {
        let kept = self
            .origin_of_copy(pin)
            .map(|it| self.want(&copy_of(pin), it, Duration::MAX, Vec::new()));
        match kept {
            Some(found)
                if set.spec.git.is_none() || !found.as_ref().is_err_and(|it| it.permanent) =>
            {
                return found;
            }
            None if set.spec.git.is_none() => {
                return Err(Problem::permanent(Reason::ArtifactFailed, "No copy of it was kept"));
            }
            _ => {}
        }
        let purpose = format!("commit {}", pin.id);
        let known = self.subscriptions.get(&self.subscriber(&purpose));
        let origin = match known.filter(|it| !matches!(it.seen, Availability::Failed(_))) {
            Some(known) => known.origin.clone(),
            None => self.host.origin(&self.follower(set, pin.revision.rsplit(':').next())).await?,
        };
        self.want(&purpose, origin, Duration::MAX, Vec::new())
    }

    /// The members at each of `pins`. `None` while one is being fetched. Forgets all other revisions.
    pub async fn render(&mut self, set: &Arc<TerraformSet>, pins: &[&Pin]) -> Option<Renders> {
        if std::mem::replace(&mut self.rendered_for, set.metadata.generation) != self.rendered_for {
            self.renders.clear();
        }
        let (mut renders, mut is_whole) = (Renders::new(), true);
        for pin in pins {
            let snapshot = self.snapshot(set, pin).await;
            let render = match (self.renders.get(&pin.id), snapshot) {
                (Some(known), _) => known.clone(),
                (None, Ok(Some(snapshot))) => {
                    let render = self.generate(set, snapshot).await;
                    if render.as_ref().err().is_none_or(|it| it.permanent) {
                        self.renders.insert(pin.id.clone(), render.clone());
                    }
                    render
                }
                (None, Ok(None)) => {
                    is_whole = false;
                    continue;
                }
                (None, Err(problem)) => Err(problem),
            };
            renders.insert(pin.id.clone(), render);
        }
        self.renders.retain(|id, _| pins.iter().any(|pin| pin.id == *id));
        let used = std::mem::take(&mut self.used);
        for (name, _) in self.subscriptions.extract_if(|name, _| !used.contains(name)) {
            self.host.sources().forget(&name);
        }
        is_whole.then_some(renders)
    }

    /// It holds no turn while it waits for a runner. Any failure is tried again after a pause.
    async fn discover(
        &self,
        set: &Arc<TerraformSet>,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Discovered, Problem> {
        let failed = |why| Problem::permanent(Reason::GeneratorFailed, why);
        let (turn, own, held) =
            (self.turns.acquire(&self.set.namespace).await, set.clone(), snapshot.clone());
        let needed =
            blocking(move || Ok(nigari_generators::discoveries(&own, &held.files()))).await;
        drop(turn);
        let mut discovered = Discovered::new();
        for discovery in needed.map_err(|error| failed(error.to_string()))?.map_err(failed)? {
            let units = self.host.discover(&discovery.object(set).map_err(failed)?, snapshot).await;
            discovered.insert(discovery, units.map_err(|problem| failed(problem.message))?);
        }
        Ok(discovered)
    }

    async fn generate(
        &self,
        set: &Arc<TerraformSet>,
        snapshot: Arc<Snapshot>,
    ) -> Result<Arc<Render>, Problem> {
        let discovered = self.discover(set, &snapshot).await?;
        let _turn = self.turns.acquire(&self.set.namespace).await;
        let (stages, set, held) = (set.spec.stages(), set.clone(), snapshot.clone());
        let generated =
            blocking(move || Ok(nigari_generators::generate(&set, &held.files(), &discovered)))
                .await;
        let generated =
            generated.map_err(Problem::of(Reason::GeneratorFailed, "generate the members"))?;
        let generated =
            generated.map_err(|why| Problem::permanent(Reason::GeneratorFailed, why))?;
        let (host, snapshot) = (&self.host, &snapshot);
        let with_fingerprint = |member: nigari_generators::Member| async move {
            let object = serde_json::from_str::<Terraform>(&member.manifest).ok();
            let module = match &object {
                Some(object) => host.module(object, snapshot).await.ok(),
                None => None,
            };
            // The member reports why its module cannot be used, and counts as changed until it can.
            (member, module.map_or_else(|| snapshot.identity(), |it| it.fingerprint))
        };
        let mut members =
            stream::iter(generated.members).map(with_fingerprint).buffered(MODULES_AT_ONCE);
        let mut render = Render::default();
        while let Some((member, fingerprint)) = members.next().await {
            let stage = &stages[member.stage].name;
            render.add(member, stage, &fingerprint);
        }
        render.faults = generated.faults;
        Ok(Arc::new(render))
    }

    /// Has each revision whose members could not be generated tried again. A limit on time may
    /// have been reached only because the manager was busy.
    pub fn forget_failures(&mut self) {
        self.renders.retain(|_, render| render.is_ok());
    }
}

fn copy_of(pin: &Pin) -> String {
    format!("copy {} {}", pin.id, pin.kept.as_deref().unwrap_or_default())
}

impl Drop for Revisions {
    fn drop(&mut self) {
        self.subscriptions.keys().for_each(|name| self.host.sources().forget(name));
    }
}
