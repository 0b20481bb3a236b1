//! The guards that bind an object: its own, and those of each `GuardPolicy` for its namespace.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, runtime::reflector::Store};
use nigari_api::{GuardPolicy, Terraform, guard::Finding};
use nigari_guard::{Calendar, Judge, Layer};
use nigari_runner::{Redactor, marked_values};
use serde_json::json;

use crate::{
    bundle::sha256,
    context::Key,
    observe::is_address,
    problem::{
        Problem,
        reason::{GUARD_FAILED, INVALID_GUARD},
    },
};

const MAX_REMEMBERED: usize = 10_000;
/// They go into status.
const MAX_FINDINGS: usize = 20;

/// All that binds one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Guarding {
    /// Without windows, whose change is no reason to judge a plan again.
    pub layers: Vec<Layer>,
    /// Of those layers, if there are any.
    pub digest: Option<String>,
    pub calendar: Calendar,
}

/// What the layers with this digest have found.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Verdict {
    pub guard: Option<String>,
    pub findings: Vec<Finding>,
}

pub(crate) struct Guards {
    pub policies: Store<GuardPolicy>,
    judge: Judge,
    /// By digest, since compiling takes a process.
    objections: Mutex<HashMap<String, Option<String>>>,
}

impl Guarding {
    pub fn of(mut layers: Vec<Layer>) -> Result<Self, Problem> {
        let calendar =
            Calendar::of(&layers).map_err(|why| Problem::permanent(INVALID_GUARD, why))?;
        layers.retain(Layer::judges_plans);
        layers.iter_mut().for_each(|layer| layer.guard.windows = None);
        let digest = (!layers.is_empty()).then(|| sha256(json!(layers).to_string().as_bytes()));
        Ok(Self { layers, digest, calendar })
    }
}

impl Guards {
    pub fn new(policies: Store<GuardPolicy>, program: PathBuf) -> Self {
        Self { policies, judge: Judge::new(program), objections: Mutex::default() }
    }

    pub async fn binding(&self, client: &Client, object: &Terraform) -> Result<Guarding, Problem> {
        let mut policies = self.policies.state();
        if !policies.is_empty() {
            let name = Key::of(object).namespace;
            let namespace = Api::<Namespace>::all(client.clone()).get_metadata(&name).await;
            let namespace =
                namespace.map_err(Problem::api(GUARD_FAILED, format!("read namespace {name}")))?;
            policies.retain(|policy| policy.spec.namespace_selector.selects(namespace.labels()));
            policies.sort_by_key(|policy| policy.name_any());
        }
        let imposed = policies
            .iter()
            .map(|it| Layer { policy: Some(it.name_any()), guard: it.spec.guard.clone() });
        let own = object.spec.guard.clone().map(|guard| Layer { policy: None, guard });
        let guarding = Guarding::of(imposed.chain(own).collect())?;
        let Some(digest) = &guarding.digest else { return Ok(guarding) };

        let remembered = self.objections().get(digest).cloned();
        let objection = match remembered {
            Some(objection) => objection,
            None => {
                let found = self.judge.objection(&guarding.layers).await;
                let found = found.map_err(Problem::of(GUARD_FAILED, "compile the rules"))?;
                let mut objections = self.objections();
                if objections.len() >= MAX_REMEMBERED {
                    objections.clear();
                }
                objections.entry(digest.clone()).or_insert(found).clone()
            }
        };
        objection.map_or(Ok(guarding), |why| Err(Problem::permanent(INVALID_GUARD, why)))
    }

    pub async fn judge(
        &self,
        guarding: &Guarding,
        plan: &[u8],
        redactor: &Redactor,
    ) -> Result<Verdict, Problem> {
        let findings = self.judge.judge(&guarding.layers, plan).await;
        let mut findings = findings.map_err(Problem::of(GUARD_FAILED, "judge the plan"))?;
        // The gravest come first, so no hold or denial is lost without one like it staying.
        findings.truncate(MAX_FINDINGS);
        if !findings.is_empty() {
            let mut redactor = redactor.clone();
            redactor.learn(marked_values(plan));
            let mask = |text: &str| match is_address(text) {
                true => redactor.address(text),
                false => redactor.redact(text),
            };
            for finding in &mut findings {
                let message = redactor.redact(&finding.message);
                finding.mask(mask);
                finding.message = message;
            }
        }
        Ok(Verdict { guard: guarding.digest.clone(), findings })
    }

    fn objections(&self) -> MutexGuard<'_, HashMap<String, Option<String>>> {
        self.objections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
