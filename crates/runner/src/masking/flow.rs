//! Where in a configuration the variables from Secrets go.
//!
//! The engine follows only what a module marks as sensitive, and marking more would change what the
//! module may do with it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs,
    path::Path,
};

use nigari_source::{References, TEMPLATE};
use nigari_tofu::address;
use serde::Deserialize;

/// After this many steps the origin is `Unknown`, and the value is searched for secrets' texts.
const MAX_STEPS: usize = 10_000;

/// What a value is made from. A value with several origins has the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// Only constants and plain variables.
    Plain,
    /// Something that only a provider or a file knows.
    Unknown,
    Secret,
}

/// A module's call path, and keys within its configuration.
type Place = (Vec<String>, Vec<String>);

#[derive(Default)]
pub(crate) struct Flow {
    /// Maps each module's call path to an index into `configurations`.
    modules: HashMap<Vec<String>, usize>,
    configurations: Vec<References>,
    /// The root variables that are not plain, and such parts of them as `values.db.password`.
    variables: HashMap<String, Origin>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Installed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Installed {
    key: String,
    dir: String,
}

impl Flow {
    /// Reads the root module in `module`, and those that `init` has listed in `data_dir`. Blocks.
    pub fn of(module: &Path, data_dir: &Path, variables: HashMap<String, Origin>) -> Self {
        let manifest = fs::read(data_dir.join("modules/modules.json")).unwrap_or_default();
        let installed = serde_json::from_slice::<Manifest>(&manifest).unwrap_or_default().modules;
        let (mut flow, mut read) = (Self { variables, ..Self::default() }, HashMap::new());
        for Installed { key, dir } in
            installed.into_iter().chain([Installed { key: String::new(), dir: ".".to_owned() }])
        {
            let index = *read.entry(module.join(dir)).or_insert_with_key(|dir| {
                let mut found = References::in_module(dir);
                // What looks like a constant may be a secret that the template has put there.
                if dir.join(TEMPLATE).exists() {
                    (found.is_partial, found.literals) = (true, BTreeSet::new());
                }
                flow.configurations.push(found);
                flow.configurations.len() - 1
            });
            flow.modules.insert(key.split_terminator('.').map(str::to_owned).collect(), index);
        }
        flow
    }

    pub fn literals(&self) -> BTreeSet<String> {
        self.configurations.iter().flat_map(|it| &it.literals).cloned().collect()
    }

    /// The names of the root module's outputs.
    pub fn outputs(&self) -> impl Iterator<Item = &String> {
        let blocks = self.configuration(&[]).into_iter().flat_map(|it| &it.blocks);
        blocks.filter(|[block, _]| block == "output").map(|[_, name]| name)
    }

    /// The place in the configuration of the value under the keys `path` of a resource, or of
    /// `output.NAME`.
    pub fn place(address: &str, path: &[&str]) -> Place {
        let names = Vec::from_iter(address::split(address).into_iter().map(address::name));
        let (mut module, mut rest) = (Vec::new(), &names[..]);
        while let ["module", call, inner @ ..] = rest
            && !inner.is_empty()
        {
            module.push((*call).to_owned());
            rest = inner;
        }
        let keys = match rest {
            ["output", name] => vec!["output", name, "value"],
            ["data", _, _] => rest.to_vec(),
            ["action", _, _] => [rest, &["config"]].concat(),
            _ => [&["resource"], rest].concat(),
        };
        (module, keys.iter().chain(path).map(|key| (*key).to_owned()).collect())
    }

    /// Follows references from `start`, and returns the greatest origin that it reaches.
    pub fn origin(&self, start: Place) -> Origin {
        let (mut worst, mut seen, mut pending) = (Origin::Plain, HashSet::new(), vec![start]);
        while let Some(place) = pending.pop().filter(|_| worst != Origin::Secret) {
            if seen.len() >= MAX_STEPS {
                return Origin::Unknown;
            }
            if seen.insert(place.clone()) {
                worst = worst.max(self.step(&place, &mut pending));
            }
        }
        worst
    }

    fn configuration(&self, module: &[String]) -> Option<&References> {
        self.configurations.get(*self.modules.get(module)?)
    }

    /// The origin of the expressions at one place. Adds the places that they refer to to `pending`.
    fn step(&self, (module, keys): &Place, pending: &mut Vec<Place>) -> Origin {
        let Some(configuration) = self.configuration(module) else { return Origin::Unknown };
        let above = (1..keys.len())
            .filter_map(|count| configuration.expressions.get_key_value(&keys[..count]));
        let below = configuration
            .expressions
            .range(keys.clone()..)
            .take_while(|(at, _)| at.starts_with(keys));
        // A computed key can match any key.
        let computed = (1..keys.len()).filter_map(|count| {
            configuration.expressions.get_key_value(&[&keys[..count], &[String::new()]].concat())
        });
        let found = Vec::from_iter(above.chain(below).chain(computed));

        let is_computed = found.is_empty() && matches!(keys[0].as_str(), "resource" | "data");
        if is_computed && keys[0] == "data" {
            // Many data sources only put their arguments into another form.
            pending.push((module.clone(), keys[..keys.len().min(3)].to_vec()));
        }
        let mut worst =
            if is_computed || configuration.is_partial { Origin::Unknown } else { Origin::Plain };
        for (at, uses) in found {
            worst = worst.max(if uses.is_opaque { Origin::Unknown } else { Origin::Plain });
            for reference in &uses.references {
                worst = worst.max(self.follow(module, at, reference, configuration, pending));
            }
        }
        worst
    }

    fn follow(
        &self,
        module: &[String],
        at: &[String],
        reference: &[String],
        configuration: &References,
        pending: &mut Vec<Place>,
    ) -> Origin {
        let mut look = |module: &[String], start: &[&str], rest: &[String]| {
            let start = start.iter().map(|key| (*key).to_owned());
            pending.push((module.to_vec(), start.chain(rest.iter().cloned()).collect()));
        };
        let Some((root, rest)) = reference.split_first() else { return Origin::Plain };
        match (root.as_str(), rest, module.split_last()) {
            ("var", [_, ..], None) => {
                let used = rest.join(".") + ".";
                let overlaps = |name: &str| used.starts_with(name) || name.starts_with(&used);
                let met = self.variables.iter().filter(|(name, _)| overlaps(&format!("{name}.")));
                return met.map(|(_, origin)| *origin).max().unwrap_or(Origin::Plain);
            }
            ("var", _, Some((call, parent))) => look(parent, &["module", call], rest),
            ("local", ..) => look(module, &["locals"], rest),
            ("each", ..) => {
                let block = &at[..at.len().min(if at[0] == "module" { 2 } else { 3 })];
                look(module, &[], &[block, &["for_each".to_owned()]].concat());
            }
            ("module", [call, output @ ..], _) => {
                let child = [module, std::slice::from_ref(call)].concat();
                look(&child, &["output"], &output[..output.len().min(1)]);
            }
            ("data" | "ephemeral", ..) => {
                look(module, &[root], rest);
                return Origin::Unknown;
            }
            _ if configuration.blocks.contains(&["resource".to_owned(), root.clone()]) => {
                // Without an attribute, all of the resource would count.
                if rest.len() > 1 {
                    look(module, &["resource"], reference);
                }
                return Origin::Unknown;
            }
            // `path`, `count`, and iterators of `for` and `dynamic`, whose collections are followed
            // separately.
            _ => {}
        }
        Origin::Plain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOT: &str = r#"
        locals { settings = { pin = upper(var.pin), size = "${var.size}-x" } }
        module "m" {
          source = "./m"
          given  = local.settings
        }
        resource "a" "b" {
          for_each = toset([var.size])
          name     = each.key
          size     = local.settings.size
          nested { pin = module.m.back }
          dynamic "rule" {
            for_each = [var.pin]
            content { port = rule.value }
          }
          copy = a.c.name
          body = file("x")
          first = upper(a.counted[0].key)
          every = a.counted[*].key
          other = a.counted[0].id
        }
        resource "a" "counted" {
          count = 1
          key   = var.pin
        }
        data "d" "e" { input = var.pin }
        output "o" { value = { open = 1, shut = data.d.e.rendered } }
    "#;
    const CHILD: &str = r#"
        resource "a" "inner" { pin = var.given.pin }
        output "back" { value = var.given.pin }
    "#;

    #[test]
    fn a_secret_is_followed_through_locals_modules_and_blocks_and_no_further() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("main.tf", ROOT),
            ("m/main.tf", CHILD),
            ("modules/modules.json", r#"{"Modules":[{"Key":"m","Dir":"m"}]}"#),
        ] {
            fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
            fs::write(dir.path().join(name), text).unwrap();
        }
        let flow = Flow::of(dir.path(), dir.path(), [("pin".to_owned(), Origin::Secret)].into());
        for (address, path, expected) in [
            ("a.b[\"k\"]", &["name"][..], Origin::Plain),
            ("a.b", &["size"], Origin::Plain),
            ("a.b", &["nested", "pin"], Origin::Secret),
            ("a.b", &["rule", "port"], Origin::Secret),
            ("a.b", &["copy"], Origin::Unknown),
            ("a.b", &["body"], Origin::Unknown),
            ("a.b", &["first"], Origin::Secret),
            ("a.b", &["every"], Origin::Secret),
            ("a.b", &["other"], Origin::Unknown),
            ("a.b", &["id"], Origin::Unknown),
            ("module.m[0].a.inner", &["pin"], Origin::Secret),
            ("module.gone.a.inner", &["pin"], Origin::Unknown),
            ("output.o", &["open"], Origin::Plain),
            ("output.o", &["shut"], Origin::Secret),
        ] {
            assert_eq!(flow.origin(Flow::place(address, path)), expected, "{address} {path:?}");
        }
    }
}
