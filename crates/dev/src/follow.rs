//! Following a source: publish each change, show each plan, ask, and report the result.

use std::pin::pin;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::{Terraform, names::SENSITIVE_OUTPUTS, terraform::TerraformSpec};
use nigari_kube_ext::conditions::find;
use nigari_source::checkout::Capture;
use nigari_store::bundle::readable_plan;
use nigari_terraform_controller::{Handle, Settings};
use serde_json::json;
use tokio::{
    sync::broadcast,
    time::{MissedTickBehavior, interval},
};

use crate::{
    Console, Source,
    answers::Answers,
    echoes::{ChangeTracker, Phase},
    embedded_state, predecessors,
    project::{NAMESPACE, Project, SOURCE_ANNOTATION},
};

const FIELD_MANAGER: &str = "nigari-dev";
/// How many plans `--once` offers, if each goes stale before its apply.
const MAX_OFFERS: usize = 3;

pub(crate) struct Follower<'a> {
    project: Project,
    source: &'a Source,
    client: Client,
    settings: Settings,
    objects: Api<Terraform>,
    console: &'a dyn Console,
    apply_log: broadcast::Receiver<(String, String)>,
    answers: Answers,
    /// The object as this process last wrote it.
    written: Terraform,
    reported: String,
    shown_plan: Option<String>,
    question: Option<Question>,
    capture_error: Option<String>,
    echoes: ChangeTracker,
    offers: usize,
}

struct Question {
    plan: String,
    /// What to type instead of "yes", since a "yes" may be meant for the plan that this one
    /// replaced.
    password: Option<String>,
}

enum Flow {
    Continue,
    Done,
}

impl<'a> Follower<'a> {
    pub async fn start(
        project: Project,
        source: &'a Source,
        client: &Client,
        manager: &Handle,
        settings: Settings,
        console: &'a dyn Console,
    ) -> Result<Self> {
        let objects = Api::<Terraform>::namespaced(client.clone(), NAMESPACE);
        let name = &project.name;
        let earlier =
            objects.get_opt(&name.short).await.context("failed to read the Terraform object")?;
        let other =
            earlier.as_ref().and_then(|earlier| earlier.annotations().get(SOURCE_ANNOTATION));
        let has_moved = earlier.as_ref().is_some_and(|it| predecessors::has_moved(it, &project));
        if let Some(other) = other.filter(|other| **other != name.identity && !has_moved) {
            bail!(
                "this --dir holds the state of {other} under the name {}; choose another --dir. \
                 If the module has only moved, start `nigari dev` without a source and remove the \
                 object's annotation {SOURCE_ANNOTATION}",
                name.short
            );
        }
        if let Some(earlier) = earlier.as_ref().filter(|_| project.checkout.directory().is_some()) {
            embedded_state::hand_over(client, earlier, &project.capture.state, console).await?;
        }
        console.say(&project.state_note());
        let written = publish(&objects, &project, &settings).await?;
        predecessors::record(&project)?;
        if written.spec.destroy == Some(true) {
            console.say(
                "The object has spec.destroy set, so every plan destroys. \
                 Set it to false with kubectl to build again.",
            );
        }
        Ok(Self {
            reported: String::new(),
            apply_log: manager.apply_log(),
            client: client.clone(),
            answers: Answers::default(),
            shown_plan: None,
            question: None,
            capture_error: None,
            echoes: ChangeTracker::default(),
            offers: 0,
            settings,
            project,
            source,
            objects,
            console,
            written,
        })
    }

    /// Returns only under `--once`, or on an error that editing the source cannot fix.
    pub async fn follow(mut self) -> Result<()> {
        let mut updates =
            pin!(watch_object(self.objects.clone(), &self.project.name.short).default_backoff());
        let mut polls = interval(self.project.checkout.poll_interval());
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        if !self.source.approve {
            self.answers.listen();
        }
        loop {
            tokio::select! {
                // Print an apply's log before its result.
                biased;
                line = self.apply_log.recv() => {
                    if let Ok((uid, line)) = line
                        && Some(uid) == self.written.uid()
                    {
                        self.console.say(&format!("  {line}"));
                    }
                }
                Some(update) = updates.next() => {
                    // The watch starts again by itself.
                    let Ok(update) = update else { continue };
                    let object = update.context("the Terraform object was deleted")?;
                    if let Flow::Done = self.on_update(&object).await? {
                        return Ok(());
                    }
                }
                answer = self.answers.next(), if self.question.is_some() => self.on_answer(answer).await?,
                _ = polls.tick(), if !self.source.once => self.poll_source().await?,
            }
        }
    }

    async fn on_update(&mut self, object: &Terraform) -> Result<Flow> {
        if self.source.once || self.project.checkout.directory().is_none() {
            return self.on_status(object).await;
        }
        let (before, now) = (self.echoes.phase(), Phase::of(object));
        let mut capture = None;
        if before != now && before != Phase::Idle {
            // Capture now, so that the run's last writes do not count as edits.
            capture = self.capture().await;
        }
        let is_due = self.echoes.enter(now, &mut |message| self.console.say(message));
        let capture = capture.filter(|_| is_due);
        if before == Phase::Planning {
            if now == Phase::Idle
                && object.status.as_ref().is_none_or(|it| it.plan.pending.is_none())
            {
                self.echoes.note_settled();
            }
            // Publish first, so that an outdated plan is not offered.
            self.adopt(capture).await?;
            return self.on_status(object).await;
        }
        let flow = self.on_status(object).await?;
        // Skip this under `auto`, where applies could trigger each other for ever.
        self.adopt(capture.filter(|_| object.spec.approve_plan.as_deref() != Some("auto"))).await?;
        Ok(flow)
    }

    async fn poll_source(&mut self) -> Result<()> {
        let capture = self.capture().await;
        if self.project.checkout.directory().is_none() || self.echoes.is_edited() {
            self.adopt(capture).await?;
        }
        Ok(())
    }

    async fn capture(&mut self) -> Option<Capture> {
        match self.project.checkout.capture().await {
            Ok(capture) => {
                self.capture_error = None;
                self.echoes.note(self.project.checkout.take_changes().await);
                if (&capture.state, &capture.workspace)
                    != (&self.project.capture.state, &self.project.capture.workspace)
                {
                    self.echoes.note_edit();
                }
                Some(capture)
            }
            // Ignore errors during a run, which may be halfway through writing files.
            Err(_) if self.echoes.phase() != Phase::Idle => None,
            Err(error) => {
                let message = format!("Cannot follow the source: {:#}", anyhow::Error::from(error));
                if self.capture_error.replace(message.clone()) != Some(message.clone()) {
                    self.console.say(&message);
                }
                None
            }
        }
    }

    /// Points the object at `capture`, if it has changed.
    async fn adopt(&mut self, capture: Option<Capture>) -> Result<()> {
        let Some(capture) = capture.filter(|it| *it != self.project.capture) else { return Ok(()) };
        let earlier = std::mem::replace(&mut self.project.capture, capture);
        self.console.say("The source has changed.");
        if (&earlier.state, &earlier.workspace)
            != (&self.project.capture.state, &self.project.capture.workspace)
        {
            self.console.say(&self.project.state_note());
        }
        self.written = publish(&self.objects, &self.project, &self.settings).await?;
        Ok(())
    }

    async fn on_status(&mut self, object: &Terraform) -> Result<Flow> {
        if let Some(field) = holding_field(&object.spec) {
            return self.report_trouble(format!(
                "Nothing is applied while the object has {field}; change that with kubectl"
            ));
        }
        let current = object
            .status
            .as_ref()
            .filter(|status| status.observed_generation >= self.written.metadata.generation);
        let Some((status, ready)) =
            current.and_then(|status| Some((status, find(&status.conditions, "Ready")?)))
        else {
            return Ok(Flow::Continue);
        };

        if find(&status.conditions, "Reconciling").is_some() {
            if status.active_run.is_some() {
                self.report(&ready.message);
            }
        } else if ready.status == "False" {
            return self.report_trouble(ready.message.clone());
        } else if let Some(plan) = &status.plan.pending {
            if self.shown_plan.as_ref() != Some(plan) {
                self.offer(object, plan).await?;
            }
        } else if ready.status == "True" {
            self.question = None;
            if ready.reason != "NoDrift" && self.report(&ready.message) {
                self.show_outputs().await?;
            }
            if self.source.once {
                return Ok(Flow::Done);
            }
        }
        Ok(Flow::Continue)
    }

    /// Prints `message` unless it repeats the last one. Returns whether it was printed.
    fn report(&mut self, message: &str) -> bool {
        let is_new = self.reported != message;
        if is_new {
            self.console.say(message);
            message.clone_into(&mut self.reported);
        }
        is_new
    }

    fn report_trouble(&mut self, message: String) -> Result<Flow> {
        ensure!(!self.source.once, message);
        self.report(&message);
        Ok(Flow::Continue)
    }

    async fn offer(&mut self, object: &Terraform, plan: &str) -> Result<()> {
        let text = match readable_plan(&self.client, object).await {
            Ok(text) => text.unwrap_or_default(),
            // A plan that was superseded just now is deleted; its successor will be shown.
            Err(_)
                if self
                    .objects
                    .get(&object.name_any())
                    .await?
                    .status
                    .is_some_and(|now| now.plan.pending.as_deref() != Some(plan)) =>
            {
                return Ok(());
            }
            Err(problem) => return Err(problem).context("failed to read the plan"),
        };
        self.shown_plan = Some(plan.to_owned());
        self.console.show(&format!("\n{}\n", text.trim()));
        self.offers += 1;
        ensure!(
            !self.source.once || self.offers <= MAX_OFFERS,
            "{MAX_OFFERS} plans went stale before their apply; \
             stop whatever keeps changing the state or the module's files"
        );
        let doubt = self.doubt(object, &text).await;
        match doubt {
            Some(doubt) => self.console.say(&format!("This plan needs a person: {doubt}.")),
            None if self.source.approve => return self.approve(plan).await,
            None => {}
        }
        self.answers.forget_typed();
        let password = self
            .question
            .take()
            .map(|_| plan[plan.floor_char_boundary(plan.len() - 4)..].to_owned());
        self.console.say(&match &password {
            Some(password) => {
                format!("This replaces the plan above. To apply {plan}, type {password}:")
            }
            None => format!("Apply {plan}? [yes/no]"),
        });
        self.question = Some(Question { plan: plan.to_owned(), password });
        Ok(())
    }

    /// Why `--approve` must not approve the pending plan, if there is a reason. `text` is the plan.
    async fn doubt(&self, object: &Terraform, text: &str) -> Option<String> {
        let plan = &object.status.as_ref()?.plan;
        if !plan.holds.is_empty() {
            return Some(Vec::from_iter(plan.holds.iter().map(|it| &*it.message)).join(", and "));
        }
        if plan.saved.as_ref()?.state.resources == 0 {
            self.console.say("The state has no resources, so this plan starts from nothing.");
            if let Some(doubt) = predecessors::look(&self.project, self.console).await {
                return Some(doubt);
            }
        }
        let is_directory = self.project.checkout.directory().is_some();
        if is_directory && text.contains(&*self.project.copies.to_string_lossy()) {
            return Some("it changes a path that names a copy of your directory".to_owned());
        }
        self.echoes.doubt()
    }

    async fn on_answer(&mut self, answer: Option<String>) -> Result<()> {
        let Some(Question { plan, password }) = self.question.take() else { return Ok(()) };
        let refusal = match (answer.as_deref(), &password) {
            (Some(answer), Some(password)) if answer == password => {
                return self.approve(&plan).await;
            }
            (Some("y" | "yes"), None) => return self.approve(&plan).await,
            (Some("n" | "no"), _) => format!("{plan} was not applied"),
            (None, _) if self.source.approve => {
                format!(
                    "{plan} was not applied, as there is no input to ask on; answer at a terminal"
                )
            }
            (None, _) => format!(
                "{plan} was not applied, as there is no input to ask on; pass --approve to apply it"
            ),
            (Some(_), _) => {
                self.console.say(&format!("Type {} or no:", password.as_deref().unwrap_or("yes")));
                self.question = Some(Question { plan, password });
                return Ok(());
            }
        };
        if self.source.once {
            bail!(refusal);
        }
        self.console.say(&format!("{refusal}. Waiting for a change."));
        Ok(())
    }

    async fn approve(&mut self, plan: &str) -> Result<()> {
        let object = self.objects.get(&self.project.name.short).await?;
        let mut findings =
            object.status.iter().flat_map(|it| &it.plan.saved).flat_map(|it| &it.findings);
        // `spec.approvePlan` cannot release a GuardPolicy's hold, so create an Approval.
        if findings.any(|finding| finding.policy.is_some()) {
            if let Err(problem) =
                nigari_client::approvals::approve(&self.client, &object, plan).await
            {
                self.report_trouble(problem.to_string())?;
            }
            return Ok(());
        }
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let approval = Patch::Merge(json!({ "spec": { "approvePlan": plan } }));
        self.written = self
            .objects
            .patch(&self.project.name.short, &params, &approval)
            .await
            .context("failed to approve")?;
        Ok(())
    }

    async fn show_outputs(&self) -> Result<()> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), NAMESPACE);
        let Some(secret) = secrets
            .get_opt(&self.project.outputs_secret())
            .await
            .context("failed to read the outputs")?
        else {
            return Ok(());
        };
        let sensitive = secret.annotations().get(SENSITIVE_OUTPUTS).cloned().unwrap_or_default();
        let data = secret.data.unwrap_or_default();
        let mut text = "\nOutputs:\n\n".to_owned();
        for (name, value) in &data {
            let value = String::from_utf8_lossy(&value.0);
            let shown = match name.strip_suffix("__type") {
                Some(output) if data.contains_key(output) => continue,
                _ if sensitive.split(',').any(|key| key == name) => "<sensitive>".to_owned(),
                _ if data.contains_key(&format!("{name}__type")) => value.replace("\n    ", "\n"),
                _ => json!(value).to_string(),
            };
            text += &format!("{name} = {shown}\n");
        }
        self.console.show(&text);
        Ok(())
    }
}

async fn publish(
    objects: &Api<Terraform>,
    project: &Project,
    settings: &Settings,
) -> Result<Terraform> {
    let manifest = project.manifest()?;
    if let Some(directory) = project.checkout.directory() {
        settings
            .run_in_directory(&serde_json::from_value(manifest.clone())?, directory)
            .context("failed to tell the manager of the directory")?;
    }
    let (params, manifest) = (PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(manifest));
    objects
        .patch(&project.name.short, &params, &manifest)
        .await
        .context("failed to write the Terraform object")
}

/// The spec field, if any, that keeps an approved plan from being applied.
fn holding_field(spec: &TerraformSpec) -> Option<&'static str> {
    let fields = [
        ("spec.suspend", spec.suspend == Some(true)),
        ("spec.planOnly", spec.plan_only == Some(true)),
        ("spec.approvePlan: disable", spec.approve_plan.as_deref() == Some("disable")),
    ];
    fields.into_iter().find_map(|(field, set)| set.then_some(field))
}
