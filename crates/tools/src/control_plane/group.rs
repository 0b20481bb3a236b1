//! Child processes that cannot outlive their owner.
//!
//! They have their own process group, so Ctrl-C does not reach them. A watchdog shell leads the
//! group and reads a pipe from the owner. When the owner ends, the pipe closes and the shell kills
//! the group.

use std::{
    env,
    fs::File,
    future,
    io::{self, PipeWriter},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    task::Poll,
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{sync::watch, time::timeout};

use super::{components::Component, directory::Directory};
use crate::{Error, Progress, files, tools::Tools};

/// How long runners may keep an ownerless control plane alive.
const LEASE_LIMIT: Duration = Duration::from_secs(60);
/// How long a signalled process may take to end.
const EXIT_LIMIT: Duration = Duration::from_secs(5);
/// Only these are passed on: proxy settings and `ETCD_*` would change what the children do.
const INHERITED_VARIABLES: [&str; 2] = ["PATH", "HOME"];

/// The watchdog and the components, in the order in which they started.
#[derive(Debug)]
pub(super) struct Group {
    processes: Vec<Process>,
    leader: Pid,
    /// Every child inherits a copy, so the lock is free only once all of them are gone.
    children_lock: File,
    _watchdog_pipe: PipeWriter,
}

impl Group {
    /// Waits until the directory's previous group is gone, then starts a watchdog.
    pub async fn start(dir: &Directory, progress: Progress<'_>) -> Result<Self, Error> {
        let (lock_path, holder) = (dir.children_lock(), "the previous control plane to end");
        let lock = files::lock(&lock_path, holder, LEASE_LIMIT + EXIT_LIMIT, progress).await?;
        let shell = Path::new("/bin/sh");
        let (pipe, watchdog_pipe) = io::pipe().map_err(Error::io("make a pipe for", shell))?;
        let mut command = Command::new(shell);
        command
            .args(["-c", include_str!("watchdog.sh"), "nigari-watchdog"])
            .arg(&dir.lease)
            .arg(LEASE_LIMIT.as_secs().to_string())
            .stdin(pipe)
            .stdout(lock.try_clone().map_err(Error::io("share", &lock_path))?)
            .stderr(files::create_private(&dir.log("watchdog"))?)
            .process_group(0);
        let watchdog = Process::spawn("watchdog", command, dir)?;
        let leader = watchdog.pid;
        Ok(Self {
            processes: vec![watchdog],
            leader,
            children_lock: lock,
            _watchdog_pipe: watchdog_pipe,
        })
    }

    pub fn spawn(
        &mut self,
        component: Component,
        tools: &Tools,
        dir: &Directory,
    ) -> Result<(), Error> {
        let log_path = dir.log(component.program);
        let log = files::create_private(&log_path)?;
        let lock = self.children_lock.try_clone();
        let mut command = Command::new(tools.path(component.program)?);
        command
            .args(component.args)
            .env_clear()
            .envs(INHERITED_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))))
            .stdin(Stdio::from(lock.map_err(Error::io("share", &dir.children_lock()))?))
            .stdout(log.try_clone().map_err(Error::io("share", &log_path))?)
            .stderr(log)
            .process_group(self.leader.as_raw_pid());
        self.processes.push(Process::spawn(component.program, command, dir)?);
        Ok(())
    }

    /// Resolves when any process ends. Cancel-safe.
    pub async fn exited(&self) -> Error {
        let mut exits: Vec<_> = self.processes.iter().map(|p| Box::pin(p.exited())).collect();
        future::poll_fn(|context| {
            let mut polls = exits.iter_mut().map(|exit| exit.as_mut().poll(context));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await
    }

    /// Ends the process of that name, if there is one.
    pub async fn end(&mut self, name: &str) -> Result<(), Error> {
        match self.processes.iter().position(|process| process.name == name) {
            Some(index) => self.processes.remove(index).end().await,
            None => Ok(()),
        }
    }

    /// Ends every process, the last started first. After an error the watchdog ends the rest.
    pub async fn stop(mut self) -> Result<(), Error> {
        while let Some(process) = self.processes.pop() {
            process.end().await?;
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Process {
    name: &'static str,
    pid: Pid,
    log: PathBuf,
    /// How it ended, once it has.
    status: watch::Receiver<Option<String>>,
}

impl Process {
    fn spawn(name: &'static str, mut command: Command, dir: &Directory) -> Result<Self, Error> {
        let program = PathBuf::from(command.get_program());
        let mut child = command.spawn().map_err(Error::io("run", &program))?;
        let pid = Pid::from_child(&child);
        let (report, status) = watch::channel(None);
        // A thread rather than a task: tests share one control plane among many short runtimes.
        thread::Builder::new()
            .spawn(move || {
                let status = child.wait().map_or_else(|e| e.to_string(), |s| s.to_string());
                report.send_replace(Some(status));
            })
            .map_err(Error::io("watch", &program))?;
        Ok(Self { name, pid, log: dir.log(name), status })
    }

    async fn wait(&self) -> String {
        let mut status = self.status.clone();
        status.wait_for(Option::is_some).await.ok().and_then(|s| s.clone()).unwrap_or_default()
    }

    async fn exited(&self) -> Error {
        let status = self.wait().await;
        let tail = files::log_tail(&self.log);
        Error::Exited { component: self.name, status, log: self.log.clone(), tail }
    }

    async fn end(self) -> Result<(), Error> {
        // Only etcd has anything to save. On SIGTERM, kube-apiserver would wait up to a minute for
        // open watches.
        let signals: &[Signal] =
            if self.name == "etcd" { &[Signal::TERM, Signal::KILL] } else { &[Signal::KILL] };
        for &signal in signals {
            if self.status.borrow().is_none() {
                // This fails only if the process has just ended by itself.
                let _ = kill_process(self.pid, signal);
            }
            if timeout(EXIT_LIMIT, self.wait()).await.is_ok() {
                return Ok(());
            }
        }
        Err(Error::Timeout { what: "a killed process to end", limit: EXIT_LIMIT, see: self.log })
    }
}
