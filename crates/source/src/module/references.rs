//! What each of a module's expressions refers to, and the constant texts in them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use hcl::edit::{
    expr::{Expression, FuncCall, TraversalOperator},
    template::Element,
    visit::{self, Visit},
};

use super::config;

/// What a reference may start with, other than a resource's type or an iterator.
const NOT_RESOURCES: [&str; 7] = ["data", "each", "ephemeral", "local", "module", "self", "var"];

/// The configuration in one module's directory.
#[derive(Default)]
pub struct References {
    /// Keyed by each expression's path, such as `["resource", "local_file", "a", "filename"]`. A
    /// `dynamic` block counts as the block that it generates, and its `for_each` as that whole
    /// block.
    pub expressions: BTreeMap<Vec<String>, Uses>,
    /// The first two keys of every block, such as `["output", "url"]`.
    pub blocks: BTreeSet<[String; 2]>,
    /// The constant strings and numbers, the constant parts of templates, and all keys. Defaults of
    /// variables and the arguments of `sensitive` are left out.
    pub literals: BTreeSet<String>,
    /// Whether a file could not be read.
    pub is_partial: bool,
}

/// What the expressions at one place use.
#[derive(Default)]
pub struct Uses {
    /// Each as its names, up to the first index but that of a resource's instance:
    /// `["var", "settings", "port"]`.
    pub references: BTreeSet<Vec<String>>,
    /// Whether they read a file, or handle a sensitive value.
    pub is_opaque: bool,
}

impl References {
    /// Blocks.
    pub fn in_module(directory: &Path) -> Self {
        let read = || {
            let mut found = Self::default();
            for name in config::names(directory)?.iter().filter(|it| config::stem(it).is_some()) {
                let visited = config::read(&directory.join(name)).and_then(|text| {
                    config::visit(name, &text, &mut |keys, value| found.note(keys, value))
                });
                found.is_partial |= visited.is_err();
            }
            Ok(found)
        };
        config::with_parser_stack(directory, read)
            .unwrap_or(Self { is_partial: true, ..Self::default() })
    }

    fn note(&mut self, keys: &[String], value: Option<&Expression>) {
        let [block, label, ..] = keys else { return };
        self.blocks.insert([block.clone(), label.clone()]);
        if block == "variable" {
            return;
        }
        self.literals.extend(keys.iter().cloned());
        if let Some(value) = value {
            let uses = self.expressions.entry(expanded(keys)).or_default();
            Collector { uses, literals: &mut self.literals }.visit_expr(value);
        }
    }
}

fn expanded(mut keys: &[String]) -> Vec<String> {
    let mut path = Vec::new();
    while let Some((first, rest)) = keys.split_first() {
        keys = match rest {
            [label, inner, rest @ ..] if first == "dynamic" && path.len() >= 3 => {
                path.push(label.clone());
                if inner == "content" { rest } else { &[] }
            }
            _ => {
                path.push(first.clone());
                rest
            }
        };
    }
    path
}

struct Collector<'a> {
    uses: &'a mut Uses,
    literals: &'a mut BTreeSet<String>,
}

impl Visit for Collector<'_> {
    fn visit_expr(&mut self, expression: &Expression) {
        match expression {
            Expression::String(text) => self.literals.extend([text.as_str().to_owned()]),
            Expression::Number(number) => self.literals.extend([number.value().to_string()]),
            Expression::Variable(name) => {
                self.uses.references.insert(vec![name.as_str().to_owned()]);
            }
            Expression::Traversal(traversal)
                if let Expression::Variable(root) = &traversal.expr =>
            {
                let is_resource = !NOT_RESOURCES.contains(&root.as_str());
                let operators = traversal.operators.iter().enumerate().filter(|(at, operator)| {
                    let is_name = matches!(operator.value(), TraversalOperator::GetAttr(_));
                    is_name || !is_resource || *at != 1
                });
                let names = operators.map_while(|(_, operator)| match operator.value() {
                    TraversalOperator::GetAttr(name) => Some(name.as_str().to_owned()),
                    _ => None,
                });
                self.uses
                    .references
                    .insert([root.as_str().to_owned()].into_iter().chain(names).collect());
                traversal.operators.iter().for_each(|it| self.visit_traversal_operator(it));
            }
            _ => visit::visit_expr(self, expression),
        }
    }

    fn visit_element(&mut self, element: &Element) {
        if let Element::Literal(text) = element {
            self.literals.insert(text.as_str().to_owned());
        }
        visit::visit_element(self, element);
    }

    fn visit_func_call(&mut self, call: &FuncCall) {
        let name = call.name.name.as_str();
        self.uses.is_opaque |= name.contains("file") || name.ends_with("sensitive");
        match name {
            "sensitive" => visit::visit_func_call(
                &mut Collector { uses: self.uses, literals: &mut BTreeSet::new() },
                call,
            ),
            _ => visit::visit_func_call(self, call),
        }
    }
}
