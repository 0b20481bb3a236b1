//! `create`.

use std::{io::IsTerminal, path::Path, process::ExitCode};

use anyhow::{Result, ensure};
use kube::api::PostParams;
use nigari_api::{
    Terraform,
    attention::command,
    names::{label_value, namespace},
    terraform::{
        self, BackendConfig, BackendConfigsFrom, Dependency, GitReference, LocalReference,
        OutputsSecret, SourceRef, TerraformSpec, Variable, VarsFrom,
    },
};
use nigari_base::output::say;
use nigari_source::{Files, checkout::WorkTree};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    context::{CommandContext, FIELD_MANAGER, failed, name},
    paint::{Format, is_confirmed, print_data},
};

#[derive(clap::Args)]
pub struct Args {
    /// The Terraform object
    #[arg(value_parser = name)]
    name: String,
    /// A Flux source, as KIND/NAME
    #[arg(long, value_parser = source, required_unless_present = "git", conflicts_with = "git")]
    source: Option<SourceRef>,
    /// A Git repository, in place of a Flux source
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// The branch of --git [default: the remote's HEAD]
    #[arg(long, group = "reference", conflicts_with = "source")]
    branch: Option<String>,
    /// A tag, in the branch's place
    #[arg(long, group = "reference", conflicts_with = "source")]
    tag: Option<String>,
    /// A whole commit hash, in the branch's place
    #[arg(long, group = "reference", conflicts_with = "source")]
    commit: Option<String>,
    /// The Secret with the credentials for --git
    #[arg(long, value_name = "NAME", value_parser = name, conflicts_with = "source")]
    git_secret: Option<String>,
    /// The time between checks of --git for a new commit [default: 1m]
    #[arg(long, value_name = "INTERVAL", conflicts_with = "source")]
    git_interval: Option<String>,
    /// The module's directory in the source
    #[arg(long)]
    path: Option<String>,
    /// The time between drift checks
    #[arg(long, default_value = "1h")]
    interval: String,
    /// Where the state is. At a terminal you are asked. Without a choice, a module that declares a
    /// backend stops until you make one
    #[arg(long)]
    backend: Option<Backend>,
    /// A Secret or ConfigMap whose keys are settings of the module's backend. Implies --backend module
    #[arg(long, value_name = "KIND/NAME", value_parser = data::<BackendConfigsFrom>)]
    backend_config_from: Vec<BackendConfigsFrom>,
    /// The workspace
    #[arg(long)]
    workspace: Option<String>,
    /// Who approves plans
    #[arg(long, default_value = "manual")]
    approval: Approval,
    /// A variable, whose value is a string. It stands in the spec, so put secrets in --vars-from
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    var: Vec<(String, String)>,
    /// A variable file, relative to the source's root
    #[arg(long, value_name = "PATH")]
    var_file: Vec<String>,
    /// A Secret or ConfigMap whose keys become variables
    #[arg(long, value_name = "KIND/NAME", value_parser = data::<VarsFrom>)]
    vars_from: Vec<VarsFrom>,
    /// An object that must be ready first
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = dependency, value_delimiter = ',')]
    depends_on: Vec<Dependency>,
    /// The Secret that receives the outputs
    #[arg(long, value_name = "NAME", value_parser = name)]
    outputs_secret: Option<String>,
    /// The service account of its runners
    #[arg(long, value_name = "NAME", value_parser = name)]
    service_account: Option<String>,
    /// Destroy its resources when it is deleted
    #[arg(long)]
    destroy_on_deletion: bool,
    /// A label for the object
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Run the path as a Terragrunt unit [default: if it is one in the checkout that you are in]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    terragrunt: Option<bool>,
    /// Print the object, and create nothing
    #[arg(long)]
    pub export: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    /// In the backend that the module declares
    Module,
    /// In a Secret of the namespace, whatever the module declares
    Cluster,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Approval {
    /// Each plan waits for a person
    Manual,
    /// Each plan is applied, unless a guard holds it
    Auto,
    /// Nothing is applied, and drift is reported
    Disable,
}

fn of_kind<T: DeserializeOwned>(text: &str) -> Option<T> {
    let (kind, object) = text.split_once('/')?;
    serde_json::from_value(json!({ "kind": kind, "name": name(object).ok()? })).ok()
}

fn source(text: &str) -> Result<SourceRef, &'static str> {
    of_kind(text).ok_or("write GitRepository/NAME, OCIRepository/NAME or Bucket/NAME")
}

fn data<T: DeserializeOwned>(text: &str) -> Result<T, &'static str> {
    of_kind(text).ok_or("write Secret/NAME or ConfigMap/NAME")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|it| !it.0.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn dependency(text: &str) -> Result<Dependency, &'static str> {
    Ok(match text.split_once('/') {
        Some((first, second)) => {
            Dependency { name: name(second)?, namespace: Some(namespace(first)?) }
        }
        None => Dependency { name: name(text)?, namespace: None },
    })
}

fn listed<T: Clone>(items: &[T]) -> Option<Vec<T>> {
    (!items.is_empty()).then(|| items.to_vec())
}

impl Args {
    fn is_unit(&self) -> bool {
        let is_one_here = || {
            let root = WorkTree::root_of(Path::new("."));
            root.is_ok_and(|root| {
                Files::at(&root).require_unit(self.path.as_deref().unwrap_or_default()).is_ok()
            })
        };
        self.terragrunt.unwrap_or_else(is_one_here)
    }

    fn object(&self, namespace: &str) -> Result<Terraform> {
        let (branch, tag, commit) = (self.branch.clone(), self.tag.clone(), self.commit.clone());
        let git = self.git.clone().map(|url| terraform::GitSource {
            url,
            reference: Some(GitReference { branch, tag, commit })
                .filter(|it| *it != GitReference::default()),
            secret_ref: self.git_secret.clone().map(|name| LocalReference { name }),
            interval: self.git_interval.clone(),
        });
        let variable = |(name, value): &(String, String)| Variable {
            name: name.clone(),
            value: Some(json!(value)),
            value_from: None,
        };
        let has_settings = !self.backend_config_from.is_empty();
        ensure!(
            !has_settings || !matches!(self.backend, Some(Backend::Cluster)),
            "--backend-config-from is for the module's backend; leave out --backend cluster"
        );
        let backend = self.backend.or((has_settings && !self.is_unit()).then_some(Backend::Module));
        let spec = TerraformSpec {
            source_ref: self.source.clone(),
            git,
            path: self.path.clone(),
            terragrunt: self.is_unit().then(Default::default),
            interval: self.interval.clone(),
            backend_config: backend.map(|backend| match backend {
                Backend::Module => BackendConfig { disable: Some(true), ..Default::default() },
                Backend::Cluster => BackendConfig {
                    secret_suffix: Some(label_value(&self.name)),
                    in_cluster_config: Some(true),
                    ..Default::default()
                },
            }),
            backend_configs_from: listed(&self.backend_config_from),
            workspace: self.workspace.clone(),
            approve_plan: match self.approval {
                Approval::Manual => None,
                Approval::Auto => Some("auto".to_owned()),
                Approval::Disable => Some("disable".to_owned()),
            },
            vars: listed(&Vec::from_iter(self.var.iter().map(variable))),
            tf_vars_files: listed(&self.var_file),
            vars_from: listed(&self.vars_from),
            depends_on: listed(&self.depends_on),
            write_outputs_to_secret: self
                .outputs_secret
                .clone()
                .map(|name| OutputsSecret { name, ..Default::default() }),
            service_account_name: self.service_account.clone(),
            destroy_resources_on_deletion: self.destroy_on_deletion.then_some(true),
            ..TerraformSpec::default()
        };
        let mut object = Terraform::new(&self.name, spec);
        object.metadata.namespace = Some(namespace.to_owned());
        object.metadata.labels = listed(&self.label).map(FromIterator::from_iter);
        terraform::check_spec(&object.spec)?;
        Ok(object)
    }
}

pub fn export(args: &Args, namespace: &str) -> Result<ExitCode> {
    print_data(&json!(args.object(namespace)?), Format::Yaml).map(|()| ExitCode::SUCCESS)
}

pub async fn run(context: &CommandContext, mut args: Args) -> Result<ExitCode> {
    if args.terragrunt.is_none() && args.is_unit() {
        say("The path is a Terragrunt unit in this checkout, so the object gets spec.terragrunt.");
    }
    if args.backend.is_none()
        && args.backend_config_from.is_empty()
        && !args.is_unit()
        && std::io::stdin().is_terminal()
        && is_confirmed(
            "use the backend that the module declares, or nothing for a Secret in the cluster",
        )?
    {
        args.backend = Some(Backend::Module);
    }
    let params =
        PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
    context
        .api()
        .create(&params, &args.object(&context.namespace)?)
        .await
        .map_err(failed(format!("create {}", args.name)))?;
    let next = match args.approval {
        Approval::Manual => command(&["approve", &args.name, "--wait"], &context.namespace),
        _ => command(&["describe", &args.name], &context.namespace),
    };
    say(&format!("Created {}/{}. Next: {next}", context.namespace, args.name));
    Ok(ExitCode::SUCCESS)
}
