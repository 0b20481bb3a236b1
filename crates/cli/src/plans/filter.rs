//! Choosing among the changes in a plan's text.

use nigari_tofu::address::{name, split, split_at};

const OUTPUTS: &str = "Changes to Outputs:";

#[derive(Default, clap::Args)]
pub struct Filter {
    /// Only changes with one of these actions
    #[arg(long, value_delimiter = ',')]
    action: Vec<Action>,
    /// Only resources in this module or below it, such as db or module.db["a"]. `.` is the root alone
    #[arg(long)]
    module: Option<String>,
    /// Only changes whose address or attributes have this text, in any case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    Create,
    Update,
    Replace,
    #[value(alias = "destroy")]
    Delete,
    Forget,
    Import,
    Move,
    Read,
    Drift,
    Output,
}

/// A resource's heading with the lines below it, or all the outputs.
struct Block<'a> {
    lines: Vec<&'a str>,
}

impl Filter {
    pub fn is_set(&self) -> bool {
        !self.action.is_empty() || self.module.is_some() || self.search.is_some()
    }

    /// The chosen blocks of `text`, and how many those are of how many.
    pub fn apply(&self, text: &str) -> (String, usize, usize) {
        let all = blocks(text);
        let chosen = all.iter().filter(|it| self.admits(it));
        let chosen = Vec::from_iter(chosen.map(|it| it.lines.join("\n").trim_end().to_owned()));
        (chosen.join("\n\n"), chosen.len(), all.len())
    }

    fn admits(&self, block: &Block<'_>) -> bool {
        let has_text = |wanted: &String| {
            let wanted = wanted.to_lowercase();
            block.lines.iter().any(|line| line.to_lowercase().contains(&wanted))
        };
        (self.action.is_empty() || self.action.iter().any(|it| block.does(*it)))
            && self.module.as_ref().is_none_or(|module| block.is_in(module))
            && self.search.as_ref().is_none_or(has_text)
    }
}

/// What follows the `#` of a heading or of a remark below one. Values are indented further.
fn comment(line: &str) -> Option<&str> {
    line.strip_prefix("  # ").or(line.strip_prefix(" # "))
}

fn blocks(text: &str) -> Vec<Block<'_>> {
    let (mut all, mut is_open) = (Vec::new(), false);
    for line in text.lines() {
        if line == OUTPUTS
            || comment(line).is_some_and(|it| !it.starts_with(['(', ' ']))
                && !continues(&all, is_open)
        {
            all.push(Block { lines: Vec::new() });
            is_open = true;
        } else if line.starts_with(|it: char| it.is_alphabetic() || it == '─') {
            is_open = false;
        }
        if let Some(block) = all.last_mut().filter(|_| is_open) {
            block.lines.push(line);
        }
    }
    all
}

/// Whether the latest block has only had comments so far, as when a warning follows its heading.
fn continues(all: &[Block<'_>], is_open: bool) -> bool {
    is_open && all.last().and_then(|it| comment(it.lines.last()?)).is_some()
}

impl Block<'_> {
    /// The address, and what is said of it. `None` for the outputs.
    fn heading(&self) -> Option<(&str, &str)> {
        let heading = comment(self.lines.first()?)?;
        let address = *split_at(heading, ' ').first()?;
        Some((address, &heading[address.len()..]))
    }

    fn does(&self, action: Action) -> bool {
        let Some((_, fate)) = self.heading() else { return action == Action::Output };
        let says = |words: &[&str]| words.iter().any(|it| fate.contains(it));
        let remarks =
            |start| self.lines.iter().map_while(|it| comment(it)).any(|it| it.starts_with(start));
        match action {
            Action::Create => says(&["will be created"]),
            Action::Update => says(&["will be updated"]),
            Action::Replace => says(&["be replaced"]),
            Action::Delete => says(&["will be destroyed"]),
            Action::Forget => says(&["will be removed", "will no longer be managed"]),
            Action::Import => says(&["will be imported"]) || remarks("(imported from"),
            Action::Move => says(&["has moved to"]) || remarks("(moved from"),
            Action::Read => says(&["will be read"]),
            Action::Drift => says(&["has changed", "has been deleted"]),
            Action::Output => false,
        }
    }

    fn is_in(&self, module: &str) -> bool {
        // Only a pure move has its present address second.
        let address = self
            .heading()
            .map_or("", |(address, fate)| fate.strip_prefix(" has moved to ").unwrap_or(address));
        let own = modules(address);
        let wanted = match module.starts_with("module.") {
            true => modules(module),
            false => split(module),
        };
        // Without a key, a name stands for each of its instances.
        let fits = |(wanted, own): (&&str, &&str)| wanted == own || *wanted == name(own);
        match module {
            "." => own.is_empty(),
            _ => wanted.len() <= own.len() && wanted.iter().zip(&own).all(fits),
        }
    }
}

/// The name and key of each module that an address leads through.
fn modules(address: &str) -> Vec<&str> {
    let parts = split(address);
    parts.chunks(2).map_while(|it| it.get(1).copied().filter(|_| it[0] == "module")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str = r#"
OpenTofu will perform the following actions:

  # a.old has moved to module.net.a.new
    resource "a" "new" {
    }

  # a.root is tainted, so it must be replaced
  # (imported from "i-1")
  # Warning: this will destroy the imported resource
-/+ resource "a" "root" {
      ~ text = <<-EOT
            # a.fake will be created

            Port 443
        EOT
    }

  # module.db["x. will be destroyed"].module.disk.a.b will be created
  + resource "a" "b" {
    }

  # module.dbx.a.b will be destroyed
  # (because a.b is not in configuration)
  - resource "a" "b" {
    }

Plan: 2 to add, 0 to change, 2 to destroy.

Changes to Outputs:
  + port = 443
"#;

    /// The start of each block that is chosen.
    fn chosen(action: &[Action], module: Option<&str>, search: Option<&str>) -> Vec<String> {
        let filter = Filter {
            action: action.into(),
            module: module.map(Into::into),
            search: search.map(Into::into),
        };
        let (text, count, all) = filter.apply(PLAN);
        assert!(all == 5 && !text.contains("Plan:"), "{all}: {text}");
        let start = |it: &Block<'_>| it.lines[0].trim_start_matches([' ', '#'])[..10].to_owned();
        let starts = Vec::from_iter(blocks(&text).iter().map(start));
        assert_eq!(starts.len(), count);
        starts
    }

    #[test]
    fn changes_are_chosen_by_action_module_and_text() {
        assert_eq!(chosen(&[Action::Create], None, None), ["module.db["]);
        assert_eq!(
            chosen(&[Action::Delete, Action::Move], None, None),
            ["a.old has ", "module.dbx"]
        );
        assert_eq!(chosen(&[Action::Import], None, None), chosen(&[Action::Replace], None, None));
        for module in
            ["db", "db.disk", "module.db.module.disk", r#"module.db["x. will be destroyed"]"#]
        {
            assert_eq!(chosen(&[], Some(module), None), ["module.db["], "{module}");
        }
        assert_eq!(chosen(&[], Some("net"), None), ["a.old has "]);
        assert_eq!(chosen(&[], Some("disk"), None), [""; 0]);
        assert_eq!(chosen(&[], Some("."), Some("PORT")), ["a.root is ", "Changes to"]);
        assert_eq!(chosen(&[Action::Output], None, Some("443")), ["Changes to"]);
    }

    #[test]
    fn fuzzed_plans_are_only_ever_cut_by_a_filter() {
        let action = vec![Action::Create, Action::Move, Action::Import];
        let narrow = Filter { action, module: Some("db".into()), search: None };
        nigari_testing::text(&[PLAN], |plan| {
            let ((some, few, total), (_, all, _)) =
                (narrow.apply(plan), Filter::default().apply(plan));
            assert!(few <= all && all == total);
            let mut lines = plan.lines().map(str::trim_end);
            for shown in some.lines().map(str::trim_end).filter(|it| !it.is_empty()) {
                assert!(lines.any(|line| line == shown), "{shown}");
            }
        });
    }
}
