//! The local terminal.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use kube::api::TerminalSize;
use rustix::termios::{self, OptionalActions, Termios};

/// Undoes what a remote program may have left on: the alternate screen, mouse reports, bracketed
/// paste, a hidden cursor and colours.
const RESET_MODES: &str = "\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\
                           \x1b[?25h\x1b[0m";

/// More than this in one read was pasted, and may have a tilde at the start of a line.
const MAX_TYPED_BYTES: usize = 16;

/// Whether a person types the input and reads the output.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// While this lives, every key goes to us as it is typed, Ctrl-C included.
pub struct Raw {
    before: Termios,
}

impl Raw {
    pub fn enter() -> Result<Self> {
        let failure = "failed to put the terminal in raw mode";
        let before = termios::tcgetattr(io::stdin()).context(failure)?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).context(failure)?;
        Ok(Self { before })
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // These fail only when the terminal has gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
        let _ = write!(io::stdout(), "{RESET_MODES}").and_then(|()| io::stdout().flush());
    }
}

pub fn size() -> TerminalSize {
    match termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_col > 0 && size.ws_row > 0 => {
            TerminalSize { width: size.ws_col, height: size.ws_row }
        }
        _ => TerminalSize { width: 80, height: 24 },
    }
}

/// The window of the person who types, as `COLUMNSxROWS`.
pub fn window() -> Option<String> {
    let TerminalSize { width, height } = size();
    is_interactive().then(|| format!("{width}x{height}"))
}

/// Finds `~.` at the start of a line, as ssh does. `~~` there sends one tilde.
#[derive(Clone, Copy, Default)]
pub enum Escape {
    #[default]
    LineStart,
    Tilde,
    MidLine,
}

impl Escape {
    /// The keys to pass on, or `None` if the user asked to leave.
    pub fn filter(&mut self, keys: &[u8]) -> Option<Vec<u8>> {
        if keys.len() > MAX_TYPED_BYTES {
            let held = matches!(self, Self::Tilde).then_some(b'~');
            *self = if keys.ends_with(b"\r") || keys.ends_with(b"\n") {
                Self::LineStart
            } else {
                Self::MidLine
            };
            return Some(held.into_iter().chain(keys.iter().copied()).collect());
        }
        let mut passed = Vec::with_capacity(keys.len());
        for &key in keys {
            match (*self, key) {
                (Self::Tilde, b'.') => return None,
                (Self::LineStart, b'~') => {
                    *self = Self::Tilde;
                    continue;
                }
                (Self::Tilde, key) if key != b'~' => passed.extend([b'~', key]),
                _ => passed.push(key),
            }
            *self = if matches!(key, b'\r' | b'\n') { Self::LineStart } else { Self::MidLine };
        }
        Some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(keys: &str) -> Option<String> {
        let mut escape = Escape::default();
        let passed: Option<Vec<_>> = keys.bytes().map(|key| escape.filter(&[key])).collect();
        passed.map(|parts| String::from_utf8(parts.concat()).unwrap())
    }

    #[test]
    fn pasted_text_passes_unchanged() {
        let pasted = b"~~ a heading ~~\r~.bak files are left\r";
        assert_eq!(Escape::default().filter(pasted), Some(pasted.into()));
    }

    #[test]
    fn only_a_tilde_and_a_dot_that_start_a_line_leave() {
        assert_eq!([typed("~."), typed("ls\r~.")], [None, None]);
        for unchanged in ["cd ~.\r", "~/bin/run\r", "~\r.\r"] {
            assert_eq!(typed(unchanged).as_deref(), Some(unchanged));
        }
        assert_eq!(typed("~~.").as_deref(), Some("~."));
    }
}
