//! Output formats, colours and confirmation prompts.

use std::io::{IsTerminal, stdin, stdout};

use anyhow::{Context, Result};
use nigari_base::output::{print, printable, say};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// Prints `text`, on a terminal with the colour that `choose` gives each numbered line.
pub fn print_lines(text: &str, choose: impl Fn(usize, &str) -> Option<Colour>) -> Result<()> {
    let may_colour =
        stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let line = |(number, line): (usize, &str)| match choose(number, line).filter(|_| may_colour) {
        Some(colour) => format!("\x1b[{}m{}\x1b[0m\n", colour as u8, printable(line)),
        None => printable(line) + "\n",
    };
    print(&text.lines().enumerate().map(line).collect::<String>())
}

pub fn print_data(value: &Value, format: Format) -> Result<()> {
    match format {
        Format::Yaml => print(&format!("---\n{}", serde_saphyr::to_string(value)?)),
        _ => print(&format!("{value:#}\n")),
    }
}

/// So that what was typed during a wait answers no later question. It does nothing to a pipe.
pub fn discard_typed_ahead() {
    let _ = rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush);
}

/// Asks for confirmation. Returns true without asking if standard input is not a terminal.
pub fn is_confirmed(action: &str) -> Result<bool> {
    if !stdin().is_terminal() {
        return Ok(true);
    }
    discard_typed_ahead();
    say(&format!("Type yes to {action}:"));
    let mut answer = String::new();
    stdin().read_line(&mut answer).context("failed to read the answer")?;
    Ok(answer.trim() == "yes")
}

pub fn list_of(items: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "List", "items": items })
}

pub fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).into()
}
