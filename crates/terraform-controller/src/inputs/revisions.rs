//! Which revision an object works on while commits keep coming.
//!
//! That is the latest, which supersedes whatever was begun for an earlier one. But work that is
//! overtaken each time would never end, so the next try stays on its revision. What is remembered
//! here is in memory only: without it the latest counts, which is always safe.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Terraform,
    names::{RECONCILE_REQUEST, REPLAN},
    run::RunResult,
    terraform::{TerraformSpec, TerraformStatus},
};
use nigari_base::digest::sha256;
use nigari_kube_ext::key::Key;
use nigari_source::Snapshot;
use parking_lot::Mutex;
use serde_json::json;

use super::{InputReader, module_of, upstream::Upstream};

/// How long a person has to approve a plan while commits change only files that the module does not
/// name, and while they come faster than plans can be made.
const TIME_TO_REVIEW: Duration = Duration::from_mins(15);
const TIME_TO_APPROVE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Revisions(Mutex<HashMap<Key, RevisionChoice>>);

#[derive(Clone)]
struct RevisionChoice {
    /// A hash of what people have asked for. Any change of that is about the latest revision.
    asked: String,
    current: Arc<Snapshot>,
    /// Whether a commit has superseded a run or a plan since the object was last at rest.
    was_overtaken: bool,
    /// Whether one came before the present plan was finished.
    was_outrun: bool,
    /// Whether the present run or plan has been overtaken, and is on its way out.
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
        let asked = asked(object);
        let earlier = self.0.lock().get(&key).filter(|course| course.asked == asked).cloned();
        let mut course = earlier.unwrap_or_else(|| RevisionChoice {
            asked,
            current: latest.clone(),
            was_overtaken: false,
            was_outrun: false,
            is_abandoned: false,
            recent: Vec::new(),
        });
        course.recent.retain(|it| {
            it.revision() != latest.revision()
                && upstream.iter().any(|other| other.is_at(it.revision()))
        });
        course.recent.push(latest.clone());

        let is_busy = status.active_run.is_some() || status.plan.saved.is_some();
        let has_ended = status
            .last_run
            .as_ref()
            .is_some_and(|last| !matches!(last.result, RunResult::Cancelled | RunResult::Planned));
        if !is_busy {
            course.was_overtaken &= !has_ended;
            (course.was_outrun, course.is_abandoned) = (false, false);
            course.current = latest;
            if let Some(reached) = course.reached_upstream(object, upstream, &status) {
                (course.current, course.was_overtaken) = (reached, true);
            }
        } else if course.current.revision() != latest.revision() {
            let differs = async |named_only| {
                let fingerprint = async |snapshot| {
                    module_of(reader, spec, snapshot, named_only)
                        .await
                        .ok()
                        .map(|it| it.fingerprint)
                };
                fingerprint(&course.current).await != fingerprint(&latest).await
            };
            let (is_news, is_named) = (differs(false).await, differs(true).await);
            if is_news && !course.is_abandoned && course.stays(&status, is_named, Timestamp::now())
            {
                course.was_outrun |= status.plan.saved.is_none();
            } else {
                course.was_overtaken |= is_news;
                course.is_abandoned |= is_news;
                (course.current, course.was_outrun) = (latest, false);
            }
        }
        let chosen = course.current.clone();
        self.0.lock().insert(key, course);
        chosen
    }

    /// The latest revision, if the object works on an earlier one.
    pub fn deferred(&self, key: &Key) -> Option<String> {
        let courses = self.0.lock();
        let course = courses.get(key)?;
        let latest = course.recent.last()?.revision();
        (latest != course.current.revision()).then(|| latest.to_owned())
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

fn asked(object: &Terraform) -> String {
    let spec = TerraformSpec { approve_plan: None, ..object.spec.clone() };
    let requests = [RECONCILE_REQUEST, REPLAN].map(|name| object.annotations().get(name));
    sha256(json!([spec, requests, object.metadata.deletion_timestamp]).to_string().as_bytes())
}

impl RevisionChoice {
    /// Whether the run or the plan at `current` outlasts a commit that changes its files.
    fn stays(&self, status: &TerraformStatus, changes_named_files: bool, now: Timestamp) -> bool {
        let is_approved = status.active_run.as_ref().is_some_and(|run| run.spec.plan.is_some());
        match &status.plan.saved {
            _ if !self.was_overtaken => false,
            None => true,
            Some(_) if is_approved => true,
            Some(_) => {
                let time = match (changes_named_files, self.was_outrun) {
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
