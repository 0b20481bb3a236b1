//! The manual's pages, and someone who types their commands.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use super::{NIGARI, at_home, command, output, tools};

/// Commands that no test can run: they build Nigari, run these tests, or need a registry.
const UNTESTED: [&str; 2] = ["cargo ", "docker push "];

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(move |rest| rest.split_once(end).unwrap().0)
}

/// The commands in a page's `sh` blocks, each with its here-document, and in its `console` blocks.
pub fn commands(page: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut lines = between(page, "```sh\n", "```").flat_map(str::lines);
    while let Some(line) = lines.next() {
        let mut whole = line.trim().to_owned();
        if line.ends_with("<<'YAML'") {
            let document: Vec<_> = lines.by_ref().take_while(|it| *it != "YAML").collect();
            whole += &format!("\n{}\nYAML", document.join("\n"));
        }
        found.push(whole);
    }
    let sessions = between(page, "```console\n", "```").flat_map(str::lines);
    found.extend(sessions.filter_map(|line| line.strip_prefix("$ ")).map(str::to_owned));
    found.retain(|it| !it.is_empty() && !UNTESTED.iter().any(|start| it.starts_with(start)));
    found
}

/// Has `nigari` on `PATH` and none of the tools that it fetches, and works in a checkout. Turning
/// the page or dropping the reader fails the test if one of the page's commands has not been run.
pub struct Reader {
    home: PathBuf,
    search_path: OsString,
    /// The `export` lines so far, since each command has a shell of its own.
    exports: String,
    page: String,
    left: Vec<String>,
    placeholders: Vec<(String, String)>,
}

impl Reader {
    pub async fn at(home: &Path) -> Self {
        fs::create_dir(home.join("bin")).unwrap();
        symlink(NIGARI, home.join("bin/nigari")).unwrap();
        for dir in ["charts", "examples"] {
            symlink(checkout().join(dir), home.join(dir)).unwrap();
        }
        let (ours, pinned) = (env::var_os("PATH").unwrap(), tools().await);
        let others = env::split_paths(&ours).filter(|dir| dir != pinned.dir());
        Self {
            home: home.to_owned(),
            search_path: env::join_paths([home.join("bin")].into_iter().chain(others)).unwrap(),
            exports: String::new(),
            page: String::new(),
            left: Vec::new(),
            placeholders: Vec::new(),
        }
    }

    /// Adds a program that the page expects its readers to have.
    pub async fn install(&self, program: &str) {
        symlink(tools().await.path(program).unwrap(), self.home.join("bin").join(program)).unwrap();
    }

    pub fn export(&mut self, variable: &str, value: impl AsRef<Path>) {
        self.exports += &format!("export {variable}='{}'\n", value.as_ref().display());
    }

    pub fn turn_to(&mut self, page: &str) {
        self.assert_page_is_done();
        self.page = fs::read_to_string(checkout().join("docs").join(page)).unwrap();
        self.left = commands(&self.page);
    }

    pub fn page(&self) -> &str {
        &self.page
    }

    /// Makes the page's `inline code` that begins so one of its commands.
    pub fn pick(&mut self, start: &str) -> &mut Self {
        let rest = between(&self.page, &format!("`{start}"), "`").next().unwrap().to_owned();
        self.left.push(format!("{start}{rest}").replace("\\|", "|"));
        self
    }

    /// Types `value` in place of `placeholder`, in the next command.
    pub fn with(&mut self, placeholder: &str, value: &str) -> &mut Self {
        self.placeholders.push((placeholder.to_owned(), value.to_owned()));
        self
    }

    /// Runs the page's first command that begins so and has not been run.
    pub async fn run(&mut self, start: &str) -> String {
        self.answer(start, "").await
    }

    /// The same, for a command that asks a question.
    pub async fn answer(&mut self, start: &str, input: &str) -> String {
        let line = self.take(start);
        let shown = self.succeed(&line, input).await;
        if line.starts_with("export ") {
            self.exports += &format!("{line}\n");
        }
        shown
    }

    /// The same, for a command that goes on. It takes the shell's place, and so its signals.
    pub fn prepare(&mut self, start: &str) -> Command {
        let line = self.take(start);
        self.shell(&format!("exec {line}"))
    }

    /// Runs a line that is not on the page.
    pub async fn improvise(&self, line: &str) -> String {
        self.succeed(line, "").await
    }

    fn take(&mut self, start: &str) -> String {
        let place = self.left.iter().position(|line| line.starts_with(start));
        let place = place.unwrap_or_else(|| panic!("none of {:#?} is `{start}`", self.left));
        self.placeholders.drain(..).fold(self.left.remove(place), |line, (placeholder, value)| {
            assert!(line.contains(&placeholder), "`{line}` has no {placeholder}");
            line.replace(&placeholder, &value)
        })
    }

    fn shell(&self, line: &str) -> Command {
        let mut bash = command("bash");
        at_home(&mut bash, &self.home).env("PATH", &self.search_path);
        bash.args(["-euo", "pipefail", "-c", &format!("{}{line}", self.exports)]);
        bash
    }

    /// All that the line printed.
    async fn succeed(&self, line: &str, input: &str) -> String {
        let ended = output(&mut self.shell(line), input).await;
        let shown = String::from_utf8_lossy(&[ended.stderr, ended.stdout].concat()).into_owned();
        assert!(ended.status.success(), "{line}\n{shown}");
        shown
    }

    fn assert_page_is_done(&self) {
        assert_eq!(self.left, [""; 0], "these commands of the manual have not been run");
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.assert_page_is_done();
        }
    }
}
