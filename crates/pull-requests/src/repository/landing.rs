//! A pull request that was merged: what has become of each plan that it showed.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt, api::ListParams};
use nigari_api::{Run, Terraform, run::RunResult};
use nigari_kube_ext::key::Key;

use super::{pull::PassContext, report::Report};
use crate::{
    Error, Result,
    comment::{MERGE_REPORT_BYTES, REPLAN_HINT},
    copies::{self, ORIGINAL},
    forge::{Merged, State, Status},
};

/// How long after the merge an apply is still reported.
const PATIENCE: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Ends our text, and begins the text that was reviewed.
const DIVIDER: &str = "\n#### As reviewed\n\n";

/// In the order of the comment's rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Failed,
    AppliedAnother,
    AnotherWaits,
    NothingLeft,
    Waits,
    Awaited,
    Applied,
    Deleted,
    NoChanges,
}

impl Fate {
    fn words(self) -> &'static str {
        match self {
            Self::Failed => "**Failed**",
            Self::AppliedAnother => "**Applied a plan that differs from the reviewed one**",
            Self::AnotherWaits => "**Waits, with a plan that differs from the reviewed one**",
            Self::NothingLeft => "**No changes, unlike the reviewed plan**",
            Self::Waits => "Waits, with the reviewed plan",
            Self::Awaited => "Not applied yet",
            Self::Applied => "Applied the reviewed plan",
            Self::Deleted => "Deleted",
            Self::NoChanges => "No changes",
        }
    }

    fn is_final(self) -> bool {
        matches!(self, Self::AppliedAnother | Self::Applied | Self::Deleted | Self::NoChanges)
    }
}

pub struct Landing {
    merged: Merged,
    report: Report,
    number: u64,
    status: Option<Status>,
    /// By object. A final one is not looked up again, since runs are pruned.
    fates: std::collections::BTreeMap<Key, (Fate, Option<String>)>,
    pub is_over: bool,
}

impl Landing {
    pub fn new(number: u64, merged: Merged) -> Self {
        Self {
            merged,
            report: Report::new(number),
            number,
            status: None,
            fates: [].into(),
            is_over: false,
        }
    }

    /// `copies` are the pull request's, which hold the reviewed plans.
    pub async fn sync(&mut self, visit: &PassContext<'_>, copies: &[Arc<Terraform>]) -> Result<()> {
        self.is_over = self.merged.at + PATIENCE < Timestamp::now();
        let earlier = self.fates.clone();
        for copy in copies {
            let Some(key) =
                copy.annotations().get(ORIGINAL).map(|name| Key::of(&**copy).sibling(name))
            else {
                continue;
            };
            if copy.spec.suspend != Some(true) {
                copies::freeze(visit.context, copy).await?;
            }
            if !self.fates.get(&key).is_some_and(|it| it.0.is_final()) {
                self.fates.insert(key.clone(), self.fate(visit, &key, copy).await?);
            }
        }
        if !self.fates.is_empty() && (self.fates != earlier || self.status.is_none()) {
            let earlier = self.status.take();
            self.publish(visit, earlier, copies::count_uncopied(copies)).await?;
        }
        self.is_over |= self.fates.values().all(|it| it.0.is_final());
        Ok(())
    }

    /// With the name of the run that it is of.
    async fn fate(
        &self,
        visit: &PassContext<'_>,
        key: &Key,
        copy: &Terraform,
    ) -> Result<(Fate, Option<String>)> {
        let client = &visit.context.client;
        let object =
            Api::<Terraform>::namespaced(client.clone(), &key.namespace).get_opt(&key.name).await;
        let Some(object) = object.map_err(Error::api(format!("read {key}")))? else {
            return Ok((
                if copy.spec.destroy == Some(true) { Fate::Deleted } else { Fate::Awaited },
                None,
            ));
        };
        let own = ListParams::default().fields(&format!("spec.terraform={}", key.name));
        let runs = Api::<Run>::namespaced(client.clone(), &key.namespace).list(&own).await;
        let mut runs = runs.map_err(Error::api(format!("list the runs of {key}")))?.items;
        let old_base = copy.spec.branch_planner.as_ref().and_then(|it| it.base.as_ref());
        let is_merge = |revision: &String| revision.ends_with(&self.merged.commit);
        runs.retain(|run| {
            let is_later = run
                .creation_timestamp()
                .is_some_and(|it| it.0.as_second() >= self.merged.at.as_second());
            is_merge(&run.spec.revision)
                || (is_later
                    && !run.spec.trigger.is_periodic()
                    && old_base.is_none_or(|base| !run.spec.revision.ends_with(base)))
        });
        runs.sort_by_key(|run| run.status.as_ref().and_then(|it| it.finished_at.clone()));
        let reviewed = copy.planned_outline();
        let fates = Vec::from_iter(runs.iter().filter_map(|run| {
            let status = run.status.as_ref()?;
            let is_same = reviewed.is_some()
                && reviewed == status.review.as_ref().and_then(|it| it.outline.as_ref());
            let fate = match (status.result?, is_same) {
                (RunResult::Applied, true) => Fate::Applied,
                (RunResult::Applied, false) => Fate::AppliedAnother,
                (RunResult::Planned | RunResult::Drifted, true) => Fate::Waits,
                (RunResult::Planned | RunResult::Drifted, false) => Fate::AnotherWaits,
                (RunResult::NoChanges, _) if reviewed.is_some() => Fate::NothingLeft,
                (RunResult::NoChanges, _) => Fate::NoChanges,
                (RunResult::Failed, _) => Fate::Failed,
                (RunResult::Cancelled, _) if status.approved_by.is_some() => Fate::Failed,
                _ => return None,
            };
            Some((fate, Some(run.name_any())))
        }));
        // A commit that changes nothing for an object causes no run.
        let is_skipped = reviewed.is_none()
            && object.status.is_some_and(|it| {
                it.active_run.is_none() && it.last_attempted_revision.as_ref().is_some_and(is_merge)
            });
        let found = fates.iter().find(|it| it.0.is_final()).or(fates.last()).cloned();
        Ok(found.unwrap_or((if is_skipped { Fate::NoChanges } else { Fate::Awaited }, None)))
    }

    /// `unfollowed` objects had no plan to review.
    async fn publish(
        &mut self,
        visit: &PassContext<'_>,
        earlier: Option<Status>,
        unfollowed: usize,
    ) -> Result<()> {
        if earlier.is_none() {
            self.report.find_among(visit, &visit.forge.comments(self.number).await?);
        }
        let mut rows = Vec::from_iter(&self.fates);
        rows.sort_by_key(|(_, (fate, _))| *fate);
        let mut text = format!(
            "### Merged as {}\n\n| Object | Result | Run |\n|---|---|---|\n",
            self.merged.commit
        );
        for (index, (key, (fate, run))) in rows.iter().enumerate() {
            let run = run.as_ref().map_or(String::new(), |name| format!("`{name}`"));
            let line = format!("| `{key}` | {} | {run} |\n", fate.words());
            if text.len() + line.len() + 200 > MERGE_REPORT_BYTES {
                text += &format!("\nAnd {} more objects.\n", rows.len() - index);
                break;
            }
            text += &line;
        }
        let written = self.report.text().unwrap_or_default();
        let reviewed = written
            .split_once(DIVIDER)
            .filter(|_| written.starts_with("### Merged"))
            .map_or(written, |it| it.1);
        if unfollowed > 0 {
            text += &format!("\nNot followed, since they had no plan here: {unfollowed} more.\n");
        }
        let text = format!("{text}{DIVIDER}{}", reviewed.trim_end_matches(REPLAN_HINT));
        self.report.write(visit, text).await?;

        let count =
            |test: fn(Fate) -> bool| rows.iter().filter(|(_, (fate, _))| test(*fate)).count();
        let (done, all) = (count(|it| it.is_final() || it == Fate::NothingLeft), rows.len());
        let (state, description) = match count(|it| it == Fate::Failed) {
            0 => (
                if done == all { State::Success } else { State::Pending },
                format!("{done} of {all} done"),
            ),
            failed => (State::Failure, format!("{failed} of {all} failed")),
        };
        let description = match count(|it| {
            matches!(it, Fate::AppliedAnother | Fate::AnotherWaits | Fate::NothingLeft)
        }) {
            0 => description,
            other => format!("{description}; {other} not as reviewed"),
        };
        let description = if unfollowed > 0 {
            format!("{description}; {unfollowed} not followed")
        } else {
            description
        };
        let name = &visit.assignment.status_name;
        let name = name
            .rsplit_once("plan")
            .map_or(format!("{name}-apply"), |(start, end)| format!("{start}apply{end}"));
        let status = Status { name, state, description, url: self.report.url(visit) };
        if earlier.as_ref() != Some(&status) {
            match visit.forge.set_merge_status(&self.merged, &status).await {
                // GitLab wants the right to merge into a protected branch. The comment has to do then.
                Err(error)
                    if error.status == Some(403) && !error.message.contains("rate limit") =>
                {
                    tracing::warn!("{error}")
                }
                set => set?,
            }
        }
        self.status = Some(status);
        Ok(())
    }
}
