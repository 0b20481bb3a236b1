//! One shell or command of a break-glass session, on a terminal or on pipes.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::Stdio,
    sync::{Arc, OnceLock},
    time::Duration,
};

use nigari_base::text::{shell_word, shorten};
use nigari_protocol::{Join, Window, shell::Frame};
use pty_process::{OwnedWritePty, Size};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin},
    sync::{Mutex, mpsc},
    task::JoinSet,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::transcript::Transcript;

const PIECE_BYTES: usize = 8 << 10;
/// How many pieces wait for a client that has gone. With more, the program stalls until it is back.
const QUEUE: usize = 512;
/// A program in the background may keep the output open after the shell has exited.
const QUIET_AFTER_EXIT: Duration = Duration::from_millis(200);
const PRELUDE: &str = r#". "$0" && exec "$@""#;

/// What a connection has of a process.
pub(super) struct Ends {
    pub input: mpsc::Sender<Frame>,
    /// It closes once `exit_code` is set.
    pub output: Mutex<mpsc::Receiver<Frame>>,
    pub exit_code: OnceLock<u32>,
}

type Reader = Box<dyn AsyncRead + Send + Unpin>;

enum Keyboard {
    Terminal(OwnedWritePty),
    /// `None` once it is closed.
    Pipe(Option<ChildStdin>),
}

struct Copier {
    transcript: Arc<Transcript>,
    output: mpsc::Sender<Frame>,
    exited: CancellationToken,
    is_terminal: bool,
}

fn size(window: Window) -> Size {
    Size::new(window.rows as u16, window.columns as u16)
}

fn spawn(join: &Join, marker: &Path) -> io::Result<(Child, Keyboard, Reader, Reader)> {
    let shell = ["sh".to_owned()];
    let words = if join.command.is_empty() { &shell[..] } else { &join.command };
    let Some(window) = join.window else {
        let mut command = tokio::process::Command::new("sh");
        command.args(["-c", PRELUDE]).arg(marker).args(words).kill_on_drop(true);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (output, errors) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let keyboard = Keyboard::Pipe(child.stdin.take());
        return Ok((child, keyboard, Box::new(output), Box::new(errors)));
    };
    let (terminal, device) = pty_process::open().map_err(io::Error::other)?;
    terminal.resize(size(window)).map_err(io::Error::other)?;
    let command = pty_process::Command::new("sh").args(["-c", PRELUDE]).arg(marker).args(words);
    let child =
        command.env("TERM", "xterm").kill_on_drop(true).spawn(device).map_err(io::Error::other)?;
    let (screen, keyboard) = terminal.into_split();
    Ok((child, Keyboard::Terminal(keyboard), Box::new(screen), Box::new(tokio::io::empty())))
}

pub(super) fn start(
    join: &Join,
    marker: &Path,
    transcript: Arc<Transcript>,
    tasks: &mut JoinSet<()>,
) -> io::Result<Arc<Ends>> {
    let (mut child, keyboard, stdout, stderr) = spawn(join, marker)?;
    let ((input, typed), (output, shown)) = (mpsc::channel(4), mpsc::channel(QUEUE));
    let ends = Arc::new(Ends { input, output: Mutex::new(shown), exit_code: OnceLock::new() });
    let line = Vec::from_iter(join.command.iter().map(|word| shell_word(word))).join(" ");
    let copier = Copier {
        transcript,
        output,
        exited: CancellationToken::new(),
        is_terminal: join.window.is_some(),
    };
    let own = ends.clone();
    tasks.spawn(async move {
        match line.is_empty() {
            true => copier.transcript.add("m", "A shell began".to_owned()).await,
            false => {
                copier
                    .transcript
                    .add("o", format!("\r\n[command] {}\r\n", shorten(&line, PIECE_BYTES)))
                    .await
            }
        }
        let wait = async {
            let status = child.wait().await.ok();
            copier.exited.cancel();
            status.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal)))
        };
        let run = async {
            tokio::join!(
                wait,
                copier.show(stdout, Frame::Output),
                copier.show(stderr, Frame::Errors)
            )
            .0
        };
        let code = tokio::select! {
            code = run => code,
            () = copier.pass_input(keyboard, typed, line.is_empty()) => None,
        };
        let code = *own.exit_code.get_or_init(|| code.map_or(super::FAILURE, |it| it as u32));
        copier.transcript.add("m", format!("It exited with {code}")).await;
    });
    Ok(ends)
}

impl Copier {
    /// A piece may end in the middle of a character, which `decoder` keeps for the next.
    async fn record(&self, code: &str, decoder: &mut encoding_rs::Decoder, piece: &[u8]) {
        let mut text =
            String::with_capacity(decoder.max_utf8_buffer_length(piece.len()).unwrap_or_default());
        let _ = decoder.decode_to_string(piece, &mut text, false);
        // A player draws as a terminal does, which needs the carriage returns.
        self.transcript
            .add(code, if self.is_terminal { text } else { text.replace('\n', "\r\n") })
            .await;
    }

    /// Each piece is in the transcript before anybody sees it.
    async fn show(&self, mut from: Reader, frame: fn(Vec<u8>) -> Frame) {
        let (mut decoder, mut buffer) =
            (encoding_rs::UTF_8.new_decoder_without_bom_handling(), vec![0; PIECE_BYTES]);
        loop {
            let length = tokio::select! {
                biased;
                read = from.read(&mut buffer) => read.unwrap_or_default(),
                () = async { self.exited.cancelled().await; sleep(QUIET_AFTER_EXIT).await } => 0,
            };
            if length == 0 {
                return;
            }
            self.record("o", &mut decoder, &buffer[..length]).await;
            let _ = self.output.send(frame(buffer[..length].to_vec())).await;
        }
    }

    /// Keys are never recorded, so neither is a password. A script that is piped into a shell is.
    async fn pass_input(
        &self,
        mut keyboard: Keyboard,
        mut frames: mpsc::Receiver<Frame>,
        is_shell: bool,
    ) {
        let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        while let Some(frame) = frames.recv().await {
            match (frame, &mut keyboard) {
                (Frame::Input(keys), Keyboard::Terminal(terminal)) => {
                    drop(terminal.write_all(&keys).await)
                }
                (Frame::Window(window), Keyboard::Terminal(terminal)) => {
                    self.transcript.add("r", format!("{}x{}", window.columns, window.rows)).await;
                    let _ = terminal.resize(size(window));
                }
                (Frame::Input(bytes), Keyboard::Pipe(pipe)) if bytes.is_empty() => *pipe = None,
                (Frame::Input(bytes), Keyboard::Pipe(Some(pipe))) => {
                    for piece in bytes.chunks(PIECE_BYTES).filter(|_| is_shell) {
                        self.record("i", &mut decoder, piece).await;
                    }
                    let _ = pipe.write_all(&bytes).await;
                }
                _ => {}
            }
        }
    }
}
