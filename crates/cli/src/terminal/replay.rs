//! `nigari terminal recordings` and `replay`.

use std::{
    io::{IsTerminal, Write, stdout},
    time::Duration,
};

use anyhow::{Context, Result};
use kube::{Client, ResourceExt};
use nigari_api::recording::Recording;
use nigari_base::output::{age, print, say, table};
use nigari_store::recordings::asciicast;
use tokio::time::sleep;

use super::name;

const LONGEST_PAUSE: f64 = 2.0;

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or a Terminal for its latest
    #[arg(value_parser = name)]
    name: String,
    /// How many times as fast. Output that is no terminal gets all at once
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    speed: u16,
    /// Print the asciicast file, for other players
    #[arg(long, conflicts_with = "speed")]
    asciicast: bool,
}

/// Oldest first.
async fn recordings(client: &Client, namespace: &str) -> Result<Vec<Recording>> {
    match nigari_store::recordings::list(client, Some(namespace)).await {
        Err(failure) if failure.is(&[404]) => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

pub async fn list(client: &Client, namespace: &str) -> Result<()> {
    let all = recordings(client, namespace).await?;
    if all.is_empty() {
        say(&format!("Namespace {namespace} has no recording."));
        return Ok(());
    }
    let row = |it: &Recording| {
        let (spec, whole) = (&it.spec, if it.spec.truncated == Some(true) { "no" } else { "yes" });
        vec![
            it.name_any(),
            spec.user.clone(),
            spec.target_namespace.clone(),
            whole.to_owned(),
            age(spec.started_at.0),
            spec.expires_at.0.to_string(),
        ]
    };
    let header = ["NAME", "USER", "TARGET", "WHOLE", "AGE", "EXPIRES"].map(str::to_owned).to_vec();
    print(&table(&Vec::from_iter([header].into_iter().chain(all.iter().map(row)))))
}

pub async fn run(client: &Client, namespace: &str, args: &Args) -> Result<()> {
    let all = recordings(client, namespace).await?;
    let found = all.iter().rfind(|it| it.name_any() == args.name || it.spec.terminal == args.name);
    let found = found.with_context(|| {
        format!(
            "namespace {namespace} has no recording of {}; see `nigari terminal recordings`",
            args.name
        )
    })?;
    let file = asciicast(client, found).await?;
    if args.asciicast {
        return print(&file);
    }
    let (is_terminal_output, mut clock) = (stdout().is_terminal(), 0.0);
    for line in file.lines().skip(1) {
        let (time, _, text): (f64, String, String) =
            serde_json::from_str(line).context("the recording is damaged")?;
        if is_terminal_output {
            let pause = (time - std::mem::replace(&mut clock, time)).clamp(0.0, LONGEST_PAUSE);
            sleep(Duration::from_secs_f64(pause) / u32::from(args.speed)).await;
        }
        print(&sanitise(&text, is_terminal_output))?;
        let _ = stdout().flush();
    }
    print(if is_terminal_output { "\x1b[0m" } else { "" })
}

/// Removes escape sequences from untrusted output. With `draws`, keeps colours and cursor movement,
/// but never queries, clipboard writes or mode changes.
fn sanitise(text: &str, draws: bool) -> String {
    let (mut safe, mut letters) = (String::new(), text.chars().peekable());
    while let Some(letter) = letters.next() {
        if letter != '\x1b' {
            safe.extend(
                (!letter.is_control() || matches!(letter, '\n' | '\r' | '\t' | '\x08'))
                    .then_some(letter),
            );
            continue;
        }
        match letters.next() {
            Some('[') => {
                let numbers = String::from_iter(std::iter::from_fn(|| {
                    letters.next_if(|it| (' '..='?').contains(it))
                }));
                let is_plain = numbers.chars().all(|it| it.is_ascii_digit() || it == ';');
                if let Some(command) = letters
                    .next()
                    .filter(|it| draws && is_plain && "ABCDEFGHJKLMPSTX@dfm".contains(*it))
                {
                    safe += &format!("\x1b[{numbers}{command}");
                }
            }
            Some(']' | 'P' | '_' | '^' | 'X') => {
                while letters.next_if(|it| !it.is_control()).is_some() {}
            }
            Some('(' | ')') => drop(letters.next()),
            _ => {}
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_keeps_only_colour_and_cursor_escape_sequences() {
        let text =
            "\x1b]52;c;c2VjcmV0\x07\x1b[1;31mred\x1b[6n\x1b[?1049h\x1bP$q\x1b\\\u{9b}c\x1b(B\r\n";
        assert_eq!(sanitise(text, true), "\x1b[1;31mredc\r\n");
        assert_eq!(sanitise(text, false), "redc\r\n");
    }
}
