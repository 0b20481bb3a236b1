//! `policy test`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use nigari_api::guard::{Effect, Finding, GuardPolicySpec};
use nigari_base::{
    output::say,
    text::{read_text, suggestion, unfit_field, unlisted},
};
use nigari_guard::{Calendar, Closure, Judge, Layer, MAX_PLAN_BYTES};
use nigari_tofu::{marked::marked_values, redact::Redactor};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    NEEDS_A_PERSON,
    paint::{Colour, print_lines},
};

const MAX_MANIFEST_MIB: u64 = 8;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Judge a saved plan. Exits with 0 if it would be applied, 3 if it would wait, and 1 if it is
    /// denied
    Test {
        /// What `tofu show -json PLANFILE` has printed; - for standard input
        plan: PathBuf,
        /// Manifests with GuardPolicy or Terraform objects, or a guard by itself. All of them apply
        #[arg(short, long, value_name = "FILE", required = true)]
        filename: Vec<PathBuf>,
        /// The time to try the windows at, such as 2027-03-28T09:00:00+02:00 [default: now]
        #[arg(long, value_name = "TIME")]
        at: Option<Timestamp>,
        /// What a step has written to $NIGARI_RESULT, for steps.NAME in rules. No step is run
        #[arg(long, value_name = "NAME=FILE")]
        step: Vec<String>,
    },
}

pub async fn run(
    Command::Test { plan: plan_file, filename, at, step }: Command,
) -> Result<ExitCode> {
    let unusable = |path: &Path| format!("cannot use {}", path.display());
    let mut layers = Vec::new();
    for path in &filename {
        let found = read(path, MAX_MANIFEST_MIB).and_then(|text| layers_in(&text));
        layers.extend(found.with_context(|| unusable(path))?);
    }
    for given in &step {
        let (name, file) = given.split_once('=').context("write --step NAME=FILE")?;
        let result = read(file.as_ref(), MAX_MANIFEST_MIB)
            .and_then(|text| Ok(serde_json::from_str::<Value>(&text)?));
        let result = result.with_context(|| unusable(file.as_ref()))?;
        layers
            .iter_mut()
            .for_each(|layer| drop(layer.results.insert(name.to_owned(), result.clone())));
    }
    let calendar = Calendar::of(&layers).map_err(|why| anyhow!(why))?;
    let plan =
        read(&plan_file, MAX_PLAN_BYTES as u64 >> 20).with_context(|| unusable(&plan_file))?;
    let judge = Judge::new(std::env::current_exe().context("failed to find this program")?);
    let mut findings =
        judge.judge(&layers, plan.as_bytes()).await.with_context(|| unusable(&plan_file))?;
    let redactor = Redactor::new(marked_values(plan.as_bytes()));
    findings.iter_mut().for_each(|finding| finding.mask(|text| redactor.redact(text)));
    print_findings(&findings)?;

    let quorum = layers.iter().any(|it| it.guard.approval.is_some()).then_some(Effect::Hold);
    let gravest = findings.iter().map(|finding| finding.effect).chain(quorum).max();
    let (code, outcome) = match (gravest, calendar.closure(at.unwrap_or_else(Timestamp::now))) {
        (Some(Effect::Deny), _) => (1, "is denied".to_owned()),
        (Some(Effect::Hold), _) => (NEEDS_A_PERSON, "would wait for approval".to_owned()),
        (_, Some(Closure { by, until, opens })) => {
            let until = format!("{} {until}", if opens { "until" } else { "beyond" });
            (NEEDS_A_PERSON, format!("would wait {until}, because of the windows of {by}"))
        }
        _ => (0, "passes".to_owned()),
    };
    say(&format!("The plan {outcome}."));
    Ok(code.into())
}

pub fn print_findings(findings: &[Finding]) -> Result<()> {
    let line = |it: &Finding| format!("{}: {it}\n", format!("{:?}", it.effect).to_lowercase());
    print_lines(&String::from_iter(findings.iter().map(line)), |_, line| {
        Some(if line.starts_with("deny") { Colour::Red } else { Colour::Yellow })
    })
}

fn read(path: &Path, max_mib: u64) -> Result<String> {
    let from: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(path)?),
    };
    match read_text(from, max_mib) {
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            bail!("{error}. For a plan, use what `tofu show -json PLANFILE` prints")
        }
        text => Ok(text?),
    }
}

fn layers_in(text: &str) -> Result<Vec<Layer>> {
    let mut layers = Vec::new();
    for document in unlisted(serde_saphyr::from_multiple(text)?).filter(|it| !it.is_null()) {
        let name = document["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        match document["kind"].as_str() {
            Some("GuardPolicy") => {
                let spec: GuardPolicySpec = parse(&document["spec"])?;
                layers.push(Layer { policy: Some(name), guard: spec.guard, ..Layer::default() });
            }
            Some("Terraform") if !document["spec"]["guard"].is_null() => {
                layers
                    .push(Layer { guard: parse(&document["spec"]["guard"])?, ..Layer::default() });
            }
            Some(kind) if !document["spec"]["guard"].is_null() => {
                bail!(
                    "{kind} is no kind with a guard{}",
                    suggestion(kind, ["GuardPolicy", "Terraform"])
                )
            }
            Some(_) => {}
            None => layers.push(Layer { guard: parse(&document)?, ..Layer::default() }),
        }
    }
    ensure!(!layers.is_empty(), "it has no GuardPolicy, and no Terraform with spec.guard");
    Ok(layers)
}

/// Refuses unknown fields, since a misspelt rule would otherwise seem to pass, and what the API
/// server would refuse as too long.
fn parse<T: DeserializeOwned + schemars::JsonSchema>(given: &Value) -> Result<T> {
    if let Some(complaint) = unfit_field(given, &json!(schemars::schema_for!(T))) {
        bail!(complaint);
    }
    Ok(T::deserialize(given)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(rules: usize, name: &str) -> Value {
        let rules = vec![json!({ "name": name, "effect": "deny", "plan": "true" }); rules];
        let spec = json!({ "namespaceSelector": {}, "guard": { "rules": rules } });
        json!({ "kind": "GuardPolicy", "spec": spec })
    }

    #[test]
    fn the_policies_in_a_list_from_kubectl_all_apply() {
        let list = json!({ "kind": "List", "items": [policy(1, "a"), policy(1, "b")] });
        assert_eq!(layers_in(&format!("{list}\n---\n{}", policy(1, "c"))).unwrap().len(), 3);
    }

    #[test]
    fn a_policy_that_the_api_server_would_refuse_for_its_size_is_refused() {
        let said = |policy: Value| layers_in(&policy.to_string()).err().map(|it| it.to_string());
        assert_eq!(said(policy(64, &"é".repeat(63))), None);
        assert_eq!(said(policy(65, "a")).unwrap(), "guard.rules has 65 items, and may have 64");
        assert_eq!(
            said(policy(1, &"a".repeat(64))).unwrap(),
            "guard.rules[0].name has 64 characters, and may have 63"
        );
    }
}
