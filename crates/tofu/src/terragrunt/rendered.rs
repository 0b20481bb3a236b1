//! A unit's configuration, as `terragrunt render --json` gives it.

use std::collections::BTreeMap;

use nigari_source::unit::{MockUse, OutputUse, ReadMock, WrittenHooks};
use serde_json::{Map, Value};

use crate::redact::leaves;

/// The commands whose hooks run once a plan is approved, besides `apply` or `destroy`.
const PREPARING: [&str; 3] = ["terragrunt-read-config", "init-from-module", "init"];
/// The options that decide what a plan does.
const PLANNING_OPTIONS: [&str; 4] = ["-var", "-target", "-exclude", "-replace"];

/// It holds secrets.
pub struct Rendered(pub Value);

/// A dependency's outputs in its state, as `output -json` prints them.
pub type Outputs = Map<String, Value>;

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn lists(list: &Value, word: &str) -> bool {
    list.as_array().is_some_and(|items| items.iter().any(|it| it == word))
}

/// Whether an `exclude` block covers any of `commands`.
pub(super) fn excludes(block: &Value, commands: &[&str]) -> bool {
    let actions = Vec::from_iter(leaves(&block["actions"]).iter().map(|it| it.to_lowercase()));
    let mut covered = commands.iter().chain(&["all", "all_except_output"]);
    block["if"] == true && covered.any(|it| actions.iter().any(|action| action == it))
}

impl Rendered {
    /// Whether an `exclude` block covers a plan, or `command`.
    pub fn is_excluded(&self, command: &str) -> bool {
        excludes(&self.0["exclude"], &["plan", command])
    }

    /// Whether `prevent_destroy` is set.
    pub fn prevents_destroy(&self) -> bool {
        self.0["prevent_destroy"] == true
    }

    /// The top-level attribute `name`, unless it is empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0[name].as_str().filter(|it| !it.is_empty())
    }

    /// The paths of the files that `generate` blocks write.
    pub fn generated_files(&self) -> impl Iterator<Item = &str> {
        entries(&self.0["generate"]).filter_map(|(_, block)| block["path"].as_str())
    }

    /// The hooks that run once a plan is approved, in words. `command` is `apply` or `destroy`.
    pub fn hooks(&self, command: &str, written: &WrittenHooks) -> Vec<String> {
        let mut hooks = Vec::new();
        for step in PREPARING.into_iter().chain([command]) {
            for (kind, when) in [
                ("before_hook", "before"),
                ("after_hook", "after"),
                ("error_hook", "on an error of"),
            ] {
                let blocks = entries(&self.0["terraform"][kind]);
                for (name, hook) in blocks.filter(|(_, it)| lists(&it["commands"], step)) {
                    let condition = match hook["if"] == false {
                        true if written.may_depend_on_command => ", if its condition holds",
                        true => continue,
                        false => "",
                    };
                    let program = format!("{} …", hook["execute"][0].as_str().unwrap_or_default());
                    let words = written.command(kind, name).unwrap_or(&program);
                    hooks.push(format!("{name}, {when} {step}{condition}: {words}"));
                }
            }
        }
        hooks
    }

    /// Whether a hook may run before `command` that does not run before a plan.
    pub fn prepares_only_for(&self, command: &str, written: &WrittenHooks) -> bool {
        entries(&self.0["terraform"]["before_hook"]).any(|(_, hook)| {
            let runs_for = |step| lists(&hook["commands"], step);
            let may_tell_them_apart = written.may_depend_on_command && !hook["if"].is_null();
            runs_for(command) && (may_tell_them_apart || !runs_for("plan"))
        })
    }

    /// An `extra_arguments` block that gives `command` variables or targets which a plan lacks.
    pub fn arguments_without_plan(&self, command: &str) -> Option<&str> {
        let blocks = Vec::from_iter(entries(&self.0["terraform"]["extra_arguments"]));
        let settings = |block: &Value| {
            let words = leaves(&block["arguments"]);
            let with_value = |(at, word): (usize, &String)| match words.get(at + 1) {
                Some(value) if !word.contains('=') => format!("{word}={value}"),
                _ => word.clone(),
            };
            let mut all = Vec::from_iter(words.iter().enumerate().map(with_value));
            all.retain(|it| PLANNING_OPTIONS.iter().any(|option| it.starts_with(option)));
            all.extend(
                ["required_var_files", "optional_var_files"]
                    .iter()
                    .flat_map(|it| leaves(&block[it])),
            );
            all.extend(
                entries(&block["env_vars"])
                    .map(|(name, value)| format!("{name}={value}"))
                    .filter(|it| it.starts_with("TF_VAR_")),
            );
            all
        };
        let for_plan = blocks.iter().filter(|(_, it)| lists(&it["commands"], "plan"));
        let planned = Vec::from_iter(for_plan.flat_map(|(_, it)| settings(it)));
        let adds = |block: &Value| settings(block).iter().any(|it| !planned.contains(it));
        blocks
            .iter()
            .find(|(_, it)| lists(&it["commands"], command) && adds(it))
            .map(|it| it.0.as_str())
    }

    /// Each part that can change what an apply does, under the name by which a person knows it.
    /// `variables` are the inputs that count.
    pub fn parts(&self, variables: &[String]) -> BTreeMap<String, &Value> {
        let (config, terraform) = (&self.0, &self.0["terraform"]);
        let mut parts = BTreeMap::from_iter(
            variables.iter().map(|name| (format!("the input {name}"), &config["inputs"][name])),
        );
        for (kind, blocks) in [("generate", config)].into_iter().chain(
            ["before_hook", "after_hook", "error_hook", "extra_arguments"]
                .map(|it| (it, terraform)),
        ) {
            parts.extend(entries(&blocks[kind]).map(|(name, it)| (format!("{kind} {name:?}"), it)));
        }
        parts.extend(["remote_state", "iam_role"].map(|name| (name.to_owned(), &config[name])));
        parts.insert("terraform.source".to_owned(), &terraform["source"]);
        parts
    }

    /// The mock outputs that a plan would use, each as `DEPENDENCY.OUTPUT`. `real` gives the
    /// outputs of the unit at a `config_path`.
    pub fn mocks(&self, used: &OutputUse, real: impl Fn(&str) -> Outputs) -> Vec<String> {
        let mut found = Vec::new();
        for (name, block) in entries(&self.0["dependency"]) {
            let outputs = match block["enabled"] == false || block["skip"] == true {
                true => Outputs::new(),
                false => real(block["config_path"].as_str().unwrap_or_default()),
            };
            let commands = &block["mock_outputs_allowed_terraform_commands"];
            let is_allowed = leaves(commands).is_empty() || lists(commands, "plan");
            let depth = match block["mock_outputs_merge_strategy_with_state"].as_str() {
                _ if outputs.is_empty() => 0,
                _ if !is_allowed => continue,
                Some("shallow") => 0,
                None if block["mock_outputs_merge_with_state"] == true => 0,
                Some("no_merge") | None => continue,
                Some(_) => usize::MAX,
            };
            let values = Value::from_iter(
                outputs.iter().map(|(key, it)| (key.clone(), it["value"].clone())),
            );
            let mut lacking = Vec::new();
            lacking_in(&values, &block["mock_outputs"], depth, &mut Vec::new(), &mut lacking);
            lacking.retain(|path| used.may_use(name, path));
            found.extend(lacking.iter().map(|path| format!("{name}.{}", path.join("."))));
        }
        found
    }
}

/// The outputs for which a plan would use `mock`. `candidates` are the real outputs of each unit
/// that it may stand for.
pub fn mocked_by(mock: &ReadMock, candidates: &[Outputs], used: &OutputUse) -> Vec<String> {
    let unknown = [("*".to_owned(), true)];
    let stands_in = |(name, has_parts): &&(String, bool)| {
        let lacks = |real: &Outputs| match mock.used {
            MockUse::WithoutOutputs => real.is_empty(),
            MockUse::ForMissingParts if *has_parts => true,
            _ => !real.contains_key(name),
        };
        let is_unread = mock.used == MockUse::Always || (candidates.is_empty() && mock.is_certain);
        (is_unread || candidates.iter().any(lacks))
            && (name == "*" || used.may_use(&mock.name, &[name]))
    };
    let all = mock.outputs.as_deref().unwrap_or(&unknown).iter();
    all.filter(stands_in).map(|(name, _)| format!("{}.{name}", mock.name)).collect()
}

/// Adds the paths of `mock` that `real` lacks, down to `depth` levels of maps below the outputs.
fn lacking_in<'a>(
    real: &Value,
    mock: &'a Value,
    depth: usize,
    way: &mut Vec<&'a str>,
    found: &mut Vec<Vec<&'a str>>,
) {
    for (key, inner) in entries(mock) {
        way.push(key);
        match real.get(key) {
            None => found.push(way.clone()),
            Some(value) if depth > 0 && value.is_object() => {
                lacking_in(value, inner, depth - 1, way, found)
            }
            Some(_) => {}
        }
        way.pop();
    }
}

#[cfg(test)]
mod tests {
    use nigari_source::unit::UnitTrace;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mock_counts_if_the_state_lacks_it_and_the_unit_may_use_it() {
        let dir = nigari_base::files::private_temp_dir().unwrap();
        let text = "inputs = { a = dependency.p.outputs.id, b = dependency.p.outputs.net.cidr }";
        std::fs::write(dir.path().join("terragrunt.hcl"), text).unwrap();
        let used = UnitTrace::of(dir.path(), "".as_ref()).unwrap().outputs;
        let (id, net) = (
            json!({ "id": { "value": 1 } }),
            json!({ "id": { "value": 1 }, "net": { "value": {} } }),
        );
        let merge = |how| json!({ "mock_outputs_merge_strategy_with_state": how });
        let mut only_to_validate = merge("shallow");
        only_to_validate["mock_outputs_allowed_terraform_commands"] = json!(["validate"]);
        for (mut block, real, expected) in [
            (json!({}), json!({}), "p.id p.net"),
            (json!({}), id.clone(), ""),
            (json!({ "skip": true }), net.clone(), "p.id p.net"),
            (json!({ "enabled": false }), net.clone(), "p.id p.net"),
            (json!({ "mock_outputs_merge_with_state": true }), id.clone(), "p.net"),
            (only_to_validate, id, ""),
            (merge("shallow"), net.clone(), ""),
            (merge("deep_map_only"), net, "p.net.cidr"),
        ] {
            block["mock_outputs"] =
                json!({ "id": 0, "net": { "cidr": "", "name": "" }, "unused": 0 });
            let rendered = Rendered(json!({ "dependency": { "p": block } }));
            let mocks = rendered.mocks(&used, |_| real.as_object().unwrap().clone());
            assert_eq!(mocks.join(" "), expected, "{block} {real}");
        }
    }

    #[test]
    fn variables_that_only_an_apply_would_get_are_found() {
        let with = |commands| {
            let block = json!({ "commands": commands, "arguments": ["-var-file=a"] });
            let wait = json!({ "commands": ["apply"], "arguments": ["-lock-timeout=1m"] });
            Rendered(json!({ "terraform": { "extra_arguments": { "a": wait, "b": block } } }))
        };
        assert_eq!(with(json!(["apply"])).arguments_without_plan("apply"), Some("b"));
        assert_eq!(with(json!(["plan", "apply"])).arguments_without_plan("apply"), None);
        let block = |command, value| json!({ "commands": [command], "arguments": ["-var", value] });
        let blocks = json!({ "a": block("plan", "x=1"), "b": block("apply", "x=2") });
        assert_eq!(
            Rendered(json!({ "terraform": { "extra_arguments": blocks } }))
                .arguments_without_plan("apply"),
            Some("b")
        );
    }

    fn traced(files: &[(&str, &str)]) -> UnitTrace {
        let dir = nigari_base::files::private_temp_dir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
        UnitTrace::of_written(dir.path(), "".as_ref()).unwrap()
    }

    #[test]
    fn a_read_files_mock_counts_by_its_own_unit_also_if_the_path_is_computed() {
        let real = json!({ "id": {}, "net": {} }).as_object().unwrap().clone();
        for path in ["\"deps.hcl\"", "format(\"%s.hcl\", \"deps\")"] {
            let unit = format!(
                "locals {{ d = read_terragrunt_config({path}) }}\ninputs = local.d.dependency.p.outputs"
            );
            let merge = |how| format!("mock_outputs_merge_strategy_with_state = {how:?}");
            for (setting, outputs, expected) in [
                (String::new(), Outputs::new(), "p.id p.net p.zone"),
                (String::new(), real.clone(), ""),
                ("skip_outputs = true".to_owned(), real.clone(), "p.id p.net p.zone"),
                ("enabled = true".to_owned(), real.clone(), ""),
                (merge("shallow"), real.clone(), "p.zone"),
                (merge("deep_map_only"), real.clone(), "p.net p.zone"),
            ] {
                let mocks = "mock_outputs = { id = 1, net = { a = 1 }, zone = 1 }";
                let read =
                    format!("dependency \"p\" {{\nconfig_path = \"p\"\n{mocks}\n{setting}\n}}");
                let used = traced(&[("terragrunt.hcl", &unit), ("deps.hcl", &read)]).outputs;
                assert_eq!(used.read_mocks[0].unit, Some("p".into()));
                assert_eq!(
                    mocked_by(&used.read_mocks[0], &[outputs], &used).join(" "),
                    expected,
                    "{path} {setting}"
                );
            }
        }
    }

    #[test]
    fn hooks_are_listed_as_written_and_also_if_they_depend_on_the_command() {
        let hook = "before_hook \"a\" {\nif = get_terraform_command() == \"apply\"\nexecute = [\"curl\", \"key ${local.key}\"]\n}\n";
        let written =
            |hooks: &str| traced(&[("terragrunt.hcl", &format!("terraform {{\n{hooks}}}"))]).hooks;
        let block =
            json!({ "if": false, "commands": ["apply"], "execute": ["curl", "key hunter2"] });
        let rendered = Rendered(json!({ "terraform": { "before_hook": { "a": block } } }));
        let expected = "a, before apply, if its condition holds: curl \"key ${local.key}\"";
        assert_eq!(rendered.hooks("apply", &written(hook)), [expected]);
        assert_eq!(written(&hook.repeat(2)).repeated.unwrap(), "before_hook \"a\"");
    }
}
