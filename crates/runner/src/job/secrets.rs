//! A run's cached analysis of its secrets.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use nigari_protocol::Job;
use nigari_tofu::redact::{Redactor, leaves};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::masking::disclosure::{Disclosure, Secrets};

/// What a run needs to mask its plan and state. `secrets` and `plan` are computed on first use.
pub(super) struct Masking {
    /// Whether this run or an earlier one has secrets that the engine does not know to be
    /// sensitive.
    pub follows_secrets: bool,
    pub plain_variables: HashMap<String, Vec<String>>,
    pub secrets: OnceLock<Arc<Secrets>>,
    pub plan: OnceCell<ExaminedPlan>,
}

/// What is derived from the plan's JSON.
pub(super) struct ExaminedPlan {
    pub disclosure: Disclosure,
    pub diff: Vec<u8>,
    pub outside_files: BTreeSet<PathBuf>,
    /// What a Terragrunt unit has built for the plan's resources, from the source's root.
    pub built_files: BTreeSet<PathBuf>,
    /// The names of the variables that the plan holds.
    pub variables: Vec<String>,
}

impl Masking {
    pub fn new(job: &Job, variables: &[u8]) -> Self {
        let given: HashMap<String, Value> = serde_json::from_slice(variables).unwrap_or_default();
        // Only a part of `values` may be rendered from Secrets.
        let rendered = Redactor::new(job.secret_values.clone());
        let plain_leaves = |(name, value): (&String, &Value)| {
            let mut found = leaves(value);
            found.retain(|leaf| name != "values" || !rendered.finds(leaf));
            (name.clone(), found)
        };
        let lists = [
            &job.secret_variables,
            &job.secret_environment,
            &job.secret_values,
            &job.secret_traces,
        ];
        Self {
            follows_secrets: lists.iter().any(|it| !it.is_empty())
                || !job.files.is_empty()
                || job.terragrunt.is_some(),
            plain_variables: given
                .iter()
                .filter(|(name, _)| !job.secret_variables.contains(name))
                .map(plain_leaves)
                .collect(),
            secrets: OnceLock::new(),
            plan: OnceCell::new(),
        }
    }
}
