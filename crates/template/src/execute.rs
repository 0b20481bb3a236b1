//! Runs a parsed template.

use crate::{
    Environment, NO_VALUE, budget,
    functions::{self, Arguments, Dialect},
    syntax::{Branch, Node, Operand, Pipeline, Template, Term},
    value::{Outcome, Value, each},
};

const MAX_ROUNDS: usize = 1_000_000;
/// Counts blocks and included templates together.
const MAX_NESTING: usize = 1000;
/// The functions that a member's template may give a missing key.
const TAKE_MISSING: [&str; 7] = ["default", "coalesce", "empty", "not", "eq", "ne", "required"];

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Execution<'a> {
    template: &'a Template<'a>,
    environment: &'a Environment,
    output: String,
    variables: Vec<(&'a str, Value)>,
    /// The [`Pipeline::place`] that was reached last.
    place: usize,
    rounds: usize,
    nesting: usize,
    /// The key that was last looked up in vain, or found to be null.
    missing: &'a str,
}

/// An error comes with its [`Pipeline::place`].
pub(crate) fn execute<'a>(
    template: &'a Template<'a>,
    data: &Value,
    environment: &'a Environment,
) -> Result<String, (usize, String)> {
    let mut execution = Execution {
        template,
        environment,
        output: String::new(),
        variables: vec![("$", data.clone())],
        place: 0,
        rounds: 0,
        nesting: 0,
        missing: "",
    };
    execution.nodes(&template.body, data).map_err(|why| (execution.place, why))?;
    Ok(execution.output)
}

impl<'a> Execution<'a> {
    fn nodes(&mut self, nodes: &'a [Node<'a>], dot: &Value) -> Outcome<Flow> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(format!("its blocks and templates are nested over {MAX_NESTING} deep"));
        }
        let (outer, mut flow) = (self.variables.len(), Flow::Next);
        for node in nodes {
            flow = self.node(node, dot)?;
            if flow != Flow::Next {
                break;
            }
        }
        self.variables.truncate(outer);
        self.nesting -= 1;
        Ok(flow)
    }

    fn node(&mut self, node: &'a Node<'a>, dot: &Value) -> Outcome<Flow> {
        match node {
            Node::Text(text) => self.write(text)?,
            Node::Action(pipeline) => match self.pipeline(pipeline, dot)? {
                _ if !pipeline.variables.is_empty() => {}
                value if value.is_nil() => {
                    self.allow_missing().and_then(|()| self.write(NO_VALUE))?
                }
                value => self.write(&value.shown()?)?,
            },
            Node::Block(branches, otherwise) => {
                let outer = self.variables.len();
                let flow = self.block(branches, otherwise, dot);
                self.variables.truncate(outer);
                return flow;
            }
            Node::Include(name, data) => {
                let data = self.pipeline(data, dot)?;
                let body = self.template.definitions.get(name);
                let body = body.ok_or_else(|| format!("there is no template {name:?}"))?;
                let outer = std::mem::replace(&mut self.variables, vec![("$", data.clone())]);
                self.nodes(body, &data)?;
                self.variables = outer;
            }
            Node::Break => return Ok(Flow::Break),
            Node::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn allow_missing(&self) -> Outcome<()> {
        match (self.template.dialect, self.missing) {
            (Dialect::Member, "") => Err("a value is missing; add it, or a default".to_owned()),
            (Dialect::Member, key) => {
                Err(format!("the key {key} is missing; add it, or a default"))
            }
            _ => Ok(()),
        }
    }

    fn write(&mut self, text: &str) -> Outcome<()> {
        budget::check_length(self.output.len() + text.len())?;
        self.output.push_str(text);
        Ok(())
    }

    fn block(
        &mut self,
        branches: &'a [Branch<'a>],
        otherwise: &'a [Node<'a>],
        dot: &Value,
    ) -> Outcome<Flow> {
        for branch in branches {
            let subject = self.pipeline(&branch.subject, dot)?;
            match branch.keyword {
                "if" if subject.is_truthy() => return self.nodes(&branch.body, dot),
                "with" if subject.is_truthy() => return self.nodes(&branch.body, &subject),
                "range" if self.range(branch, &subject)? => return Ok(Flow::Next),
                _ => {}
            }
        }
        self.nodes(otherwise, dot)
    }

    /// Returns whether it made at least one iteration.
    fn range(&mut self, range: &'a Branch<'a>, subject: &Value) -> Outcome<bool> {
        let entries: Box<dyn Iterator<Item = (Value, Value)> + '_> = match subject {
            Value::Missing | Value::Nil => return Ok(false),
            Value::List(items, _) => {
                Box::new((0_i64..).map(Value::from).zip(items.iter().cloned()))
            }
            Value::Dict(dict) => {
                Box::new(dict.borrow().clone().into_iter().map(|(key, it)| (key.into(), it)))
            }
            Value::Int(count, _) if range.subject.variables.len() < 2 => {
                Box::new((0..*count).map(|index| (index.into(), index.into())))
            }
            other => return Err(other.is_not("a list or a dictionary")),
        };
        let before = self.rounds;
        for (key, item) in entries {
            self.rounds += 1;
            if self.rounds > MAX_ROUNDS {
                return Err(format!("its ranges make over {MAX_ROUNDS} rounds"));
            }
            budget::check()?;
            for (name, value) in range.subject.variables.iter().rev().zip([item.clone(), key]) {
                *self.variable(name)? = value;
            }
            if self.nodes(&range.body, &item)? == Flow::Break {
                break;
            }
        }
        Ok(self.rounds > before)
    }

    fn variable(&mut self, name: &str) -> Outcome<&mut Value> {
        let found = self.variables.iter_mut().rfind(|(known, _)| *known == name);
        found.map(|it| &mut it.1).ok_or_else(|| format!("the variable {name} is not declared"))
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline<'a>, dot: &Value) -> Outcome {
        self.place = pipeline.place;
        budget::check()?;
        let mut piped = None;
        for (first, rest) in pipeline.commands.iter().filter_map(|terms| terms.split_first()) {
            piped = Some(self.command(first, rest, piped, dot)?);
        }
        let value = piped.unwrap_or(Value::Missing);
        for name in &pipeline.variables {
            if pipeline.declares {
                self.variables.push((name, value.clone()));
            } else {
                *self.variable(name)? = value.clone();
            }
        }
        Ok(value)
    }

    fn command(
        &mut self,
        Term(operand, fields): &'a Term<'a>,
        terms: &'a [Term<'a>],
        piped: Option<Value>,
        dot: &Value,
    ) -> Outcome {
        // `and` and `or` short-circuit.
        if let (Operand::Function(name @ ("and" | "or"), _), []) = (operand, &fields[..]) {
            let mut last = None;
            for term in terms {
                let value = self.command(term, &[], None, dot)?;
                if value.is_truthy() == (*name == "or") {
                    return Ok(value);
                }
                last = Some(value);
            }
            return piped.or(last).ok_or_else(|| format!("{name} needs an argument"));
        }
        let mut arguments = each(terms, |term| self.command(term, &[], None, dot))?;
        arguments.extend(piped);
        let mut value = match operand {
            Operand::Dot => dot.clone(),
            Operand::Variable(name) => self.variable(name)?.clone(),
            Operand::Literal(value) => value.clone(),
            Operand::Parenthesised(inner) => self.pipeline(inner, dot)?,
            Operand::Function(name, function) => {
                let values =
                    if fields.is_empty() { std::mem::take(&mut arguments) } else { vec![] };
                if values.iter().any(Value::is_nil) && !TAKE_MISSING.contains(name) {
                    self.allow_missing()?;
                }
                let called = function.call(&Arguments { values, environment: self.environment });
                called.map_err(|why| format!("{name}: {why}"))?
            }
        };
        for (index, name) in fields.iter().enumerate() {
            value = match &value {
                Value::Dict(dict) => dict.borrow().get(*name).cloned().unwrap_or(Value::Missing),
                Value::Missing | Value::Nil => Value::Missing,
                receiver => {
                    let is_last = index + 1 == fields.len();
                    let values = if is_last { std::mem::take(&mut arguments) } else { vec![] };
                    let given = Arguments { values, environment: self.environment };
                    functions::method(receiver, name, &given)
                        .map_err(|why| format!(".{name}: {why}"))?
                }
            };
            if value.is_nil() {
                self.missing = name;
            }
        }
        if !arguments.is_empty() {
            return Err("only a function takes arguments".to_owned());
        }
        Ok(value)
    }
}
