//! Going through several objects' plans in dependency order.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use anyhow::Result;
use nigari_api::{Reason, Terraform, attention::root_blocker, terraform::TerraformStatus};
use nigari_base::output::say;
use nigari_client::inbox::in_dependency_order;
use nigari_kube_ext::{
    conditions::find,
    key::{Key, dependency_keys},
};

use super::pending;
use crate::{
    NEEDS_A_PERSON,
    context::CommandContext,
    requests::{Wait, conclude, follow, until},
};

/// What has become of a plan that was shown.
pub enum Decision {
    /// The plan with this id needs nothing more.
    Approved(String),
    /// It is not applied for now.
    Left,
    /// Nor is any later one to be shown.
    Quit,
}

pub struct Sequence<'a> {
    /// The chosen objects, and any through which one depends on another.
    pub objects: &'a [Terraform],
    pub chosen: BTreeSet<Key>,
    /// Whether to follow an apply that no later plan waits for.
    pub follows_all: bool,
    pub limit: &'a Wait,
}

impl Sequence<'_> {
    /// Has `decide` deal with each plan, once the objects that it depends on have been applied. An
    /// object that does not become ready stops only those that depend on it.
    pub async fn run(
        &self,
        context: &CommandContext,
        mut decide: impl AsyncFnMut(&CommandContext, &Terraform) -> Result<Decision>,
    ) -> Result<ExitCode> {
        let (upstream, mut stopped, mut codes) = (self.upstream(), BTreeSet::new(), Vec::new());
        let mut moving = self.chosen.clone();
        // Nothing that this does will move a suspended one.
        self.objects
            .iter()
            .filter(|it| it.spec.suspend == Some(true))
            .for_each(|it| _ = moving.remove(&Key::of(it)));
        let ordered = in_dependency_order(self.objects).into_iter().map(Key::of);
        for key in ordered.filter(|it| self.chosen.contains(it)) {
            if let Some(other) = upstream[&key].intersection(&stopped).next() {
                say(&format!("{key} is left as it is, because it depends on {other}."));
                continue;
            }
            say(&format!("== {key}"));
            let is_needed = upstream.values().any(|all| all.contains(&key));
            let turn = async {
                let context = context.within(&key.namespace);
                let object = until_settled(&context, &key.name, self.limit, &moving).await?;
                let plan = object.status.as_ref().map(|it| &it.plan);
                let decision = match pending(&object) {
                    _ if let Some(root) = root_blocker(&object) => {
                        say(&format!("It waits, because {root}. Run `{}`.", root.command()));
                        Decision::Left
                    }
                    None => return Ok(Some(report(&object))),
                    Some(id) if plan.is_some_and(|it| it.approved_by.is_some()) => {
                        Decision::Approved(id.clone())
                    }
                    Some(_) => decide(&context, &object).await?,
                };
                anyhow::Ok(match decision {
                    Decision::Quit => None,
                    Decision::Approved(_) if !is_needed && !self.follows_all => {
                        Some(ExitCode::SUCCESS)
                    }
                    Decision::Approved(id) if object.spec.suspend != Some(true) => {
                        Some(tokio::select! {
                        code = follow_apply(&context, &key.name, &id, self.limit) => code?,
                        Ok(()) = until_put_off(&context, &key.name, &id, self.limit) => NEEDS_A_PERSON.into(),
                        })
                    }
                    _ => Some(NEEDS_A_PERSON.into()),
                })
            };
            let code = turn.await.unwrap_or_else(|error| {
                say(&format!("error: {error:#}"));
                Some(ExitCode::FAILURE)
            });
            codes.push(code.unwrap_or(NEEDS_A_PERSON.into()));
            match code {
                None => break,
                Some(code) => stopped.extend((code != ExitCode::SUCCESS).then_some(key)),
            }
        }
        let worst = [ExitCode::FAILURE, NEEDS_A_PERSON.into()];
        Ok(worst.into_iter().find(|it| codes.contains(it)).unwrap_or(ExitCode::SUCCESS))
    }

    /// All that each chosen object depends on, at any distance.
    fn upstream(&self) -> BTreeMap<Key, BTreeSet<Key>> {
        let direct =
            BTreeMap::from_iter(self.objects.iter().map(|it| (Key::of(it), dependency_keys(it))));
        let reached = |start: &Key| {
            let (mut found, mut open) = (BTreeSet::new(), vec![start]);
            while let Some(key) = open.pop() {
                open.extend(
                    direct.get(key).into_iter().flatten().filter(|it| found.insert((*it).clone())),
                );
            }
            (start.clone(), found)
        };
        self.chosen.iter().map(reached).collect()
    }
}

/// Says how an object without a pending plan stands, and returns the exit code for that.
pub fn report(object: &Terraform) -> ExitCode {
    let ready = object.status.as_ref().and_then(|it| find(&it.conditions, "Ready"));
    let message = ready.map_or("No manager has looked at it yet", |it| &it.message);
    say(&format!("There is no plan to approve. {message}"));
    conclude(object)
}

/// Waits while the object is being planned, or its dependencies are on their way. That includes those
/// in `moving`, which its status may still name as what blocks it.
pub async fn until_settled(
    context: &CommandContext,
    name: &str,
    limit: &Wait,
    moving: &BTreeSet<Key>,
) -> Result<Terraform> {
    let mut has_spoken = false;
    until(context, name, limit.timeout, |object| {
        let root = root_blocker(object).map(Key::from);
        let is_settled = |status: &TerraformStatus| {
            let waits = status.blocked_by.is_some()
                || find(&status.conditions, "Ready")
                    .is_none_or(|ready| ready.reason == Reason::DependencyNotReady);
            status.observed_generation == object.metadata.generation
                && find(&status.conditions, "Reconciling").is_none()
                && (!waits || root.is_some_and(|root| !moving.contains(&root)))
        };
        let is_over =
            object.spec.suspend == Some(true) || object.status.as_ref().is_some_and(is_settled);
        if !is_over && !std::mem::replace(&mut has_spoken, true) {
            say(&format!("Waiting for the plan of {name}."));
        }
        is_over
    })
    .await
}

/// Resolves if the plan is rejected or has to wait for a window, which must not hold up other plans.
async fn until_put_off(context: &CommandContext, name: &str, id: &str, limit: &Wait) -> Result<()> {
    let why = |object: &Terraform| {
        let status = object.status.as_ref().filter(|it| it.plan.pending.as_deref() == Some(id))?;
        let ready = find(&status.conditions, "Ready")?;
        (ready.reason == Reason::OutsideWindow || status.plan.rejection.is_some())
            .then(|| ready.message.clone())
    };
    let object = until(context, name, limit.timeout, |object| why(object).is_some()).await?;
    say(&why(&object).unwrap_or_default());
    Ok(())
}

pub async fn follow_apply(
    context: &CommandContext,
    name: &str,
    id: &str,
    limit: &Wait,
) -> Result<ExitCode> {
    let is_plan_handled = |_: &Terraform, status: &TerraformStatus| {
        status.plan.pending.as_deref() != Some(id)
            || status.last_run.as_ref().is_some_and(|last| last.spec.plan.as_deref() == Some(id))
    };
    Ok(follow(context, name, limit, is_plan_handled).await?.1)
}
