//! Which revision an object works on while commits keep coming.
//!
//! Normally that is the latest, which supersedes any run or plan of an earlier one. But a run that
//! is superseded every time would never finish, so the next try stays on its revision. This is kept
//! only in memory: after a restart the latest is used, which is always safe.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Terraform,
    names::{RECONCILE_REQUEST, REPLAN},
    run::RunResult,
    set::Membership,
    terraform::{TerraformSpec, TerraformStatus},
};
use nigari_base::digest::sha256;
use nigari_kube_ext::key::Key;
use nigari_source::Snapshot;
use parking_lot::Mutex;
use serde_json::json;

use super::{InputReader, module_of, upstream::Upstream};

/// How long a pending plan is kept when new commits change only files that the module does not
/// name.
const TIME_TO_REVIEW: Duration = Duration::from_mins(15);
/// How long a pending plan is kept when commits come faster than plans can be made.
const TIME_TO_APPROVE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Revisions(Mutex<HashMap<Key, RevisionChoice>>);

#[derive(Clone)]
struct RevisionChoice {
    /// A hash of the spec and the request annotations. A change resets the choice to the latest.
    request_hash: String,
    /// Of a member's pin. When that falls, a person has gone back, and `current` must not go on.
    sequence: Option<i64>,
    current: Arc<Snapshot>,
    /// Whether a commit has superseded a run or a plan since a run last completed.
    was_superseded: bool,
    /// Whether a commit that changes its files arrived before the present plan was finished.
    changed_mid_plan: bool,
    /// Whether the present run or plan has been superseded, and is being cancelled or dropped.
    is_abandoned: bool,
    /// The revisions that dependencies work on or have reached, oldest first, and the latest.
    recent: Vec<Arc<Snapshot>>,
}

impl Revisions {
    pub(super) async fn choose(
        &self,
        reader: &InputReader,
        object: &Terraform,
        upstream: &[Upstream],
        latest: Arc<Snapshot>,
    ) -> Arc<Snapshot> {
        let (key, spec, status) =
            (Key::of(object), &object.spec, object.status.clone().unwrap_or_default());
        let request_hash = request_hash(object);
        let sequence = Membership::of(object).map(|it| it.pin.sequence);
        let holds =
            |it: &&RevisionChoice| it.request_hash == request_hash && it.sequence <= sequence;
        let earlier = self.0.lock().get(&key).filter(holds).cloned();
        let mut choice = earlier.unwrap_or_else(|| RevisionChoice {
            request_hash,
            sequence,
            current: latest.clone(),
            was_superseded: false,
            changed_mid_plan: false,
            is_abandoned: false,
            recent: Vec::new(),
        });
        choice.sequence = sequence;
        choice.recent.retain(|it| {
            it.revision() != latest.revision()
                && upstream.iter().any(|other| other.is_at(it.revision()))
        });
        choice.recent.push(latest.clone());

        let is_busy = status.active_run.is_some() || status.plan.saved.is_some();
        let has_ended = status
            .last_run
            .as_ref()
            .is_some_and(|last| !matches!(last.result, RunResult::Cancelled | RunResult::Planned));
        if !is_busy {
            choice.was_superseded &= !has_ended;
            (choice.changed_mid_plan, choice.is_abandoned) = (false, false);
            choice.current = latest;
            if let Some(reached) = choice.reached_upstream(object, upstream, &status) {
                (choice.current, choice.was_superseded) = (reached, true);
            }
        } else if choice.current.revision() != latest.revision() {
            let differs = async |named_only| {
                let fingerprint = async |snapshot| {
                    module_of(reader, spec, snapshot, named_only)
                        .await
                        .ok()
                        .map(|it| it.fingerprint)
                };
                fingerprint(&choice.current).await != fingerprint(&latest).await
            };
            let (changed, named_changed) = (differs(false).await, differs(true).await);
            if changed
                && !choice.is_abandoned
                && choice.stays(&status, named_changed, Timestamp::now())
            {
                choice.changed_mid_plan |= status.plan.saved.is_none();
            } else {
                choice.was_superseded |= changed;
                choice.is_abandoned |= changed;
                (choice.current, choice.changed_mid_plan) = (latest, false);
            }
        }
        let chosen = choice.current.clone();
        self.0.lock().insert(key, choice);
        chosen
    }

    /// The latest revision, if the object works on an earlier one.
    pub fn deferred(&self, key: &Key) -> Option<String> {
        let choices = self.0.lock();
        let choice = choices.get(key)?;
        let latest = choice.recent.last()?.revision();
        (latest != choice.current.revision()).then(|| latest.to_owned())
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

fn request_hash(object: &Terraform) -> String {
    let spec = TerraformSpec { approve_plan: None, ..object.spec.clone() };
    let requests = [RECONCILE_REQUEST, REPLAN].map(|name| object.annotations().get(name));
    sha256(json!([spec, requests, object.metadata.deletion_timestamp]).to_string().as_bytes())
}

impl RevisionChoice {
    /// Whether the run or the plan at `current` is kept despite a commit that changes its files.
    fn stays(&self, status: &TerraformStatus, changes_named_files: bool, now: Timestamp) -> bool {
        let is_approved = status.active_run.as_ref().is_some_and(|run| run.spec.plan.is_some());
        match &status.plan.saved {
            _ if !self.was_superseded => false,
            None => true,
            Some(_) if is_approved => true,
            Some(_) => {
                let time = match (changes_named_files, self.changed_mid_plan) {
                    (false, _) => TIME_TO_REVIEW,
                    (true, true) => TIME_TO_APPROVE,
                    (true, false) => return false,
                };
                status.last_plan_at.as_ref().is_some_and(|made| now < made.0 + time)
            }
        }
    }

    /// A revision that every dependency has reached and moved on from, and this object has not run.
    fn reached_upstream(
        &self,
        object: &Terraform,
        upstream: &[Upstream],
        status: &TerraformStatus,
    ) -> Option<Arc<Snapshot>> {
        let positions = upstream.iter().filter(|other| other.has_source_of(object)).map(|other| {
            let revision = other.reached()?;
            self.recent.iter().position(|it| it.revision() == revision)
        });
        let earliest = positions.collect::<Option<Vec<_>>>()?.into_iter().min()?;
        let (snapshot, later) = self.recent[earliest..].split_first()?;
        let mut revisions = self.recent[earliest..].iter().map(|it| it.revision());
        let has_run = status
            .last_attempted_revision
            .as_deref()
            .is_some_and(|own| revisions.any(|it| it == own));
        (!later.is_empty() && !has_run).then(|| snapshot.clone())
    }
}
