//! `nigari` in a pseudo-terminal, as a person runs it.

use std::{
    fs::File,
    io::{Read, Write},
    sync::{Arc, Mutex},
};

use rustix::{
    process::{Pid, Signal, kill_process},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize},
};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use super::{LIMIT, NIGARI, command, eventually};

pub struct Screen {
    process: Child,
    keyboard: File,
    device: File,
    shown: Arc<Mutex<Vec<u8>>>,
    /// How much of it earlier waits have used up.
    seen: usize,
}

impl Screen {
    pub fn run(line: &str) -> Self {
        Self::nigari(&format!("terminal {line}"))
    }

    pub fn nigari(line: &str) -> Self {
        let mut nigari = command("setsid");
        nigari.args(["--ctty", NIGARI]).args(line.split_whitespace());
        Self::of(nigari)
    }

    /// For a command that makes the terminal its own, as with `setsid --ctty`.
    pub fn of(mut nigari: Command) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags =
            rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let name = ptsname(&master, Vec::new()).unwrap();
        let device = File::from(rustix::fs::open(name, flags, rustix::fs::Mode::empty()).unwrap());
        let copy = || device.try_clone().unwrap();
        let process = nigari.stdin(copy()).stdout(copy()).stderr(copy()).spawn().unwrap();

        let (keyboard, shown) = (File::from(master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut output, sink) = (keyboard.try_clone().unwrap(), shown.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { process, keyboard, device, shown, seen: 0 }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned()
    }

    /// Returns what was shown since the last wait.
    pub async fn until(&mut self, text: &str) -> String {
        let found = eventually(text, async || self.text()[self.seen..].find(text)).await;
        let start = std::mem::replace(&mut self.seen, 0);
        self.seen = start + found + text.len();
        self.text()[start..self.seen].to_owned()
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Runs a line in the shell, and returns what it showed.
    pub async fn ask(&mut self, line: &str) -> String {
        self.press(&format!("{line}; echo finished-$((6 * 7))\r"));
        self.until("finished-42").await
    }

    /// Pastes a megabyte with wide characters and tildes into a program, and checks what that has read.
    pub async fn paste_a_megabyte(&mut self) {
        let text = format!("~.~~ 日本語 🙂 {}\n", "x".repeat(43)).repeat(1 << 14);
        let length = text.len();
        self.press(&format!(
            "stty raw -echo; echo ready-$((1 + 1)); head -c {length} | sha256sum; stty sane\r"
        ));
        self.until("ready-2").await;
        let (mut keyboard, digest) =
            (self.keyboard.try_clone().unwrap(), nigari_base::digest::sha256(text.as_bytes()));
        tokio::task::spawn_blocking(move || keyboard.write_all(text.as_bytes()).unwrap());
        self.until(&digest).await;
    }

    pub fn resize(&self, ws_row: u16, ws_col: u16) {
        tcsetwinsize(&self.keyboard, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.device).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        timeout(LIMIT, self.process.wait()).await.unwrap().unwrap().code()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = self.text();
            eprintln!(
                "the screen:\n{}",
                &text[text.ceil_char_boundary(text.len().saturating_sub(4000))..]
            );
        }
    }
}
