//! One repository's task: polls its forge, and keeps each pull request's copies and report in step.

mod landing;
mod planning;
mod pull;
mod report;
mod subjects;
mod trees;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, ListParams},
    runtime::{WatchStreamExt, watcher},
};
use nigari_api::{Reason, Terraform, TerraformSet, names::PULL_REQUEST};
use nigari_kube_ext::events::{EventKind, Notice, publish};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use self::{
    landing::Landing,
    pull::{PassContext, Pull},
};
use crate::{
    Context, Error, Result, comment,
    comment::Row,
    copies,
    copies::REPOSITORY,
    forge,
    forge::{Connection, Forge, Repository, State},
    primaries::{Primary, sources},
    scope,
    scope::Base,
    sets,
};

/// A pause after a copy changes, so that changes of several copies make one edit of the comment.
const SETTLE: Duration = Duration::from_millis(500);
const PASS_LIMIT: Duration = Duration::from_mins(30);

/// What a task works from. Each new one asks for a poll.
pub struct Assignment {
    pub connection: Arc<Connection>,
    pub trusted_users: Vec<String>,
    pub status_name: String,
    pub manifests: Vec<String>,
    pub primaries: Vec<Primary>,
}

/// The namespace and name of each copy that is wanted.
#[derive(Default)]
struct Wanted {
    objects: HashSet<(Option<String>, String)>,
    sources: HashSet<(Option<String>, String)>,
}

fn key(copy: &impl Resource) -> (Option<String>, String) {
    (copy.namespace(), copy.name_any())
}

struct RepositoryTask {
    context: Arc<Context>,
    id: String,
    repository: Repository,
    pulls: BTreeMap<u64, Pull>,
    /// The closed pull requests that still have copies. `None` for one that was not merged.
    closed: BTreeMap<u64, Option<Landing>>,
    /// From the latest poll, and in the order of its primaries. `None` if that has failed.
    bases: Option<Vec<Base>>,
    /// From the same poll, each with the index of one of its members among the primaries.
    sets: Vec<(Arc<TerraformSet>, usize)>,
    complaint: Option<Error>,
}

/// `id` is the value of the label [`REPOSITORY`]. `copy_changed` fires when a copy with it changes.
pub async fn run(
    context: Arc<Context>,
    id: String,
    repository: Repository,
    mut assigned: watch::Receiver<Arc<Assignment>>,
    copy_changed: Arc<Notify>,
) {
    let mut task = RepositoryTask {
        context,
        id,
        repository,
        pulls: BTreeMap::new(),
        closed: BTreeMap::new(),
        bases: None,
        sets: Vec::new(),
        complaint: None,
    };
    let mut assignment = assigned.borrow_and_update().clone();
    let mut forge = forge::open(assignment.connection.clone(), &task.repository);
    let (mut is_poll, mut flux) = (true, None);
    loop {
        let pass = timeout(PASS_LIMIT, task.pass(&*forge, &assignment, is_poll)).await;
        let outcome =
            pass.unwrap_or_else(|_| Err(Error::new(format!("A poll took over {PASS_LIMIT:?}"))));
        if is_poll || outcome.is_err() {
            task.complain(&assignment.primaries, outcome.err()).await;
        }
        let needs_flux = task.pulls.values().any(|pull| pull.memory.awaits_flux);
        flux = needs_flux.then(|| flux.take().unwrap_or_else(|| task.source_changes()));
        let source_changed = nigari_base::process::when(flux.as_mut(), StreamExt::next);
        is_poll = tokio::select! {
            biased;
            changed = assigned.changed() => if changed.is_ok() { true } else { return },
            () = copy_changed.notified() => false,
            _ = source_changed => false,
        };
        if is_poll {
            let next = assigned.borrow_and_update().clone();
            if !Arc::ptr_eq(&next.connection, &assignment.connection) {
                forge = forge::open(next.connection.clone(), &task.repository);
            }
            assignment = next;
        } else {
            sleep(SETTLE).await;
        }
    }
}

impl RepositoryTask {
    async fn pass(
        &mut self,
        forge: &dyn Forge,
        assignment: &Assignment,
        is_poll: bool,
    ) -> Result<()> {
        if is_poll {
            self.bases = None;
            let open = forge.pull_requests().await?;
            let mut known = std::mem::take(&mut self.pulls);
            self.pulls = open
                .into_iter()
                .map(|it| (it.number, Pull::update(known.remove(&it.number), it)))
                .collect();
            let primaries = if self.pulls.is_empty() { &[][..] } else { &assignment.primaries };
            self.sets = sets::of_primaries(&self.context, primaries).await?;
            self.bases = Some(scope::bases(&self.context, primaries).await?);
        }
        let Some(bases) = &self.bases else { return Ok(()) };
        let visit = PassContext {
            context: &self.context,
            forge,
            assignment,
            bases,
            sets: &self.sets,
            id: &self.id,
            repository: &self.repository,
            is_poll,
        };
        let (mut wanted, mut unknown, mut first_error) = (Wanted::default(), HashSet::new(), None);
        let mut by_commit = BTreeMap::<String, Vec<&mut Pull>>::new();
        for pull in self.pulls.values_mut() {
            by_commit.entry(pull.request.commit.clone()).or_default().push(pull);
        }
        // One at a time, as GitHub asks of its clients.
        for mut pulls in by_commit.into_values() {
            if let Err(error) = sync_commit(&mut pulls, &visit, &mut wanted).await {
                unknown.extend(pulls.iter().map(|pull| pull.request.number.to_string()));
                first_error.get_or_insert(error);
            }
        }
        let mut of_closed = copies::by_pull(&self.context, &self.id);
        of_closed.retain(|number, _| !self.pulls.contains_key(number));
        self.closed.retain(|number, _| of_closed.contains_key(number));
        for (number, copies) in of_closed {
            let needs_copies = follow_closed(&mut self.closed, &visit, number, &copies).await;
            unknown.extend((needs_copies != Ok(false)).then(|| number.to_string()));
            first_error = first_error.or(needs_copies.err());
        }
        self.remove_others(assignment, &wanted, &unknown, is_poll).await?;
        first_error.map_or(Ok(()), Err)
    }

    /// Deletes the copies that are not wanted, except those of the pull requests in `unknown`, which have failed or are still reported on.
    async fn remove_others(
        &self,
        assignment: &Assignment,
        wanted: &Wanted,
        unknown: &HashSet<String>,
        is_poll: bool,
    ) -> Result<()> {
        let context = &self.context;
        let is_ours = |labels: &BTreeMap<String, String>| {
            labels.get(REPOSITORY) == Some(&self.id)
                && labels.get(PULL_REQUEST).is_none_or(|it| !unknown.contains(it))
        };
        for copy in context.copies.state() {
            if is_ours(copy.labels())
                && copies::is_removable(&copy)
                && !wanted.objects.contains(&key(&*copy))
            {
                copies::delete_object(context, &copy).await?;
            }
        }
        if is_poll && assignment.primaries.iter().any(|primary| primary.flux.is_some()) {
            let listed = self.sources().list(&ListParams::default().labels(&self.selector())).await;
            for source in listed.map_err(Error::api("list GitRepositories"))? {
                if is_ours(source.labels())
                    && copies::is_copy(&source)
                    && !wanted.sources.contains(&key(&source))
                {
                    copies::delete(&sources(context, source.namespace().as_deref()), &source)
                        .await?;
                }
            }
        }
        Ok(())
    }

    fn sources(&self) -> Api<DynamicObject> {
        sources(&self.context, self.context.settings.watched.as_deref())
    }

    fn selector(&self) -> String {
        format!("{REPOSITORY}={}", self.id)
    }

    fn source_changes(&self) -> BoxStream<'static, ()> {
        let events = watcher(self.sources(), watcher::Config::default().labels(&self.selector()));
        events.default_backoff().map(drop).chain(stream::pending()).boxed()
    }

    /// Announces an error only if it differs from the last one.
    async fn complain(&mut self, primaries: &[Primary], error: Option<Error>) {
        if std::mem::replace(&mut self.complaint, error.clone()) != error
            && let Some(error) = error
        {
            announce(&self.context, primaries, &error).await;
        }
    }
}

/// Reports on a pull request that is no longer open. Returns whether its copies are still needed.
async fn follow_closed(
    closed: &mut BTreeMap<u64, Option<Landing>>,
    visit: &PassContext<'_>,
    number: u64,
    copies: &[Arc<Terraform>],
) -> Result<bool> {
    if visit.is_poll && !closed.contains_key(&number) {
        closed.insert(number, visit.forge.merged(number).await?.map(|it| Landing::new(number, it)));
    }
    let Some(known) = closed.get_mut(&number) else { return Ok(true) };
    let Some(landing) = known else { return Ok(false) };
    if visit.is_poll && !landing.is_over {
        landing.sync(visit, copies).await?;
    }
    Ok(!landing.is_over)
}

/// A status belongs to its commit, so the pull requests that share one all get the worst of theirs.
async fn sync_commit(
    pulls: &mut [&mut Pull],
    visit: &PassContext<'_>,
    wanted: &mut Wanted,
) -> Result<()> {
    let of = |number: u64| {
        move |error: Error| Error { message: format!("Pull request {number}: {error}"), ..error }
    };
    let mut reports = Vec::new();
    for pull in &mut *pulls {
        reports.push(pull.sync(visit, wanted).await.map_err(of(pull.request.number))?);
    }
    let severity = |rows: &&Vec<Row>| match comment::status(rows).0 {
        State::Success => usize::from(!rows.is_empty()),
        State::Pending => 2,
        State::Failure => 3,
    };
    let worst = reports.iter().max_by_key(severity).map_or(&[][..], Vec::as_slice);
    for pull in pulls {
        pull.set_status(visit, worst).await.map_err(of(pull.request.number))?;
    }
    Ok(())
}

/// Puts an Event on the first few of `primaries`.
pub async fn announce(context: &Context, primaries: &[Primary], error: &Error) {
    let notice = Notice {
        kind: EventKind::Warning,
        reason: Reason::PullRequestsNotPlanned,
        message: error.to_string(),
    };
    for primary in primaries.iter().take(10) {
        publish(&context.client, "branch-planner", primary.object.object_ref(&()), &notice).await;
    }
}
