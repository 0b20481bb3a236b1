//! One pull request: who may have it planned, its copies, and its report.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use nigari_api::TerraformSet;

use super::{
    Assignment, Wanted,
    planning::{Memory, Planning},
    report::Report,
    subjects::Subjects,
};
use crate::{
    Context, Result,
    commands::{allows_plan_of, asks_for_replan},
    comment,
    comment::Row,
    copies::{self, Copier},
    forge::{Comment, Forge, Head, PullRequest, Repository, Status, User},
    manifests,
    scope::{Base, Snapshots},
    sets,
};

const PERMISSION_LIFE: Duration = Duration::from_mins(5);
/// A forge computes the changed files some time after a push, so they are read again until they
/// have been the same for this long.
const FILES_SETTLE: Duration = Duration::from_mins(1);

/// What one pass has to work with.
pub struct PassContext<'a> {
    pub context: &'a Context,
    pub forge: &'a dyn Forge,
    pub assignment: &'a Assignment,
    pub bases: &'a [Base],
    pub sets: &'a [(Arc<TerraformSet>, usize)],
    pub id: &'a str,
    pub repository: &'a Repository,
    /// False if only a copy has changed, so that the forge need not be read.
    pub is_poll: bool,
}

/// What is remembered of a pull request, for as long as its commit and base stay the same.
pub struct Pull {
    pub request: PullRequest,
    files: Option<Files>,
    /// With the request's activity when they were read.
    comments: Option<(Option<String>, Vec<Comment>)>,
    writers: HashMap<User, (Instant, bool)>,
    pub memory: Memory,
    report: Report,
    /// With what holds it on the forge.
    status: Option<(Status, Option<String>)>,
}

struct Files {
    /// `None` if the forge cannot list them all.
    paths: Option<Vec<String>>,
    first_read: Instant,
    last_read: Instant,
}

impl Pull {
    pub fn update(known: Option<Self>, request: PullRequest) -> Self {
        match known {
            Some(known)
                if (&known.request.commit, &known.request.base)
                    == (&request.commit, &request.base) =>
            {
                Self { request, ..known }
            }
            _ => Self {
                report: Report::new(request.number),
                request,
                files: None,
                comments: None,
                writers: HashMap::new(),
                memory: Memory::default(),
                status: None,
            },
        }
    }

    /// Updates the pull request's copies and its comment, and returns the comment's rows.
    pub async fn sync(&mut self, visit: &PassContext<'_>, wanted: &mut Wanted) -> Result<Vec<Row>> {
        let may_change = |files: &Files| files.last_read - files.first_read < FILES_SETTLE;
        if self.files.as_ref().is_none_or(|files| visit.is_poll && may_change(files)) {
            let (paths, now) = (visit.forge.changed_files(&self.request).await?, Instant::now());
            let same = self.files.take().filter(|earlier| earlier.paths == paths);
            if same.is_none() {
                self.memory = Memory::default();
            }
            let first_read = same.map_or(now, |earlier| earlier.first_read);
            self.files = Some(Files { paths, first_read, last_read: now });
        }
        let (pull, files) =
            (&self.request.clone(), self.files.as_ref().and_then(|it| it.paths.clone()));
        let (files, globs) = (files.as_deref(), &visit.assignment.manifests);
        let subjects = Subjects::touched(visit, pull, files);
        let may_affect = !subjects.is_empty()
            || visit
                .sets
                .iter()
                .any(|(set, at)| visit.bases[*at].is_base_of(pull) && sets::may_change(set, files))
            || (self.memory.may_change_manifests()
                && files.is_none_or(|files| files.iter().any(|it| manifests::may_hold(globs, it))));
        let may_have_news =
            |(activity, _): &(Option<String>, _)| activity.is_none() || *activity != pull.activity;
        if self
            .comments
            .as_ref()
            .is_none_or(|read| visit.is_poll && may_affect && may_have_news(read))
        {
            self.read_comments(visit).await?;
        }

        let mut rows = Vec::new();
        if may_affect {
            let is_trusted = self.is_trusted(visit).await?;
            let replan = self.latest_by_writer(visit, asks_for_replan).await?;
            let copier = Copier {
                context: visit.context,
                repository: visit.id,
                path: visit.repository.to_string(),
                pull,
                replan,
            };
            let planning = Planning {
                visit,
                copier,
                files,
                memory: &mut self.memory,
                wanted,
                snapshots: Snapshots::new(),
            };
            rows = planning.rows(subjects, is_trusted).await;
            let own = copies::by_pull(visit.context, visit.id).remove(&pull.number);
            copies::note_affected(visit.context, &own.unwrap_or_default(), rows.len()).await?;
        }
        if !rows.is_empty() || self.report.text().is_some() {
            let (kind, title) =
                (visit.assignment.connection.server().kind, &visit.assignment.status_name);
            let written =
                self.report.write(visit, comment::body(kind, title, &pull.commit, &rows)).await;
            written.inspect_err(|_| self.comments = None)?;
        }
        Ok(rows)
    }

    async fn read_comments(&mut self, visit: &PassContext<'_>) -> Result<()> {
        let mut comments = visit.forge.comments(self.request.number).await?;
        self.report.find_among(visit, &comments);
        comments.retain(|it| asks_for_replan(it) || allows_plan_of(it, &self.request.commit));
        self.comments = Some((self.request.activity.clone(), comments));
        Ok(())
    }

    /// Whether the commit may be planned. The author's access does not count for a fork, since
    /// others can push to it.
    async fn is_trusted(&mut self, visit: &PassContext<'_>) -> Result<bool> {
        let PullRequest { author, commit, head, is_queued, .. } = self.request.clone();
        // Only those who may merge can put it in the queue.
        Ok(is_queued
            || (matches!(head, Head::Branch(_)) && self.may_write(visit, &author).await?)
            || self.latest_by_writer(visit, |it| allows_plan_of(it, &commit)).await?.is_some())
    }

    /// The id of the latest comment that passes `test`, by someone with write access.
    async fn latest_by_writer(
        &mut self,
        visit: &PassContext<'_>,
        test: impl Fn(&Comment) -> bool,
    ) -> Result<Option<String>> {
        let all = self.comments.iter().flat_map(|(_, comments)| comments);
        for comment in Vec::from_iter(all.filter(|it| test(it)).cloned()).into_iter().rev() {
            if self.may_write(visit, &comment.author).await? {
                return Ok(Some(comment.id));
            }
        }
        Ok(None)
    }

    async fn may_write(&mut self, visit: &PassContext<'_>, user: &User) -> Result<bool> {
        if visit.assignment.trusted_users.iter().any(|name| name.eq_ignore_ascii_case(&user.name)) {
            return Ok(true);
        }
        if let Some((_, answer)) =
            self.writers.get(user).filter(|(asked, _)| asked.elapsed() < PERMISSION_LIFE)
        {
            return Ok(*answer);
        }
        let answer = visit.forge.may_write(user).await?;
        self.writers.insert(user.clone(), (Instant::now(), answer));
        Ok(answer)
    }

    pub async fn set_status(&mut self, visit: &PassContext<'_>, rows: &[Row]) -> Result<()> {
        let ((state, description), name) =
            (comment::status(rows), visit.assignment.status_name.clone());
        let status = Status { name, state, description, url: self.report.url(visit) };
        let is_set = self.status.as_ref().is_some_and(|it| it.0 == status);
        // A green status that is lost with its place lets nothing through.
        if is_set && (!visit.is_poll || rows.is_empty()) {
            return Ok(());
        }
        let place = visit.forge.status_place(&self.request).await?;
        if !is_set || self.status.as_ref().is_some_and(|it| it.1 != place) {
            visit.forge.set_status(&self.request, &status).await?;
            self.status = Some((status, place));
        }
        Ok(())
    }
}
