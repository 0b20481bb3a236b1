//! Playing a recording, and printing it as asciicast.

use std::{
    io::{IsTerminal, Write, stdout},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nigari_base::output::{print, say};
use nigari_recordings::{reading::Whole, search::Shelf, text::sanitise};
use tokio::time::sleep;

use super::{only_one, unlisted};
use crate::terminal::name;

const LONGEST_PAUSE: f64 = 2.0;

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or a Terminal or Terraform object for its latest
    #[arg(value_parser = name)]
    name: String,
    /// How many times as fast. Output that is no terminal gets all at once
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    speed: u16,
    /// Print the asciicast file, for other players
    #[arg(long, conflicts_with = "speed")]
    asciicast: bool,
}

async fn read(shelf: &Shelf<'_>, name: &str) -> Result<Whole> {
    match only_one(&shelf.in_cluster().await.map_err(unlisted(shelf))?, name)? {
        Some(recording) => Ok(Whole::read(shelf.client, recording.clone()).await?),
        None => shelf.archived(name).await?.with_context(|| {
            format!("there is no recording of {name}; see `nigari recordings list`")
        }),
    }
}

/// What can be read is given, and the rest is an error.
fn report(damage: &[String]) -> Result<()> {
    ensure!(damage.is_empty(), "{}; see `nigari recordings verify`", damage.join(". "));
    Ok(())
}

pub async fn export(shelf: &Shelf<'_>, name: &str) -> Result<()> {
    let whole = read(shelf, name).await?;
    let (events, damage) = whole.events();
    print(&whole.asciicast(&events)).and(report(&damage))
}

pub async fn run(shelf: &Shelf<'_>, args: &Args) -> Result<()> {
    if args.asciicast {
        return export(shelf, &args.name).await;
    }
    let (events, damage) = read(shelf, &args.name).await?.events();
    if damage.is_empty() && events.iter().all(|(_, code, _)| code != "o") {
        say("The shell printed nothing.");
    }
    let (draws, mut clock) = (stdout().is_terminal(), 0.0_f64);
    for (time, code, text) in events {
        match code.as_str() {
            "o" | "i" => {
                if draws {
                    let pause =
                        (time - std::mem::replace(&mut clock, time)).clamp(0.0, LONGEST_PAUSE);
                    sleep(Duration::from_secs_f64(pause) / u32::from(args.speed)).await;
                }
                print(&sanitise(&text, draws))?;
                let _ = stdout().flush();
            }
            "m" => say(&format!("[{text}]")),
            _ => {}
        }
    }
    print(if draws { "\x1b[0m" } else { "" }).and(report(&damage))
}
