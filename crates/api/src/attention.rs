//! Whether an object needs a person, why, and what they should run.
//!
//! The CLI, the console, metrics and notifications all ask here, so that they agree. Only the object
//! is read: the manager carries the root of a chain of dependencies along it, in `status.blockedBy`.

mod blocker;
#[cfg(test)]
mod tests;

pub use blocker::{Blocker, Cause, root_blocker};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    Reason, Terraform,
    guard::{Effect, describe},
    run::RunResult,
    terraform::{SavedPlan, TerraformStatus},
};

/// What a person is needed for, with the most pressing first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::AsRefStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Need {
    /// An apply was cut off, and may have left resources that the state does not track.
    Doubt,
    /// The state is locked by a process that may be alive.
    Locked,
    /// The object has been deleted, and cannot go.
    Deletion,
    /// A run has failed, or none can start. This lasts while it is retried.
    Failed,
    /// Someone has cancelled a run, and no other starts by itself.
    Cancelled,
    /// `dependsOn` names nothing or forms a cycle, or dependants hold up a destroy.
    Dependency,
    /// A rule has denied the pending plan, or a person has rejected it.
    Denied,
    /// The pending plan awaits approval.
    Approval,
    /// There is drift that nothing repairs by itself.
    Drift,
}

impl Need {
    /// Every kind.
    pub fn all() -> &'static [Self] {
        <Self as strum::VariantArray>::VARIANTS
    }

    /// Whether something has gone wrong, and not merely waits for a decision.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Approval | Self::Drift)
    }
}

/// One thing that an object needs a person for.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Attention {
    /// Its kind.
    pub need: Need,
    /// What is the matter. It can have several lines, and holds no secret value.
    pub why: String,
    /// The next command, ready to paste.
    pub command: String,
}

/// The most pressing thing that `object` needs a person for.
pub fn attention(object: &Terraform) -> Option<Attention> {
    needs(object, object.status.as_ref()?).into_iter().next()
}

/// All that `object` needs a person for when it has `status`, with the most pressing first.
///
/// A pull request's copy needs nobody, since its result is for the pull request. Nor does an object
/// that only waits for another: see [`root_blocker`].
pub fn needs(object: &Terraform, status: &TerraformStatus) -> Vec<Attention> {
    if object.spec.pull_request_commit().is_some() {
        return Vec::new();
    }
    let facts = Facts { object, status };
    // Whoever has suspended an object has dealt with its failure. Its deletion is another matter.
    let is_set_aside = object.spec.suspend == Some(true) && !facts.is_deleted();
    let obstacles = [facts.lock(), facts.failure(), facts.missing_dependency()];
    let obstacles = obstacles.into_iter().filter(|_| !is_set_aside);
    let others = [facts.doubt(), facts.plan(), facts.drift()];
    let mut all = Vec::from_iter(obstacles.chain(others).flatten());
    all.sort_by_key(|it| it.need);
    all
}

/// The command for what `object` needs most, or else for what it waits for in the end.
pub fn next_command(object: &Terraform) -> Option<String> {
    attention(object).map(|it| it.command).or_else(|| root_blocker(object).map(Blocker::command))
}

/// Whether drift has been found and is not yet repaired, even if no person is needed for that.
pub fn is_drifted(status: &TerraformStatus) -> bool {
    status.last_run.as_ref().is_some_and(|last| last.result == RunResult::Drifted)
        || (status.plan.pending.is_some() && status.plan.is_drift_detection_plan == Some(true))
}

/// `nigari` with these words, for a shell.
pub fn command(words: &[&str], namespace: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_./:@=+,".contains(it);
    let quote = |word: &&str| match !word.is_empty() && word.chars().all(is_plain) {
        true => (*word).to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    let words = words.iter().chain(&["-n"]).chain([&namespace]).map(quote);
    format!("nigari {}", Vec::from_iter(words).join(" "))
}

struct Facts<'a> {
    object: &'a Terraform,
    status: &'a TerraformStatus,
}

impl Facts<'_> {
    fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.type_ == kind && it.status == status)
    }

    fn is_deleted(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    fn command(&self, words: &[&str]) -> String {
        command(words, &self.object.namespace().unwrap_or_default())
    }

    /// `verb`, the object's name, and `flags`.
    fn on_object(&self, verb: &str, flags: &[&str]) -> String {
        let name = self.object.name_any();
        self.command(&Vec::from_iter(verb.split(' ').chain([&*name]).chain(flags.iter().copied())))
    }

    /// The log of the latest run that has ended. `logs NAME` would give that of a retry.
    fn log(&self) -> String {
        match &self.status.last_run {
            Some(last) => self.command(&["logs", "--run", &last.name]),
            None => self.on_object("logs", &[]),
        }
    }

    fn doubt(&self) -> Option<Attention> {
        let run = self.status.cut_off_run.as_ref()?;
        let latest = self.status.active_run.as_ref().map(|it| &it.spec).or_else(|| {
            self.status.plan.saved.as_ref().and(self.status.last_run.as_ref()).map(|it| &it.spec)
        });
        if latest.and_then(|it| it.one_off.as_ref()).is_some_and(|it| !it.import.is_empty()) {
            return None;
        }
        let count = self.status.in_doubt.len() as i64 + self.status.more_in_doubt.unwrap_or(0);
        let what = if count == 1 { "1 resource".to_owned() } else { format!("{count} resources") };
        let fate = match self.status.are_doubts_tainted() {
            true => "may be unfinished",
            false => "may exist and be missing from the state",
        };
        Some(Attention {
            need: Need::Doubt,
            why: format!("The apply of {run} was cut off, so {what} {fate}"),
            command: self.on_object("recover", &[]),
        })
    }

    fn lock(&self) -> Option<Attention> {
        let lock = self.status.lock.as_ref().filter(|it| it.stranded != Some(true))?;
        Some(Attention {
            need: Need::Locked,
            why: self.condition("StateLocked", "True")?.message.clone(),
            command: self.on_object("force-unlock", &["--lock-id", lock.pending.as_ref()?]),
        })
    }

    fn failure(&self) -> Option<Attention> {
        let (reason, why) = match self.condition("Ready", "False") {
            Some(ready) => (&ready.reason, ready.message.clone()),
            None => self.failure_being_retried()?,
        };
        let reason = reason.parse().unwrap_or(Reason::ReconciliationFailed);
        let need = match reason {
            Reason::DependencyNotReady
            | Reason::DriftDetected
            | Reason::PlanDenied
            | Reason::PlanRejected => return None,
            _ if self.is_deleted() => Need::Deletion,
            Reason::DependencyCycle | Reason::DestroyWaits => Need::Dependency,
            Reason::Cancelled => Need::Cancelled,
            _ => Need::Failed,
        };
        Some(Attention { need, why, command: self.remedy(reason) })
    }

    /// During a retry `Ready` tells of the retry, and no longer of what has failed.
    fn failure_being_retried(&self) -> Option<(&String, String)> {
        let failures = self.status.reconciliation_failures.filter(|it| *it > 0)?;
        let (reason, message) = match self.status.last_run.as_ref()? {
            last if last.result == RunResult::Failed => (&last.reason, &last.message),
            // With a planning identity, a plan comes between two tries of an apply.
            _ => self.condition("Apply", "False").map(|it| (&it.reason, &it.message))?,
        };
        let count = if failures == 1 { "a failure".into() } else { format!("{failures} failures") };
        Some((reason, format!("It is tried again after {count}: {message}")))
    }

    fn remedy(&self, reason: Reason) -> String {
        let has_given_up =
            self.condition("Stalled", "True").is_some_and(|it| it.reason == Reason::RetryLimit);
        match reason {
            Reason::DependantsRemain | Reason::DestroyWaits | Reason::DependencyCycle => {
                self.command(&["graph"])
            }
            Reason::DeletionBlocked if self.object.spec.suspend == Some(true) => {
                self.on_object("resume", &[])
            }
            Reason::DeletionBlocked | Reason::NamespaceTerminating => {
                self.on_object("delete", &["--orphan"])
            }
            Reason::SchemaOutdated => "nigari crds --apply".to_owned(),
            Reason::StateChanged | Reason::StateUnwritten | Reason::StateUnreadable => {
                self.on_object("state versions", &[])
            }
            Reason::InvalidSpec
            | Reason::InvalidGuard
            | Reason::UnsupportedField
            | Reason::BackendAmbiguous
            | Reason::StateInUse => self.on_object("get", &["-o", "yaml"]),
            Reason::ApplyUnsuccessful => self.on_object("runs", &[]),
            Reason::InitFailed
            | Reason::WorkspaceFailed
            | Reason::PlanFailed
            | Reason::DriftCheckFailed
            | Reason::ApplyFailed
            | Reason::OutputFailed
            | Reason::StepFailed
                if !has_given_up =>
            {
                self.log()
            }
            _ => self.on_object("reconcile", &["--wait"]),
        }
    }

    fn missing_dependency(&self) -> Option<Attention> {
        let blocker = self.status.blocked_by.as_ref().filter(|it| it.cause == Cause::Missing)?;
        let own = self.object.namespace().unwrap_or_default();
        let mut named = self.object.spec.depends_on.iter().flatten();
        let is_direct = named.any(|it| {
            let namespace = it.namespace.as_ref().filter(|it| !it.is_empty()).unwrap_or(&own);
            (namespace, &it.name) == (&blocker.namespace, &blocker.name)
        });
        is_direct.then(|| Attention {
            need: Need::Dependency,
            why: format!("Its dependency {blocker}. Create it, or correct spec.dependsOn"),
            command: blocker.command(),
        })
    }

    fn plan(&self) -> Option<Attention> {
        let (plan, saved) = (&self.status.plan, self.status.plan.saved.as_ref()?);
        let subject = format!("{} ({})", saved.id, saved.changes);
        let rejection = plan.rejection.as_ref();
        let refusal = describe(&saved.findings, Effect::Deny)
            .map(|rules| format!("{subject} is denied by {rules}"))
            .or(rejection.map(|it| format!("{subject} is rejected by {}: {}", it.user, it.reason)));
        if let Some(why) = refusal {
            let command = self.on_object("show plan", &[]);
            return Some(Attention { need: Need::Denied, why, command });
        }
        (plan.approved_by.is_none() && self.object.spec.plan_only != Some(true)).then(|| {
            Attention {
                need: Need::Approval,
                why: format!("{subject} awaits approval{}", self.holds(saved)),
                command: self.on_object("approve", &["--plan", &saved.id]),
            }
        })
    }

    /// What holds the pending plan, as sentences to follow another.
    fn holds(&self, saved: &SavedPlan) -> String {
        let plan = &self.status.plan;
        let own = plan.holds.iter().map(|it| format!(". It is held because {}", it.message));
        let guards = describe(&saved.findings, Effect::Hold).map(|it| format!(". Held by {it}"));
        let quorum = plan.quorum.iter().filter(|it| !it.is_met()).map(|it| format!(". {it}"));
        let uncounted =
            plan.approval_problem.iter().map(|it| format!(". Its Approval does not count: {it}"));
        own.chain(guards).chain(quorum).chain(uncounted).collect()
    }

    fn drift(&self) -> Option<Attention> {
        let last = self.status.last_run.as_ref();
        let (why, command) = match self.condition("NotConverging", "True") {
            Some(recurring) => (recurring.message.clone(), self.on_object("runs", &[])),
            None if !is_drifted(self.status) || self.status.plan.approved_by.is_some() => {
                return None;
            }
            None => match &self.status.plan.saved {
                Some(saved) => {
                    (format!("Drift found: {}", saved.changes), self.on_object("show plan", &[]))
                }
                None => (last?.message.clone(), self.log()),
            },
        };
        Some(Attention { need: Need::Drift, why, command })
    }
}
