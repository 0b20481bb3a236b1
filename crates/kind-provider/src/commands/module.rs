//! A directory with the module, and its state.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nigari_base::{output::say, text::shell_word};
use nigari_tools::tools::on_path;
use serde_json::Value;

use super::files::{VARIABLES, VARIABLES_LINK};
use crate::{
    plugin::value::{items, text},
    process::{STEP_LIMIT, command, run, tool},
};

pub struct Module {
    pub dir: PathBuf,
    tofu: PathBuf,
}

pub struct State(Value);

impl Module {
    pub async fn at(dir: Option<PathBuf>) -> Result<Self> {
        let usual = || if Path::new("cluster.tf").exists() { "." } else { "infra/tofu" }.into();
        Ok(Self { dir: dir.unwrap_or_else(usual), tofu: tool("tofu", &say).await? })
    }

    /// The `-var-file` flag, if `init` has not linked the variables file yet.
    pub fn var_file(&self) -> Option<String> {
        let is_unlinked =
            self.dir.join(VARIABLES).exists() && !self.dir.join(VARIABLES_LINK).exists();
        is_unlinked.then(|| format!("-var-file={VARIABLES}"))
    }

    pub async fn tofu(&self, args: &[&str], input: &str) -> Result<String> {
        run(command(&self.tofu, args).current_dir(&self.dir), input, STEP_LIMIT).await
    }

    /// A command line for the user, which works from the present directory.
    pub fn line(&self, words: &[&str]) -> String {
        let program =
            if on_path("tofu").is_some() { "tofu".into() } else { self.tofu.to_string_lossy() };
        let place = (self.dir != Path::new(".")).then(|| format!("-chdir={}", self.dir.display()));
        let variables = self.var_file().filter(|_| words[0] != "state");
        let all = [&*program].into_iter().chain(place.as_deref()).chain([words[0]]);
        all.chain(variables.as_deref())
            .chain(words[1..].iter().copied())
            // Quoted apart, so that `=` alone does not put a whole flag in quotes.
            .map(|word| word.splitn(3, '=').map(shell_word).collect::<Vec<_>>().join("="))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub async fn state(&self) -> Result<State> {
        let dir = self.dir.display();
        ensure!(
            self.dir.join("cluster.tf").exists(),
            "{dir} has no cluster.tf; run `nigari cluster init`, or name the module with --dir"
        );
        let pulled = self.tofu(&["state", "pull", "-no-color"], "").await;
        let pulled = pulled.with_context(|| {
            format!("failed to read the state in {dir}; `nigari cluster init` may be due")
        })?;
        if pulled.trim().is_empty() {
            return Ok(State(Value::Null));
        }
        serde_json::from_str(&pulled).map(State).context("the state is not JSON")
    }
}

impl State {
    pub fn resources(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["resources"]).iter().filter(|it| it["mode"] == "managed")
    }

    /// The attributes of the first resource of this type.
    pub fn attributes(&self, kind: &str) -> Option<&Value> {
        let mut of_kind = self.resources().filter(|it| it["type"] == kind);
        of_kind.find_map(|it| it["instances"][0].get("attributes"))
    }

    /// Whether the cluster belongs to another provider.
    pub fn is_foreign(&self) -> bool {
        self.resources().any(|it| {
            it["type"] == "kind_cluster" && !text(&it["provider"]).contains("/nigari/kind")
        })
    }
}
