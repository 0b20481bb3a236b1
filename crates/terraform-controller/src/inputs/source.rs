//! Finding an object's source: a Flux artifact, or a Git repository.

use std::{sync::Arc, time::Duration};

use kube::{Api, ResourceExt, api::DynamicObject};
use nigari_api::{
    Reason, Terraform,
    names::{ACCEPT_STATE, BREAK_GLASS, MEMBERSHIP, ONE_OFF, RECONCILE_REQUEST, REPLAN, SET},
    set::Membership,
    terraform::{DataKind, GitReference, GitSource, SourceKind, SourceRef, TerraformSpec},
};
use nigari_base::digest::sha256;
use nigari_kube_ext::{
    flux::{FLUX_GROUP, FLUX_KINDS, flux_resource},
    key::Key,
    problem::Problem,
};
use nigari_source::{Availability, Credentials, GitRef, Origin, Snapshot, is_artifact_of};
use serde_json::json;
use url::{Position, Url};

use super::{InputReader, data, flux_reads::has_failed};
use crate::{
    model::{Policy, Unavailable, source_problem},
    wake::Input,
};

pub(crate) fn flux_input(owner: &Key, reference: &SourceRef) -> Input {
    let kind = match reference.kind {
        SourceKind::GitRepository => FLUX_KINDS[0],
        SourceKind::Bucket => FLUX_KINDS[1],
        SourceKind::OciRepository => FLUX_KINDS[2],
    };
    (kind, owner.resolve(reference.namespace.as_ref(), &reference.name))
}

/// Annotations that ask for a run.
const REQUESTS: [&str; 5] = [RECONCILE_REQUEST, REPLAN, ONE_OFF, ACCEPT_STATE, BREAK_GLASS];

pub(crate) async fn origin_of(reader: &InputReader, object: &Terraform) -> Result<Origin, Problem> {
    Ok(find(reader, object).await?.0)
}

/// The Git repository behind the object's source. `None` for a Flux source of another kind.
pub(super) async fn history_of(
    reader: &InputReader,
    object: &Terraform,
) -> Result<Option<Origin>, Problem> {
    let key = Key::of(object);
    let (owner, git) = match (&object.spec.git, &object.spec.source_ref) {
        (Some(git), _) => (key, git.clone()),
        (_, Some(reference)) if reference.kind == SourceKind::GitRepository => {
            let (kind, source) = flux_input(&key, reference);
            // A member's source may be in its set's namespace.
            let set = Membership::verified(object, |parts| reader.fingerprint_key.sign(parts))
                .map(|it| Key { namespace: it.namespace, name: it.set });
            if source.namespace != key.namespace {
                reader.cluster.permit(set.as_ref().unwrap_or(&key), kind, &source)?;
            }
            let api = Api::<DynamicObject>::namespaced_with(
                reader.cluster.client.clone(),
                &source.namespace,
                &flux_resource(&reader.cluster.client, kind).await,
            );
            let found = api
                .get(&source.name)
                .await
                .map_err(Problem::api(Reason::ArtifactFailed, format!("read {kind} {source}")))?;
            let fields = json!({ "url": found.data["spec"]["url"], "secretRef": found.data["spec"]["secretRef"] });
            let Ok(git) = serde_json::from_value(fields) else { return Ok(None) };
            (source, git)
        }
        _ => return Ok(None),
    };
    git_origin(reader, &owner, &git, None).await.map(Some)
}

/// Also says why the origin must not be used yet, if Flux made it before an edit.
async fn find(
    reader: &InputReader,
    object: &Terraform,
) -> Result<(Origin, Option<Unavailable>), Problem> {
    let key = Key::of(object);
    match (&object.spec.source_ref, &object.spec.git) {
        (Some(reference), None) => flux_origin(reader, &key, reference).await,
        (None, Some(git)) => {
            let mut origin = git_origin(reader, &key, git, None).await?;
            let merge = object.spec.branch_planner.clone().and_then(|it| it.base.zip(it.commit));
            if let (Origin::Git { reference, .. }, Some((base, head))) = (&mut origin, merge) {
                *reference = GitRef::Merge { base, head };
            }
            Ok((origin, None))
        }
        _ => Err(Problem::permanent(
            Reason::InvalidSpec,
            "Set exactly one of spec.sourceRef and spec.git",
        )),
    }
}

/// The newest revision of the object's source. Fetching happens in the background, and wakes it.
pub(super) async fn latest(
    reader: &InputReader,
    object: &Terraform,
    policy: &Policy,
) -> Result<Arc<Snapshot>, Unavailable> {
    let key = Key::of(object);
    if is_member(object) {
        return pinned(reader, object).await;
    }
    reader.flux_reads.note(object, object.spec.source_ref.as_ref().map(|it| flux_input(&key, it)));
    let found = find(reader, object).await;
    // Credentials that were withdrawn must not go on being used.
    let (origin, lag) = found.inspect_err(|_| reader.sources.forget(&key.to_string()))?;
    let snapshot =
        want(reader, &key, &key.to_string(), origin, policy.git_poll, edits(object, policy));
    if let Some(lag) = lag {
        return Err(lag);
    }
    let is_merged = object.spec.git.is_some()
        && object.spec.branch_planner.as_ref().is_some_and(|it| it.base.is_some());
    // Flux may serve another commit than the trusted one that a pull request's copy names.
    match (snapshot?, object.spec.pull_request_commit()) {
        (other, Some(commit)) if !other.is_at(commit) && !is_merged => {
            Err(Unavailable::Fetching { revision: None })
        }
        (snapshot, _) => Ok(snapshot),
    }
}

/// A pull request's copy has its member's labels, and runs the request's commit.
pub(super) fn is_member(object: &Terraform) -> bool {
    (object.labels().contains_key(SET) || object.annotations().contains_key(MEMBERSHIP))
        && object.spec.pull_request_commit().is_none()
}

/// The revision that a member's set has given it. The source's latest would skip the stages.
async fn pinned(reader: &InputReader, object: &Terraform) -> Result<Arc<Snapshot>, Unavailable> {
    let key = Key::of(object);
    let sign = |parts: &[&[u8]]| reader.fingerprint_key.sign(parts);
    let membership = Membership::verified(object, sign);
    let Membership { namespace, set, pin, .. } = membership.ok_or_else(|| {
        let message = format!(
            "It is marked as a member, and no set has given it a revision. Apply its set, or, to \
             follow the source, remove the label {SET} and the annotation {MEMBERSHIP}"
        );
        Problem::permanent(Reason::InvalidSpec, message)
    })?;
    let (revision, by_commit) = (pin.revision.clone(), commit_subscriber(&key));
    let kept = pin.kept.map(|digest| {
        let origin = Origin::Kept { namespace, set, digest, revision };
        want(reader, &key, &key.to_string(), origin, Duration::MAX, Vec::new())
    });
    let is_lost =
        |found: &Result<_, _>| matches!(found, Err(Unavailable::Unusable(it)) if it.permanent);
    match (kept, &object.spec.git) {
        (Some(found), git) if git.is_none() || !is_lost(&found) => {
            reader.sources.forget(&by_commit);
            found
        }
        (_, Some(git)) => {
            let origin = git_origin(reader, &key, git, pin.revision.rsplit(':').next()).await?;
            want(reader, &key, &by_commit, origin, Duration::MAX, Vec::new())
        }
        _ => Err(Problem::permanent(Reason::ArtifactFailed, "Its set has kept no copy").into()),
    }
}

/// An id for each edit of the object, and each request. A new one makes the branch be fetched
/// again: someone who merges and then edits expects a run with both, and the edit alone could undo
/// the merge.
fn edits(object: &Terraform, policy: &Policy) -> Vec<String> {
    let (metadata, status) = (&object.metadata, object.status.as_ref());
    let spec = TerraformSpec { approve_plan: None, ..object.spec.clone() };
    let whole = json!([metadata.uid, metadata.deletion_timestamp, spec]).to_string();
    let mut edits = vec![sha256(whole.as_bytes())];
    // An approval is for the plan that was shown, so it needs no new fetch.
    let approves = status.and_then(|status| status.plan.pending.as_ref()).is_some_and(|plan| {
        object.spec.approve_plan.as_ref() == Some(plan) || policy.approves(plan)
    });
    let applies = status.and_then(|status| status.active_run.as_ref()).is_some_and(|run| {
        run.spec.plan.is_some() && Some(run.spec.generation) == metadata.generation
    });
    if !approves && !applies {
        edits.extend(metadata.generation.map(|generation| generation.to_string()));
    }
    for name in REQUESTS {
        let request = object.annotations().get(name);
        edits.extend(request.map(|value| sha256(format!("{name}={value}").as_bytes())));
    }
    edits
}

/// An earlier revision, where the source can still supply it.
pub(super) async fn at_revision(
    reader: &InputReader,
    object: &Terraform,
    policy: &Policy,
    revision: &str,
) -> Result<Arc<Snapshot>, Unavailable> {
    let key = Key::of(object);
    if let (Some(git), Some((_, commit))) = (&object.spec.git, revision.rsplit_once(':')) {
        let origin = git_origin(reader, &key, git, Some(commit)).await?;
        return want(reader, &key, &pinned_subscriber(&key), origin, policy.git_poll, Vec::new());
    }
    match latest(reader, object, policy).await? {
        snapshot if snapshot.revision() == revision => Ok(snapshot),
        _ => Err(Problem::permanent(
            Reason::ArtifactFailed,
            format!("The source no longer serves {revision}"),
        )
        .into()),
    }
}

pub(crate) fn forget(reader: &InputReader, key: &Key) {
    reader.sources.forget(&key.to_string());
    reader.sources.forget(&pinned_subscriber(key));
    reader.sources.forget(&commit_subscriber(key));
}

/// A subscriber's name starts with its object's key, so that a finished fetch can wake that object.
fn pinned_subscriber(key: &Key) -> String {
    format!("{key}/pinned")
}

/// For a member whose revision is fetched from Git, since its set has no copy.
fn commit_subscriber(key: &Key) -> String {
    format!("{key}/commit")
}

fn want(
    reader: &InputReader,
    object: &Key,
    subscriber: &str,
    origin: Origin,
    poll: Duration,
    edits: Vec<String>,
) -> Result<Arc<Snapshot>, Unavailable> {
    let revision = match &origin {
        Origin::Artifact { revision, .. } | Origin::Kept { revision, .. } => Some(revision.clone()),
        Origin::Git { .. } => None,
    };
    match reader.sources.want_after(subscriber, origin, poll, edits) {
        Availability::Ready(snapshot) => Ok(snapshot),
        Availability::Fetching => Err(Unavailable::Fetching { revision }),
        Availability::Failed(error) => {
            // Its earlier revisions may be what fills the share.
            if matches!(*error, nigari_source::Error::ShareFull { .. }) {
                reader.revisions.forget(object);
            }
            Err(source_problem(&error).into())
        }
    }
}

async fn flux_origin(
    reader: &InputReader,
    owner: &Key,
    reference: &SourceRef,
) -> Result<(Origin, Option<Unavailable>), Problem> {
    let (kind, source) = flux_input(owner, reference);
    if reference
        .api_version
        .as_ref()
        .is_some_and(|given| !given.is_empty() && !given.starts_with(&format!("{FLUX_GROUP}/")))
    {
        return Err(Problem::permanent(
            Reason::InvalidSpec,
            format!("spec.sourceRef.apiVersion must be in {FLUX_GROUP}"),
        ));
    }
    reader.cluster.permit(owner, kind, &source)?;
    let api = Api::<DynamicObject>::namespaced_with(
        reader.cluster.client.clone(),
        &source.namespace,
        &flux_resource(&reader.cluster.client, kind).await,
    );
    let found = match api.get(&source.name).await {
        Err(error) if nigari_kube_ext::errors::is_status(&error, 404) => {
            let message = format!(
                "{kind} {source} does not exist. Create it, with Flux installed, or use spec.git"
            );
            return Err(Problem::permanent(Reason::ArtifactFailed, message));
        }
        found => {
            found.map_err(Problem::api(Reason::ArtifactFailed, format!("read {kind} {source}")))?
        }
    };
    let field = |name: &str| found.data["status"]["artifact"][name].as_str().map(str::to_owned);
    match (field("url"), field("digest"), field("revision")) {
        (Some(url), Some(digest), Some(revision)) => {
            if !is_artifact_of(&url, kind, &source.namespace, &source.name) {
                let message = format!(
                    "The artifact's URL in the status of {kind} {source} is not one that Flux gives \
                     that source; let only Flux write its status"
                );
                return Err(Problem::permanent(Reason::AccessDenied, message));
            }
            let moved = reader.settings.behaviour.artifact_host.as_ref().zip(Url::parse(&url).ok());
            let url = moved.map_or(url, |(host, url)| {
                format!("{}://{host}{}", url.scheme(), &url[Position::BeforePath..])
            });
            let is_current = reader.flux_reads.is_current(owner, &api, &found).await;
            let is_current = is_current.map_err(Problem::api(
                Reason::ArtifactFailed,
                format!("have {kind} {source} read again"),
            ))?;
            let lag = (!is_current || is_behind_its_spec(&found))
                .then(|| lag(&found, &format!("{kind} {source}")));
            Ok((Origin::Artifact { url, digest, revision }, lag))
        }
        _ => Err(Problem::transient(
            Reason::ArtifactFailed,
            format!("{kind} {source} has no artifact yet; its status says why"),
        )),
    }
}

/// Flux keeps serving the artifact of an earlier URL or ref until it has fetched the present one.
fn is_behind_its_spec(source: &DynamicObject) -> bool {
    let observed = source.data["status"]["observedGeneration"].as_i64();
    observed.is_some()
        && observed < source.metadata.generation
        && source.data["spec"]["suspend"] != true
}

fn lag(source: &DynamicObject, name: &str) -> Unavailable {
    let message = format!("{name} has not been fetched since the last edit; its status says why");
    match has_failed(source) {
        true => Problem::transient(Reason::ArtifactFailed, message).into(),
        false => Unavailable::Fetching { revision: None },
    }
}

async fn git_origin(
    reader: &InputReader,
    owner: &Key,
    git: &GitSource,
    commit: Option<&str>,
) -> Result<Origin, Problem> {
    let GitReference { branch, tag, commit: pinned } = git.reference.clone().unwrap_or_default();
    let reference = match (commit, branch, tag, pinned) {
        (Some(commit), ..) => GitRef::Commit(commit.to_owned()),
        (None, None, None, None) => GitRef::Head,
        (None, Some(branch), None, None) => GitRef::Branch(branch),
        (None, None, Some(tag), None) => GitRef::Tag(tag),
        (None, None, None, Some(commit)) => GitRef::Commit(commit),
        _ => {
            return Err(Problem::permanent(
                Reason::InvalidSpec,
                "Set only one of branch, tag and commit in spec.git.ref",
            ));
        }
    };
    let credentials = match &git.secret_ref {
        Some(secret) => {
            let data = data::read(
                &reader.cluster,
                DataKind::Secret,
                &owner.sibling(&secret.name),
                Reason::ArtifactFailed,
            )
            .await?;
            let missing =
                format!("Secret {} of spec.git.secretRef does not exist; create it", secret.name);
            let data = data.ok_or(Problem::permanent(Reason::ArtifactFailed, missing))?;
            Some(Credentials::from_secret(&data).map_err(|error| source_problem(&error))?)
        }
        None => None,
    };
    Ok(Origin::Git { url: git.url.clone(), reference, credentials })
}
