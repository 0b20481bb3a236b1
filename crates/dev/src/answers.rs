//! Reading the user's answers from standard input.

use std::io::{BufRead, IsTerminal, Read, stdin};

use tokio::sync::mpsc;

const MAX_LINE_BYTES: u64 = 1024;

/// Reads nothing until it is first asked.
#[derive(Default)]
pub(crate) struct Answers(Option<mpsc::Receiver<String>>);

impl Answers {
    /// Discards lines already typed at a terminal, so that they cannot approve a plan not yet
    /// shown.
    pub fn forget_typed(&mut self) {
        if let Some(lines) = self.0.as_mut().filter(|_| stdin().is_terminal()) {
            while lines.try_recv().is_ok() {}
        }
    }

    /// The next line, or `None` at the end of input. Cancel-safe.
    pub async fn next(&mut self) -> Option<String> {
        self.start().recv().await
    }

    /// At a terminal, starts reading at once, so that [`Self::forget_typed`] sees every early line.
    pub fn listen(&mut self) {
        if stdin().is_terminal() {
            self.start();
        }
    }

    /// A plain thread, because a read that blocks would keep the runtime from shutting down.
    fn start(&mut self) -> &mut mpsc::Receiver<String> {
        self.0.get_or_insert_with(|| {
            let (lines, receiver) = mpsc::channel(64);
            std::thread::spawn(move || {
                let mut line = String::new();
                while stdin()
                    .lock()
                    .take(MAX_LINE_BYTES)
                    .read_line(&mut line)
                    .is_ok_and(|read| read > 0)
                    && lines.blocking_send(line.trim().to_ascii_lowercase()).is_ok()
                {
                    line.clear();
                }
            });
            receiver
        })
    }
}
