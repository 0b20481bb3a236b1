//! Text for a person's terminal.

use std::io::{self, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;

/// Replaces control characters, so that text from a cluster cannot send the terminal commands.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "\u{fffd}")
}

/// Writes a line to standard error. Errors are ignored, since the terminal may have closed.
pub fn say(message: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}

/// Writes to standard output. A closed pipe, as with `head`, is not an error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("failed to write the output")
        }
        _ => Ok(()),
    }
}

/// Rows in aligned columns, one on a line.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        printable(&cells.join("   ").replace(['\n', '\t'], " ")).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// The time since `moment`, in the largest unit that gives at least two.
pub fn age(moment: Timestamp) -> String {
    match Timestamp::now().duration_since(moment).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
