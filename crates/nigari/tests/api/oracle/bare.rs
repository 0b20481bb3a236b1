//! The side that is right by definition: `tofu` in a clean clone, as a pipeline runs it.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use super::{
    comparison::Outcome,
    inputs::{Inputs, Repository},
    site::{Cloud, Site},
};
use crate::{
    support::{git::git, output, tools},
    world::Scratch,
};

/// `plan -detailed-exitcode` ends so if there is something to apply.
const HAS_CHANGES: i32 = 2;

pub struct Bare {
    scratch: Scratch,
    site: Site,
    module: PathBuf,
    state: PathBuf,
    workspace: String,
    var_flags: Vec<String>,
}

/// A plan in the form in which a side has it.
pub enum Plan {
    Empty,
    Json(Value),
    File(Vec<u8>),
}

/// What a side has after a step, before the engine has read it.
pub struct Remains {
    pub plan: Plan,
    pub state: Option<String>,
    pub outputs: Value,
    pub effects: Value,
}

impl Bare {
    pub async fn start(cloud: Cloud) -> Self {
        let scratch = Scratch::new().await;
        Self {
            site: Site::prepare(&scratch, cloud).await,
            scratch,
            module: PathBuf::new(),
            state: PathBuf::new(),
            workspace: String::new(),
            var_flags: Vec::new(),
        }
    }

    pub async fn run(&mut self, repository: &Repository, inputs: &Inputs) -> Remains {
        let (clone, plan_file) = (self.scratch.path("clone"), self.scratch.path("plan"));
        repository.pull_into(&clone).await;
        git(&clone, "clean -ffdxq --exclude terraform.tfstate").await;
        (self.module, self.state) = (clone.join(&inputs.path), clone.join(inputs.local_state()));
        self.workspace = inputs.workspace.clone();

        self.scratch.write("vars.tfvars.json", &json!(inputs.vars).to_string());
        self.scratch.write("secrets.tfvars.json", &json!(inputs.secrets).to_string());
        let given = ["vars.tfvars.json", "secrets.tfvars.json"].map(|it| self.scratch.path(it));
        let files = given.into_iter().chain(inputs.var_files.iter().map(|it| clone.join(it)));
        self.var_flags = files.map(|file| format!("-var-file={}", file.display())).collect();

        self.tofu("init", "-input=false").await;
        let (file, destroy) = (plan_file.display(), inputs.destroy);
        let flags = format!("-input=false -detailed-exitcode -destroy={destroy} -out={file}");
        let mut plan = Plan::Empty;
        if self.tofu("plan", &flags).await.0 == HAS_CHANGES {
            self.tofu("apply", &format!("-input=false {file}")).await;
            plan = Plan::File(fs::read(&plan_file).unwrap());
        }
        Remains {
            plan,
            state: fs::read_to_string(&self.state).ok(),
            outputs: self.json("output", "-json").await,
            effects: self.site.effects(&self.scratch),
        }
    }

    /// Reads any side's plan and state, with the providers and the keys of the latest run.
    pub async fn read(&self, Remains { plan, state, outputs, effects }: Remains) -> Outcome {
        let plan = match plan {
            Plan::Empty => Value::Null,
            Plan::Json(plan) => plan,
            Plan::File(bytes) => {
                let file = self.scratch.path("shown");
                fs::write(&file, bytes).unwrap();
                self.json("show", &format!("-json {}", file.display())).await
            }
        };
        let stored = state.unwrap_or("null".into());
        let mut state: Value = serde_json::from_str(&stored).unwrap();
        let is_encrypted = state.get("encrypted_data").is_some();
        if is_encrypted {
            let own = fs::read(&self.state).unwrap();
            fs::write(&self.state, stored).unwrap();
            state = self.json("state pull", "").await;
            fs::write(&self.state, own).unwrap();
        }
        Outcome { plan, state, is_encrypted, outputs, effects }
    }

    async fn json(&self, verb: &str, rest: &str) -> Value {
        let printed = self.tofu(verb, rest).await.1;
        serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{verb} printed {printed}"))
    }

    async fn tofu(&self, verb: &str, rest: &str) -> (i32, String) {
        let mut tofu = self.site.command(&self.scratch, tools().await.path("tofu").unwrap());
        tofu.current_dir(&self.module)
            .env("PWD", &self.module)
            .env("TF_WORKSPACE", &self.workspace);
        tofu.args(verb.split(' ')).arg("-no-color").args(&self.var_flags);
        let ended = output(tofu.args(rest.split_whitespace()), "").await;
        let [printed, complaint] =
            [ended.stdout, ended.stderr].map(|it| String::from_utf8(it).unwrap());
        match ended.status.code() {
            Some(code @ (0 | HAS_CHANGES)) => (code, printed),
            _ => panic!("the input is at fault, since a bare {verb} fails:\n{printed}{complaint}"),
        }
    }
}
