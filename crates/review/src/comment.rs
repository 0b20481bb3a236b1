//! The comment and the status that report on a pull request. Nothing here does I/O.

use nigari_api::{
    guard::{Effect, Finding},
    run::Changes,
};

use crate::forge::{Kind, State};

/// A link definition, which every forge's Markdown hides.
const MARKER: &str = "[//]: # (nigari-plan-v1 ";
const MARKER_BYTES: usize = 100;
const JOINER: char = '\u{200b}';
const CUT: &str = "\n... (cut to fit)";
const MAX_FOLLOWERS: usize = 10;
/// A section with less room than this is not worth showing.
const LEAST_ROOM: usize = 200;

/// One affected object.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// `NAMESPACE/NAME`.
    pub object: String,
    pub outcome: Outcome,
    /// The objects that depend on it, directly or not.
    pub followers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Nobody with write access has vouched for the commit.
    Untrusted,
    Planning,
    NoChanges,
    Planned {
        changes: Changes,
        findings: Vec<Finding>,
        text: String,
    },
    Failed(String),
    Skipped(&'static str),
}

pub fn is_report(body: &str) -> bool {
    body.starts_with(MARKER)
}

pub fn marker(signature: &str) -> String {
    format!("{MARKER}{signature})")
}

fn limit(kind: Kind) -> usize {
    match kind {
        Kind::Bitbucket => 32_768,
        Kind::Github | Kind::Gitea => 65_536,
        Kind::Azure => 150_000,
        Kind::Gitlab => 1_000_000,
    }
}

impl Outcome {
    fn gravest(&self) -> Option<Effect> {
        let Self::Planned { findings, .. } = self else { return None };
        findings.iter().map(|finding| finding.effect).max()
    }

    fn is_bad(&self) -> bool {
        matches!(self, Self::Failed(_)) || self.gravest() == Some(Effect::Deny)
    }

    fn details(&self) -> Option<String> {
        match self {
            Self::Failed(why) => Some(why.clone()),
            Self::Planned { findings, text, .. } => {
                let findings = findings.iter().map(|it| format!("! {:?}: {it}\n", it.effect));
                Some(String::from_iter(
                    findings.chain(text.trim_matches('\n').lines().map(as_diff)),
                ))
            }
            _ => None,
        }
    }
}

/// The sign moves to the first column, where the forge colours it.
fn as_diff(line: &str) -> String {
    let rest = line.trim_start_matches(' ');
    let indent = &line[..line.len() - rest.len()];
    match rest.split_once(' ') {
        Some((sign @ ("+" | "-"), rest)) => format!("{sign}{indent} {rest}\n"),
        Some(("~", rest)) => format!("!{indent} {rest}\n"),
        _ => format!("{line}\n"),
    }
}

/// Text for a fence. Forges differ in where they think that one ends, so nothing in it may count
/// outside either: no fence, no mention, no tag, and none of GitLab's slash commands.
fn inert(text: &str) -> String {
    let (mut safe, mut previous) = (String::with_capacity(text.len()), '\n');
    for letter in text.chars().filter(|it| !it.is_control() || matches!(it, '\n' | '\t')) {
        if matches!((previous, letter), ('`', '`') | ('~', '~') | ('@', _) | ('<' | '\n', '/')) {
            safe.push(JOINER);
        }
        safe.push(letter);
        previous = letter;
    }
    safe
}

fn cells(row: &Row) -> String {
    let (counts, result) = match &row.outcome {
        Outcome::Untrusted => (None, "Waits for a maintainer"),
        Outcome::Planning => (None, "Planning"),
        Outcome::NoChanges => (Some(Changes::default()), "No changes"),
        Outcome::Failed(_) => (None, "**Failed**"),
        Outcome::Skipped(why) => (None, *why),
        Outcome::Planned { changes, .. } => (
            Some(*changes),
            match row.outcome.gravest() {
                Some(Effect::Deny) => "**Denied**",
                Some(Effect::Hold) => "Would be held",
                Some(Effect::Warn) => "Planned, with warnings",
                None => "Planned",
            },
        ),
    };
    let counts = counts
        .map_or(" | | ".to_owned(), |it| format!("{} | {} | {}", it.add, it.change, it.destroy));
    let followers =
        if matches!(row.outcome, Outcome::Planned { .. }) { &row.followers[..] } else { &[] };
    let mut named =
        Vec::from_iter(followers.iter().take(MAX_FOLLOWERS).map(|it| format!("`{it}`")));
    named.extend(
        followers
            .len()
            .checked_sub(MAX_FOLLOWERS)
            .filter(|more| *more > 0)
            .map(|more| format!("{more} more")),
    );
    format!("| `{}` | {counts} | {result} | {} |\n", row.object, named.join(", "))
}

/// The comment, without its marker. With that, it fits the forge's limit.
pub fn body(kind: Kind, title: &str, commit: &str, rows: &[Row]) -> String {
    let mut text = format!("### `{title}` at {commit}\n\n");
    if rows.is_empty() {
        return text + "No object is affected.";
    }
    let footer = match rows.iter().any(|row| row.outcome == Outcome::Untrusted) {
        true => format!(
            "\nA plan runs this code with real credentials. Once you have read it, and if you have write access, \
             begin a comment with `!plan {commit}`."
        ),
        false => "\nComment `!replan` to plan again.".to_owned(),
    };
    let room = limit(kind) - MARKER_BYTES - footer.len();
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| (!row.outcome.is_bad(), &row.object));

    text +=
        "| Object | Add | Change | Destroy | Result | Would follow |\n|---|--:|--:|--:|---|---|\n";
    for (index, line) in rows.iter().map(|row| cells(row)).enumerate() {
        if text.len() + line.len() > room / 2 {
            text += &format!("\nAnd {} more objects.\n", rows.len() - index);
            break;
        }
        text += &line;
    }
    let details = rows.iter().filter_map(|row| Some((&row.object, inert(&row.outcome.details()?))));
    let sections = sections(kind, &Vec::from_iter(details), room - text.len());
    text + &sections + &footer
}

/// Short sections stay whole, and the long ones share what is left.
fn sections(kind: Kind, details: &[(&String, String)], mut room: usize) -> String {
    let section = |object: &str, text: &str| match kind {
        // It shows no HTML.
        Kind::Bitbucket => format!("\n**`{object}`**\n\n```diff\n{text}\n```\n"),
        _ => format!(
            "\n<details><summary>{object}</summary>\n\n```diff\n{text}\n```\n\n</details>\n"
        ),
    };
    let frame = |object: &str| section(object, CUT).len();
    let mut least = 0;
    let shown = details.iter().take_while(|(object, _)| {
        least += frame(object) + LEAST_ROOM;
        least <= room
    });
    let mut shown = Vec::from_iter(shown.enumerate());
    room -= shown.iter().map(|(_, (object, _))| frame(object)).sum::<usize>();
    shown.sort_by_key(|(_, (_, text))| text.len());
    let count = shown.len();
    let mut written =
        Vec::from_iter(shown.into_iter().enumerate().map(|(done, (place, (object, text)))| {
            let kept = &text[..text.floor_char_boundary(room / (count - done))];
            room -= kept.len();
            (
                place,
                section(
                    object,
                    &format!(
                        "{}{}",
                        kept.trim_end(),
                        if kept.len() < text.len() { CUT } else { "" }
                    ),
                ),
            )
        }));
    written.sort();
    written.into_iter().map(|(_, section)| section).collect()
}

pub fn status(rows: &[Row]) -> (State, String) {
    let count = |test: fn(&Outcome) -> bool| rows.iter().filter(|row| test(&row.outcome)).count();
    let mut total = Changes::default();
    for row in rows {
        if let Outcome::Planned { changes, .. } = row.outcome {
            (total.add, total.change) = (total.add + changes.add, total.change + changes.change);
            (total.destroy, total.import) =
                (total.destroy + changes.destroy, total.import + changes.import);
        }
    }
    match (count(Outcome::is_bad), count(|it| matches!(it, Outcome::Skipped(_)))) {
        _ if rows.is_empty() => (State::Success, "No object is affected".to_owned()),
        _ if count(|it| *it == Outcome::Untrusted) > 0 => {
            (State::Pending, "Waits for a maintainer".to_owned())
        }
        _ if count(|it| *it == Outcome::Planning) > 0 => (State::Pending, "Planning".to_owned()),
        (0, 0) => (State::Success, total.to_string()),
        (0, skipped) => (State::Success, format!("{total}; {skipped} not planned")),
        (bad, _) => (State::Failure, format!("{bad} of {} failed or denied", rows.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(object: &str, text: &str) -> Row {
        let changes = Changes { add: 1, destroy: 2, ..Changes::default() };
        let outcome = Outcome::Planned { changes, findings: Vec::new(), text: text.to_owned() };
        Row { object: object.to_owned(), outcome, followers: vec!["a/next".to_owned()] }
    }

    #[test]
    fn fuzzed_plans_stay_in_their_fence_and_mention_nobody() {
        let samples =
            ["```\n@all\n</details>\n/merge\r/close", "  + a = \"````@<1>\"\n~~~\n`\u{1}``"];
        nigari_fuzz::text(&samples, |plan| {
            let failed = Row { outcome: Outcome::Failed(plan.to_owned()), ..planned("a/c", "") };
            let text = body(Kind::Gitlab, "t", "c", &[planned("a/b", plan), failed]);
            assert_eq!(
                (text.matches("```").count(), text.matches("</details>").count()),
                (4, 2),
                "{text}"
            );
            assert!(!text.contains("\n/") && !text.contains('\r'), "{text}");
            assert!(
                text.split('@').skip(1).all(|after| after.starts_with([JOINER, '\n'])),
                "{text}"
            );
        });
    }

    #[test]
    fn a_comment_fits_and_a_huge_plan_leaves_a_small_one_whole() {
        let huge = "  + é = 1\n".repeat(200_000);
        for kind in [Kind::Bitbucket, Kind::Github, Kind::Azure, Kind::Gitlab] {
            let text =
                body(kind, "t", "c", &[planned("a/huge", &huge), planned("a/small", "  - last")]);
            assert!(
                text.contains("-   last\n```")
                    && text.contains(CUT)
                    && text.len() > limit(kind) * 9 / 10
            );
            assert!(text.contains("| `a/small` | 1 | 0 | 2 | Planned | `a/next` |"));
            let many = Vec::from_iter(
                (0..3000).map(|number| planned(&format!("a/{number}"), &huge[..1100])),
            );
            for text in [text, body(kind, "t", "c", &many)] {
                assert!(marker(&"s".repeat(35)).len() + 2 + text.len() <= limit(kind));
            }
        }
    }
}
