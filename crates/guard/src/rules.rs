//! Evaluating CEL rules. No message quotes a value: a plan holds every secret in the clear.

use std::{collections::HashSet, sync::Arc};

use cel::{Context, Env, ExecutionError, Program, Value as Cel, extensions};
use nigari_api::guard::{Finding, Rule};
use serde_json::Value;

use crate::{
    Layer,
    plan::{Plan, convert},
};

const MAX_COMPLAINT_BYTES: usize = 300;
/// In place of the parser's own message, which could quote a value.
const UNREADABLE: &str = "it is not a plan, or is nested too deeply";

/// A rule's finding, if any, or why it could not be evaluated.
pub(crate) type Outcome = Result<Option<Finding>, String>;

/// A plan, prepared for evaluating rules.
pub(crate) struct Subject<'v> {
    env: Arc<Env>,
    scope: Context<'v, 'v>,
    addresses: HashSet<String>,
    /// Without a plan, rules are only compiled.
    plan: Option<Plan<'v>>,
}

impl<'v> Subject<'v> {
    /// Only `rules` may be asked. `json` is empty if there is no plan.
    pub fn new(json: &'v [u8], rules: &[&Rule]) -> Result<Self, String> {
        let mut env = Env::stdlib();
        let extended = env.add_extension(extensions::strings);
        extended.and(env.add_extension(extensions::lists)).map_err(|error| error.to_string())?;
        let env = Arc::new(env);
        let (mut scope, mut addresses) = (Context::with_env(env.clone()), HashSet::new());
        let plan = (!json.is_empty()).then(|| Plan::read(json));
        let plan = plan.transpose().map_err(|_| UNREADABLE)?;
        if let Some(plan) = &plan {
            let sources = rules.iter().flat_map(|it| it.resource.iter().chain(&it.plan));
            let reached = plan.for_expressions(&Vec::from_iter(sources.map(String::as_str)));
            scope.add_variable_as_val("plan", reached.map_err(|_| UNREADABLE)?);
            addresses = plan.addresses();
        }
        Ok(Self { env, scope, addresses, plan })
    }

    pub fn ask(&self, layer: &Layer, rule: &Rule) -> Outcome {
        let ((Some(source), None) | (None, Some(source))) = (&rule.resource, &rule.plan) else {
            return Err("set exactly one of resource and plan".to_owned());
        };
        let program = self.env.compile(source).map_err(|errors| {
            let text = errors.to_string();
            let first =
                text.lines().next().unwrap_or_default().trim_start_matches("ERROR: <input>:");
            format!(
                "its CEL is not valid, at {}",
                &first[..first.floor_char_boundary(MAX_COMPLAINT_BYTES)]
            )
        })?;
        if self.plan.is_none() {
            return Ok(None);
        }
        // A layer sees only its own steps, so that no tenant's can stand in for a policy's.
        let mut scope = self.scope.new_inner_scope();
        let steps = convert(Value::Object(layer.results.clone()));
        scope.add_variable_as_val("steps", steps.map_err(|_| "a step's result is not JSON")?);
        let named = match rule.resource {
            Some(_) => self.matching(&program, &scope, source)?,
            None => self.listed(&program, &scope, source)?,
        };
        let message = rule.message.as_deref().unwrap_or_default();
        Ok(named.map(|named| layer.finding(&rule.name, rule.effect, message, &named)))
    }

    fn matching(
        &self,
        program: &Program,
        scope: &Context<'_, 'v>,
        source: &str,
    ) -> Result<Option<Vec<&str>>, String> {
        let mut named = Vec::new();
        for (address, resource) in self.plan.iter().flat_map(Plan::changed) {
            let mut scope = scope.new_inner_scope();
            scope.add_variable_as_val("resource", resource.map_err(|_| UNREADABLE)?);
            match program.execute(&scope) {
                Ok(Cel::Bool(is_met)) => named.extend(is_met.then_some(address)),
                Ok(_) => return Err("it must give true or false".to_owned()),
                Err(error) => return Err(format!("for {address}, {}", explain(&error, source))),
            }
        }
        Ok(Some(named).filter(|named| !named.is_empty()))
    }

    fn listed(
        &self,
        program: &Program,
        scope: &Context<'_, '_>,
        source: &str,
    ) -> Result<Option<Vec<&str>>, String> {
        let address = |item: &Cel| match item {
            Cel::String(text) => self.addresses.get(text.as_str()).map(String::as_str),
            _ => None,
        };
        let wrong = "it must give true, false, or a list of the plan's addresses";
        match program.execute(scope).map_err(|error| explain(&error, source))? {
            Cel::Bool(is_met) => Ok(is_met.then(Vec::new)),
            Cel::List(items) if items.is_empty() => Ok(None),
            Cel::List(items) => {
                Ok(Some(Option::from_iter(items.iter().map(address)).ok_or(wrong)?))
            }
            _ => Err(wrong.to_owned()),
        }
    }
}

fn explain(error: &ExecutionError, source: &str) -> String {
    match error {
        // A key that was computed may be a secret.
        ExecutionError::NoSuchKey(key) if source.contains(key.as_str()) => {
            format!(
                "there is no key {key:?}. Test for it with has(); a value that is known only after the apply is absent"
            )
        }
        ExecutionError::NoSuchKey(_) => "a key is missing".to_owned(),
        ExecutionError::NoSuchOverload(_) | ExecutionError::UndeclaredReference(_) => {
            error.to_string()
        }
        ExecutionError::IndexOutOfBounds(_) => "an index is out of bounds".to_owned(),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            "it divides by zero".to_owned()
        }
        ExecutionError::FunctionError { function, .. } => format!("{function}() has failed"),
        _ => "a value has another type than it expects, such as null".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ask(field: &str, source: &str) -> Result<Option<Vec<String>>, String> {
        let change = |address, actions, after| json!({ "address": address, "type": "db", "change": { "actions": actions, "after": after } });
        let plan = json!({ "resource_changes": [
            change("db.small", json!(["update"]), json!({ "size": 1, "password": "hunter2" })),
            change("db.large", json!(["delete", "create"]), json!({ "size": 9, "password": "x" })),
            change("db.same", json!(["no-op"]), json!({ "size": 9, "password": "x" })),
        ] });
        ask_about(plan, field, source)
    }

    fn ask_about(plan: Value, field: &str, source: &str) -> Result<Option<Vec<String>>, String> {
        let rule = serde_json::from_value(json!({ "name": "r", "effect": "warn", field: source }))
            .unwrap();
        let (layer, plan) = (Layer::default(), plan.to_string());
        let subject = Subject::new(plan.as_bytes(), &[&rule]).unwrap();
        Ok(subject.ask(&layer, &rule)?.map(|it| it.resources))
    }

    #[test]
    fn a_rule_names_the_changed_resources_that_meet_it() {
        let large = Ok(Some(vec!["db.large".to_owned()]));
        assert_eq!(ask("resource", "resource.change.after.size - 1 > 4"), large);
        assert_eq!(ask("resource", "resource.action == 'replace'"), large);
        assert_eq!(
            ask("plan", "plan.resource_changes.filter(r, r.action == 'replace').map(r, r.address)"),
            large
        );
        assert_eq!(ask("plan", "size(plan.resource_changes) > 2"), Ok(Some(Vec::new())));
        assert_eq!(ask("resource", "resource.type.upperAscii() == 'VM'"), Ok(None));
        assert_eq!(ask("plan", "[]"), Ok(None));
    }

    #[test]
    fn a_rule_sees_what_is_forgotten_imported_or_moved_and_outputs() {
        let plan = json!({ "resource_changes": [
            { "address": "a.twin", "change": { "actions": ["forget", "create"] } },
            { "address": "a.found", "change": { "actions": ["no-op"], "importing": { "id": "1" } } },
            { "address": "a.here", "previous_address": "a.there", "change": { "actions": ["no-op"] } },
            { "address": "a.both", "previous_address": "a.was", "change": { "actions": ["update"] } },
        ], "output_changes": { "same": { "actions": ["no-op"] }, "url": { "actions": ["delete"] } } });
        let outputs = "plan.output_changes.filter(n, plan.output_changes[n].action != 'no-op').map(n, 'output.' + n)";
        for (field, source, expected) in [
            ("resource", "resource.action in ['delete', 'replace']", "a.twin"),
            ("resource", "'forget' in resource.actions", "a.twin"),
            ("resource", "resource.action in ['import', 'move']", "a.found a.here"),
            ("resource", "'move' in resource.actions", "a.here a.both"),
            ("plan", outputs, "output.url"),
        ] {
            assert_eq!(
                ask_about(plan.clone(), field, source).unwrap().unwrap().join(" "),
                expected
            );
        }
        assert_eq!(ask("plan", outputs), Ok(None));
    }

    #[test]
    fn a_failing_rule_says_why_and_quotes_no_value() {
        let secret = "plan.resource_changes[0].change.after.password";
        for (field, source, complaint) in [
            (
                "resource",
                "resource.change.after.tier == 'a'".to_owned(),
                "for db.small, there is no key \"tier\"",
            ),
            ("resource", "resource.address".to_owned(), "true or false"),
            ("resource", "resource.type ==".to_owned(), "not valid, at 1:"),
            ("plan", "resource.type == 'db'".to_owned(), "'resource'"),
            ("plan", format!("[{secret}]"), "list of the plan's addresses"),
            ("plan", format!("plan[{secret}]"), "a key is missing"),
            ("plan", format!("int({secret}) > 1"), ""),
            ("plan", format!("{secret} - 1 > 1"), ""),
            ("plan", format!("'a'.matches({secret} + '(')"), "matches()"),
            ("message", String::new(), "exactly one of"),
        ] {
            let said = ask(field, &source).unwrap_err();
            assert!(said.contains(complaint) && !said.contains("hunter2"), "{source}: {said}");
        }
    }

    #[test]
    fn every_way_to_reach_a_field_of_the_plan_finds_it() {
        let values =
            json!({ "a\"b": "c\nd", "large": u64::MAX, "part": 0.5, "less": -1, "none": null });
        let plan = json!({ "variables": values, "errored": false });
        for source in [
            r#"plan.variables['a"b'] == 'c\nd' && plan.variables.none == null"#,
            "plan.variables.large > 1e19 && plan.variables.part == 0.5 && plan.variables.less + 1 == 0",
            "!plan['erro' + 'red']",
            "!plan\n  .errored",
            "has(plan.errored) && !has(plan.checks)",
            "plan.exists(name, name.startsWith('var'))",
            "plan.exists // any\n (name, name.startsWith('var'))",
            "[plan].all(it, !it.errored)",
            "plan.resource_changes == [] && size(plan) == 4",
        ] {
            assert_eq!(ask_about(plan.clone(), "plan", source), Ok(Some(Vec::new())), "{source}");
        }
    }

    #[test]
    fn a_field_that_no_rule_reaches_is_not_converted() {
        let too_deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        let plan = json!({ "prior_state": too_deep, "planned_values": {} }).to_string();
        let is_read = |source: &str| {
            let rule = json!({ "name": "r", "effect": "warn", "plan": source });
            Subject::new(plan.as_bytes(), &[&serde_json::from_value(rule).unwrap()]).is_ok()
        };
        assert!(is_read("size(plan.planned_values) > size(plan.resource_changes)"));
        assert!(is_read("has(plan.resource_drift) && size(plan.resource_drift) > 0"));
        assert!(!is_read("size(plan.prior_state) > 0"));
    }
}
