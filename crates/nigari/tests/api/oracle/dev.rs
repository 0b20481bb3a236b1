//! The side that runs a module with `nigari dev`, started anew in one working directory for each step.

use std::fs::{self, File};

use nigari_api::Terraform;
use nigari_kube_ext::cluster::connect;
use rustix::process::Signal;
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Child, time::timeout};

use super::{
    bare::{Plan, Remains},
    inputs::{Inputs, Repository},
    object::{outputs, plan_copy},
    site::{Cloud, Site},
};
use crate::{
    support::{
        LIMIT, NIGARI, attempt, command, eventually,
        space::{Space, Stack, ready},
    },
    world::{Scratch, signal},
};

const QUESTION: &str = "[yes/no]";
const RESULT: &str = "Outputs:\n";

pub struct Dev {
    scratch: Scratch,
    site: Site,
}

impl Dev {
    pub async fn start(cloud: Cloud) -> Self {
        let scratch = Scratch::new().await;
        Self { site: Site::prepare(&scratch, cloud).await, scratch }
    }

    /// The module must have an output, since that is how `dev` shows that it is done.
    pub async fn run(&self, repository: &Repository, inputs: &Inputs) -> Result<Remains, String> {
        assert!(!inputs.destroy, "`dev` has no flag to destroy");
        repository.pull_into(&self.scratch.path("clone")).await;
        let mut dev = self.launch(inputs);
        let remains = self.attend(&mut dev, inputs).await;
        if dev.try_wait().unwrap().is_none() {
            signal(&dev, Signal::INT);
            timeout(LIMIT, dev.wait()).await.expect("`dev` should stop").unwrap();
        }
        remains
    }

    /// With no spec to edit, variables go into uncommitted files, and secrets into the environment.
    fn launch(&self, inputs: &Inputs) -> Child {
        let module = format!("clone/{}", inputs.path);
        let files = inputs.var_files.iter().map(|it| self.scratch.read(&format!("clone/{it}")));
        let vars = json!(inputs.vars).to_string();
        self.scratch.write(&format!("{module}/zz-1.auto.tfvars.json"), &vars);
        self.scratch.write(&format!("{module}/zz-2.auto.tfvars"), &String::from_iter(files));

        let screen = File::create(self.scratch.path("screen")).unwrap();
        let mut dev = self.site.command(&self.scratch, NIGARI);
        dev.current_dir(self.scratch.path("")).args(["dev", "--dir", "dir", &module]);
        dev.envs(inputs.secrets.iter().map(|(name, value)| (format!("TF_VAR_{name}"), value)));
        dev.env("TF_WORKSPACE", &inputs.workspace);
        dev.stdout(screen.try_clone().unwrap()).stderr(screen).spawn().unwrap()
    }

    async fn attend(&self, dev: &mut Child, inputs: &Inputs) -> Result<Remains, String> {
        self.until_shown(dev, None, &["export KUBECONFIG"]).await?;
        let kubeconfig = self.scratch.path("dir/kubeconfig");
        let space =
            Space { client: connect(Some(&kubeconfig)).await.unwrap(), name: "default".into() };
        let object = space.list::<Terraform>("").await.remove(0);
        let app = Stack { space: space.clone(), name: object.metadata.name.unwrap() };

        let mut plan = Plan::Empty;
        if self.until_shown(dev, Some(&app), &[QUESTION, RESULT]).await? == QUESTION {
            plan = Plan::File(plan_copy(&space, &app.name, &app.until_pending(None).await).await);
            dev.stdin.as_mut().unwrap().write_all(b"yes\n").await.unwrap();
            self.until_shown(dev, Some(&app), &[RESULT]).await?;
        }
        let mut pull = command(NIGARI);
        pull.env("KUBECONFIG", kubeconfig).args(["-n", &space.name, "state", "pull", &app.name]);
        let local = fs::read_to_string(self.scratch.path("clone").join(inputs.local_state()));
        Ok(Remains {
            plan,
            state: attempt(&mut pull, "").await.ok().or(local.ok()),
            outputs: outputs(&space, &object.spec.write_outputs_to_secret.unwrap().name).await,
            effects: self.site.effects(&self.scratch),
        })
    }

    /// Which of `texts` has been shown, or else the screen after a failure.
    async fn until_shown<'a>(
        &self,
        dev: &mut Child,
        app: Option<&Stack>,
        texts: &[&'a str],
    ) -> Result<&'a str, String> {
        eventually(&format!("`dev` shows one of {texts:?}"), async || {
            let screen = self.scratch.read("screen");
            // A plan has a heading "Changes to Outputs:".
            let shown = screen.replace("to Outputs:", "");
            if let Some(text) = texts.iter().find(|text| shown.contains(**text)) {
                return Some(Ok(*text));
            }
            if dev.try_wait().unwrap().is_some() {
                return Some(Err(screen));
            }
            let status = app?.get().await.status.filter(|it| !it.conditions.is_empty())?;
            let ready = ready(&status);
            (ready.status == "False").then(|| Err(format!("{}\n{screen}", ready.message)))
        })
        .await
    }
}
