//! A decision in words: the set's status, its `Ready` condition, and its Events.

use std::collections::BTreeSet;

use nigari_api::{
    Reason,
    set::{Move, Progress, StageStatus, TerraformSetStatus},
};
use nigari_base::text::shorten;
use nigari_kube_ext::events::{EventKind, Notice};

use super::{rollout::Rollout, roster::Roster, stages::Wait};
use crate::model::{Observed, Wanted};

const MAX_LISTED: usize = 50;
const MAX_ERROR_BYTES: usize = 1024;
/// What `Ready` reports, if several things are so.
const GRAVEST_FIRST: [Reason; 9] = [
    Reason::GeneratorFailed,
    Reason::ArtifactFailed,
    Reason::InvalidMember,
    Reason::MemberGone,
    Reason::MemberFailed,
    Reason::Progressing,
    Reason::Soaking,
    Reason::AwaitingPromotion,
    Reason::MemberWaits,
];

/// The reason and message of `Ready`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Summary {
    pub reason: Reason,
    pub message: String,
}

pub(super) fn status(
    seen: &Observed,
    roster: &Roster,
    rollout: &Rollout,
    mut stages: Vec<StageStatus>,
    waits: &[Option<Wait>],
) -> (TerraformSetStatus, Summary) {
    let mut all = Vec::new();
    let latest = seen.render(Some(seen.latest)).into_iter().flat_map(|it| &it.faults);
    let mut errors = BTreeSet::from_iter(latest.map(ToString::to_string));
    let mut namespaces = BTreeSet::from_iter(seen.members.keys().map(|key| key.namespace.clone()));
    namespaces.remove(&seen.set.namespace);
    for (index, (stage, wait)) in stages.iter_mut().zip(waits).enumerate() {
        let members = roster.of_stage(seen, index, stage);
        let faults = seen.render(stage.pin.as_ref()).into_iter().flat_map(|it| &it.faults);
        errors.extend(faults.filter(|it| it.stage == Some(index)).map(ToString::to_string));
        errors.extend(members.iter().filter_map(|wanted| {
            let key = &wanted.member.key;
            let why = roster.conflicts.get(key).or(seen.refusal(roster.object_key(key)))?;
            let (origin, key) = (wanted.member.origin.clone(), Some(key.clone()));
            Some(
                nigari_generators::Fault {
                    origin,
                    key,
                    stage: None,
                    why: why.clone(),
                    lacks_module: false,
                }
                .to_string(),
            )
        }));
        let own = own_state(seen, roster, rollout, stage, &members);
        let wait =
            wait.as_ref().map(|it| Summary { reason: it.reason, message: it.message.clone() });
        let parts = Vec::from_iter(own.into_iter().chain(wait));
        let rest = stage
            .pin
            .as_ref()
            .map(|pin| format!("Ready at {}", pin.short()))
            .filter(|_| parts.is_empty());
        let skipped = stage.history.first().filter(|it| it.skipped == Some(true)).map(describe);
        let sentences = parts.iter().map(|it| it.message.clone()).chain(rest).chain(skipped);
        stage.message = Vec::from_iter(sentences).join(". ");
        stage.reason = parts.first().map_or(Reason::Reconciled, |it| it.reason).to_string();
        all.extend(
            parts
                .into_iter()
                .map(|it| Summary { message: format!("{}: {}", stage.name, it.message), ..it }),
        );
    }

    let gone = Vec::from_iter(
        roster.gone.iter().filter(|it| !it.1.is_retiring && !it.1.is_deleted).map(|it| it.0),
    );
    let first = [
        errors.first().map(|error| Summary {
            reason: Reason::InvalidMember,
            message: with_count(error, errors.len()),
        }),
        gone.first().map(|key| Summary {
            reason: Reason::MemberGone,
            message: remedies(seen, &key.name, gone.len(), rollout),
        }),
        roster.gone.iter().find(|it| it.1.is_retiring).map(|(key, member)| Summary {
            reason: if member.progress <= Progress::Waiting {
                Reason::MemberWaits
            } else {
                Reason::Progressing
            },
            message: format!("{} is being retired. {}", key.name, member.trouble)
                .trim_end()
                .to_owned(),
        }),
    ];
    let members = stages.iter().map(|stage| stage.members).sum();
    let rank = |it: &Summary| GRAVEST_FIRST.iter().position(|reason| *reason == it.reason);
    let summary =
        first.into_iter().flatten().chain(all).min_by_key(rank).unwrap_or_else(|| match members {
            0 => Summary {
                reason: Reason::GeneratorFailed,
                message:
                    "The generators give no member; check their globs with `nigari set render`"
                        .to_owned(),
            },
            _ => {
                let skips = stages.iter().filter_map(|it| Some((&it.name, it.history.first()?)));
                let skips =
                    skips.filter(|(_, it)| it.skipped == Some(true) && it.to.id == seen.latest.id);
                let skips = String::from_iter(
                    skips.map(|(name, it)| format!("{name}: {}. ", describe(it))),
                );
                Summary {
                    reason: Reason::Reconciled,
                    message: format!(
                        "{skips}All {members} members are ready at {}",
                        seen.latest.revision
                    ),
                }
            }
        });
    // While a stage's members are unknown, none of them is forgotten.
    let is_whole =
        stages.iter().all(|it| it.pin.is_none() || seen.render(it.pin.as_ref()).is_some());
    let earlier = seen.status.renamed.clone().into_iter().filter(|_| !is_whole);
    let renamed =
        roster.renamed.iter().map(|(member, object)| (member.to_string(), object.name.clone()));
    let status = TerraformSetStatus {
        renamed: earlier.chain(renamed).collect(),
        latest: Some(seen.latest.clone()),
        members: Some(members),
        namespaces: namespaces.into_iter().collect(),
        errors: errors.iter().take(MAX_LISTED).map(|it| shorten(it, MAX_ERROR_BYTES)).collect(),
        gone: gone.iter().take(MAX_LISTED).map(|key| key.name.clone()).collect(),
        held: rollout.held.iter().take(MAX_LISTED).map(|it| it.0.member.key.name.clone()).collect(),
        stages,
        ..seen.status.clone()
    };
    (status, summary)
}

fn with_count(first: &str, count: usize) -> String {
    match count {
        1 => first.to_owned(),
        _ => format!("{first} (and {} more)", count - 1),
    }
}

fn remedies(seen: &Observed, name: &str, count: usize, rollout: &Rollout) -> String {
    let command = |verb: &str, rest: &str| {
        format!("`nigari set {verb} {} {name}{rest} -n {}`", seen.set.name, seen.set.namespace)
    };
    let new = rollout.held.first().map(|it| it.0.member.key.name.as_str());
    let held =
        new.map(|new| format!(", so {} is not created", with_count(new, rollout.held.len())));
    format!(
        "{} is no longer generated{}. If it was renamed, run {}. To destroy its resources, run {}. To leave them, run {}",
        with_count(name, count),
        held.unwrap_or_default(),
        command(
            "rename",
            &format!(
                " {}",
                if rollout.held.len() == 1 && count == 1 { new.unwrap_or_default() } else { "NEW" }
            )
        ),
        command("retire", ""),
        command("orphan", ""),
    )
}

/// Counts the stage's members. Returns why they are not all ready, if they are not.
fn own_state(
    seen: &Observed,
    roster: &Roster,
    rollout: &Rollout,
    stage: &mut StageStatus,
    members: &[&Wanted],
) -> Option<Summary> {
    let object = |wanted: &Wanted| roster.object(&wanted.member.key);
    let unready = Vec::from_iter(
        members
            .iter()
            .filter(|it| !object(it).is_some_and(|object| object.is_ready_with(&it.content))),
    );
    (stage.members, stage.ready) = (members.len() as i64, (members.len() - unready.len()) as i64);
    let pin = stage.pin.as_ref()?;
    if let Some(Err(problem)) = seen.renders.get(&pin.id) {
        return Some(Summary {
            reason: problem.reason,
            message: format!("{} cannot be used: {problem}", pin.short()),
        });
    }
    // A member that is about to get a later revision has failed at an earlier one.
    let is_written = |wanted: &Wanted| {
        rollout.writes.iter().any(|it| it.key == *roster.object_key(&wanted.member.key))
    };
    for (progress, reason, what) in [
        (Progress::Failed, Reason::MemberFailed, "has failed"),
        (Progress::Waiting, Reason::MemberWaits, "waits"),
    ] {
        let found = unready
            .iter()
            .filter_map(|it| Some((it, object(it)?)))
            .filter(|(it, object)| object.progress == progress && !is_written(it));
        if let [(first, object), others @ ..] = &Vec::from_iter(found)[..] {
            let name = with_count(&roster.object_key(&first.member.key).name, others.len() + 1);
            return Some(Summary { reason, message: format!("{name} {what}: {}", object.trouble) });
        }
    }
    if let Some((new, old)) =
        rollout.held.iter().find(|it| seen.rules[it.0.member.stage].name == stage.name)
    {
        let message = format!(
            "{} is not created, since it may be {} under another name",
            new.member.key.name, old.name
        );
        return Some(Summary { reason: Reason::MemberGone, message });
    }
    let message =
        format!("{} of {} members are ready at {}", stage.ready, stage.members, pin.short());
    (!unready.is_empty()).then_some(Summary { reason: Reason::Progressing, message })
}

fn describe(entry: &Move) -> String {
    let is_back = entry.from.as_ref().is_some_and(|from| entry.to.sequence < from.sequence);
    let what = match &entry.promoter {
        None => "Moved".to_owned(),
        Some(name) if entry.skipped == Some(true) => format!("{name} skipped the earlier stages"),
        Some(name) if is_back => format!("{name} went back"),
        Some(name) => format!("{name} promoted it"),
    };
    let reason = entry.reason.as_ref().map(|reason| format!(" ({reason})"));
    format!("{what} to {}{}", entry.to.short(), reason.unwrap_or_default())
}

pub(super) fn notices(before: &TerraformSetStatus, after: &TerraformSetStatus) -> Vec<Notice> {
    let mut notices = Vec::new();
    for stage in &after.stages {
        let earlier = before.stages.iter().find(|it| it.name == stage.name);
        let mut note = |reason, message| {
            notices.push(Notice {
                kind: EventKind::Normal,
                reason,
                message: format!("{}: {message}", stage.name),
            });
        };
        let known = earlier.and_then(|it| it.history.first());
        stage
            .history
            .iter()
            .take_while(|it| Some(*it) != known)
            .for_each(|it| note(Reason::Promoted, describe(it)));
        let is_new =
            earlier.is_none_or(|it| it.offered != stage.offered || it.reason != stage.reason);
        if is_new && stage.reason == Reason::AwaitingPromotion {
            note(Reason::AwaitingPromotion, stage.message.clone());
        }
    }
    notices
}
