//! The members that a set gives for one revision of its source. It needs no cluster, and blocks.
//!
//! ```text
//! generators --(`rows`, with `data` for files)--> rows --(`template`)--> members --(`order`)-->
//! ```

mod data;
mod manifest;
mod order;
mod rows;
mod template;
#[cfg(test)]
mod tests;
mod units;

use std::collections::HashMap;

pub use data::yaml_budget;
pub use manifest::parse_set;
use nigari_api::{TerraformSet, set::Stage, terraform::spec_duration};
use nigari_kube_ext::key::Key;
use nigari_source::{Files, unit::Unit};
pub use rows::may_read;
pub use template::templated_state_fields;
pub use units::{Discovered, Discovery, slug};

/// How many members a set may have.
pub const MAX_MEMBERS: usize = 5000;

/// What a set gives for one revision.
#[derive(Debug, Default)]
pub struct Generated {
    /// Each comes after those that it depends on.
    pub members: Vec<Member>,
    /// The rows that give no member.
    pub faults: Vec<Fault>,
}

/// Where in the source a member, or a fault, comes from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// The directories and files of its row.
    pub paths: Vec<String>,
    /// A hash of its values from `list` generators.
    pub variant: String,
    /// Its row in the grid, which is its directory's name where it has one.
    pub stack: String,
}

/// One `Terraform` object.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Its namespace and name.
    pub key: Key,
    /// The index of its stage.
    pub stage: usize,
    /// Where it comes from.
    pub origin: Origin,
    /// The whole object, as JSON.
    pub manifest: String,
    /// What it depends on, apart from the members of earlier stages.
    pub after: Vec<Key>,
    /// The Terragrunt unit that it runs.
    pub unit: Option<Unit>,
}

/// Why a row gives no member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fault {
    /// Where it comes from.
    pub origin: Origin,
    /// The member's namespace and name, if those are known.
    pub key: Option<Key>,
    /// The index of its stage, if that is known.
    pub stage: Option<usize>,
    /// Whether its `path` holds no module, as after a directory is moved.
    pub lacks_module: bool,
    /// What is wrong.
    pub why: String,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.origin.paths.join(", "), &self.key) {
            (paths, None) if paths.is_empty() => write!(f, "A list's row: {}", self.why),
            (paths, Some(key)) if paths.is_empty() => write!(f, "{}: {}", key.name, self.why),
            (paths, None) => write!(f, "{paths}: {}", self.why),
            (paths, Some(key)) => write!(f, "{paths} ({}): {}", key.name, self.why),
        }
    }
}

impl Member {
    fn into_fault(self, why: String) -> Fault {
        Fault {
            origin: self.origin,
            key: Some(self.key),
            stage: Some(self.stage),
            lacks_module: false,
            why,
        }
    }

    fn place(&self) -> String {
        Some(self.origin.paths.join(", ")).filter(|it| !it.is_empty()).unwrap_or("a list".into())
    }
}

/// What [`generate`] needs to have been discovered in `files`.
pub fn discoveries(set: &TerraformSet, files: &Files) -> Result<Vec<Discovery>, String> {
    if !rows::has_units(&set.spec.generators) {
        return Ok(Vec::new());
    }
    template::Template::of(set)?;
    Ok(rows::of_all(set, files, &Discovered::new())?.undiscovered.into_iter().collect())
}

/// The set's members in `files`. An error is of the set as a whole, and says nothing of any member.
pub fn generate(
    set: &TerraformSet,
    files: &Files,
    discovered: &Discovered,
) -> Result<Generated, String> {
    let stages = set.spec.stages();
    check_stages(&stages)?;
    let template = template::Template::of(set)?;
    let rows::Rows { rows, mut faults, undiscovered } = rows::of_all(set, files, discovered)?;
    if !undiscovered.is_empty() {
        return Err("the Terragrunt units have not been discovered".to_owned());
    }
    let mut members = Vec::new();
    for filled in template.fill(&rows, &stages, files)? {
        match filled {
            Ok(member) => members.push(member),
            Err(fault) => faults.push(*fault),
        }
    }
    units::link(&mut members);
    let members = order::by_dependency(without_twins(members, &mut faults), &mut faults);
    Ok(Generated { members, faults })
}

/// Checks what the schema cannot.
pub fn check_stages(stages: &[Stage]) -> Result<(), String> {
    for (index, Stage { name, soak, .. }) in stages.iter().enumerate() {
        if stages[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(format!("two stages are named {name}; rename one"));
        }
        let Some(soak) = soak else { continue };
        spec_duration(&format!("stages[{index}].soak"), soak).map_err(|invalid| invalid.0)?;
        if index == 0 {
            return Err(format!(
                "stage {name} is the first, so nothing soaks before it; put soak on the next"
            ));
        }
    }
    Ok(())
}

/// Neither of two members with one name is kept: either could be the one that has the state.
fn without_twins(members: Vec<Member>, faults: &mut Vec<Fault>) -> Vec<Member> {
    let mut places = HashMap::<Key, Vec<String>>::new();
    for member in &members {
        places.entry(member.key.clone()).or_default().push(member.place());
    }
    let (single, twins): (Vec<_>, Vec<_>) =
        members.into_iter().partition(|member| places[&member.key].len() == 1);
    faults.extend(twins.into_iter().map(|twin| {
        let (all, count) = (&places[&twin.key], places[&twin.key].len());
        let why = format!(
            "{count} rows give this name, from {} and from {}; make the template's name differ",
            all[0], all[1]
        );
        twin.into_fault(why)
    }));
    single
}
