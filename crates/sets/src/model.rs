//! The types that the controller's parts share.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Promotion, Terraform, go_duration,
    names::{RENAMED_TO, RETIRE},
    set::{Membership, Pin, Progress, Stage, Standing, TerraformSetStatus},
};
use nigari_base::{digest::sha256, text::shorten};
use nigari_generators::Fault;
use nigari_kube_ext::{conditions::find, key::Key, problem::Problem};
use serde_json::{Value, json};

const MAX_MESSAGE_BYTES: usize = 300;

/// A stage's settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rule {
    pub name: String,
    pub soak: Duration,
    pub max_parallel: Option<usize>,
    pub is_manual: bool,
}

impl From<Stage> for Rule {
    fn from(stage: Stage) -> Self {
        Self {
            name: stage.name,
            soak: stage.soak.as_deref().and_then(go_duration).unwrap_or_default(),
            max_parallel: stage.max_parallel.and_then(|count| count.try_into().ok()),
            is_manual: stage.manual == Some(true),
        }
    }
}

/// A member as one revision gives it.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub member: nigari_generators::Member,
    /// See [`Membership::content`].
    pub content: String,
}

/// The members at one revision.
#[derive(Debug, Default)]
pub(crate) struct Render {
    /// Each comes after those that it depends on.
    pub members: Vec<Wanted>,
    pub faults: Vec<Fault>,
    index: HashMap<Key, usize>,
}

impl Render {
    /// `fingerprint` is that of the member's files. Its dependencies must have been added.
    pub fn add(&mut self, member: nigari_generators::Member, stage: &str, fingerprint: &str) {
        let after = Vec::from_iter(member.after.iter().map(|key| self.content_of(key)));
        let origin = &member.origin;
        let place = (stage, &origin.paths, &origin.variant, &origin.stack);
        let whole = json!([member.manifest, fingerprint, after, place]).to_string();
        self.index.insert(member.key.clone(), self.members.len());
        self.members.push(Wanted { member, content: sha256(whole.as_bytes())[..20].to_owned() });
    }

    pub fn get(&self, key: &Key) -> Option<&Wanted> {
        self.index.get(key).map(|at| &self.members[*at])
    }

    pub fn content_of(&self, key: &Key) -> Option<&str> {
        self.get(key).map(|wanted| wanted.content.as_str())
    }

    pub fn of_stage(&self, stage: usize) -> impl Iterator<Item = &Wanted> {
        self.members.iter().filter(move |wanted| wanted.member.stage == stage)
    }
}

/// By [`Pin::id`].
pub(crate) type Renders = HashMap<String, Result<Arc<Render>, Problem>>;

/// What matters to a set of one of its objects.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub membership: Membership,
    pub progress: Progress,
    /// When `Ready` last changed.
    pub since: Timestamp,
    /// `Ready`'s message, if it has failed or waits.
    pub trouble: String,
    /// Whether a field that the set has written has another value now.
    pub is_edited: bool,
    pub is_suspended: bool,
    pub is_deleted: bool,
    pub is_retiring: bool,
    pub is_destroying: bool,
    /// Whether its state has resources, or a run may be about to give it some.
    pub may_have_resources: bool,
    pub renamed_to: Vec<String>,
    pub resource_version: u64,
}

pub(crate) type Members = BTreeMap<Key, Arc<Member>>;

impl Member {
    pub fn of(object: &Terraform, membership: Membership) -> Self {
        let (status, progress) = (object.status.as_ref(), membership.progress(object));
        let ready = status.and_then(|status| find(&status.conditions, "Ready"));
        let trouble = ready.filter(|_| progress <= Progress::Waiting);
        let renamed_to = object.annotations().get(RENAMED_TO).into_iter();
        Self {
            since: ready.map(|it| it.last_transition_time.0).unwrap_or_default(),
            trouble: trouble.map(|it| shorten(&it.message, MAX_MESSAGE_BYTES)).unwrap_or_default(),
            is_edited: hash_of_fields(&json!(object), &membership.fields) != membership.written,
            is_suspended: object.spec.suspend == Some(true),
            is_deleted: object.metadata.deletion_timestamp.is_some(),
            is_retiring: object.annotations().contains_key(RETIRE),
            is_destroying: object.spec.destroy == Some(true),
            may_have_resources: status
                .is_some_and(|it| it.may_have_resources() || it.active_run.is_some()),
            renamed_to: renamed_to
                .flat_map(|it| it.split(','))
                .map(|it| it.trim().to_owned())
                .collect(),
            resource_version: resource_version(object),
            membership,
            progress,
        }
    }

    /// Whether it has this content, and is ready with it.
    pub fn is_ready_with(&self, content: &str) -> bool {
        self.progress == Progress::Ready
            && self.membership.content == content
            && self.membership.standing != Standing::Gone
            && !self.is_edited
    }
}

/// An API server's versions of one kind are ordered as numbers.
pub(crate) fn resource_version(object: &impl ResourceExt) -> u64 {
    object.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default()
}

/// See [`Membership::written`].
pub(crate) fn hash_of_fields(object: &Value, pointers: &[String]) -> String {
    let values = Vec::from_iter(pointers.iter().map(|pointer| object.pointer(pointer)));
    sha256(json!(values).to_string().as_bytes())[..16].to_owned()
}

/// Why an object's last write was refused.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub why: String,
    /// Whether it is time to try again. It is reported until that has worked.
    pub is_due: bool,
}

/// All that one pass decides from.
pub(crate) struct Observed<'a> {
    pub set: &'a Key,
    pub rules: &'a [Rule],
    pub status: &'a TerraformSetStatus,
    pub latest: &'a Pin,
    pub renders: &'a Renders,
    pub members: &'a Members,
    pub refusals: &'a HashMap<Key, Refusal>,
    /// The objects that may be adopted, and have run the latest revision.
    pub adoptable: &'a HashSet<Key>,
    /// The oldest request that has no answer, and whose name the API server has vouched for.
    pub request: Option<&'a Promotion>,
    pub now: Timestamp,
}

impl<'a> Observed<'a> {
    pub fn is_refused(&self, key: &Key) -> bool {
        self.refusals.get(key).is_some_and(|refusal| !refusal.is_due)
    }

    pub fn refusal(&self, key: &Key) -> Option<&'a String> {
        self.refusals.get(key).map(|refusal| &refusal.why)
    }

    pub fn render(&self, pin: Option<&Pin>) -> Option<&'a Render> {
        self.renders.get(&pin?.id)?.as_deref().ok()
    }
}

/// A change of one object.
#[derive(Debug)]
pub(crate) struct Write<'a> {
    pub key: Key,
    pub change: Change<'a>,
}

#[derive(Debug)]
pub(crate) enum Change<'a> {
    /// Creates, adopts or updates it. `renamed` has each renamed member, with its object.
    Put {
        wanted: &'a Wanted,
        stage: &'a str,
        pin: Pin,
        renamed: Vec<(Key, Key)>,
    },
    /// Changes only its revision, or its standing.
    Mark {
        pin: Pin,
        standing: Standing,
    },
    Destroy,
    Delete,
}
