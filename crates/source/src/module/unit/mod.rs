//! What a Terragrunt unit may read. When unsure, it is the whole source.
//!
//! Terragrunt's own list of the files that a unit reads lacks those of `file` and `templatefile`,
//! and getting it runs the repository's programs.

mod calls;
mod hooks;
mod outputs;
#[cfg(test)]
mod tests;
mod values;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    rc::Rc,
};

use hcl::edit::{expr::Expression, structure::Block, visit::Visit};
pub use hooks::WrittenHooks;
pub use outputs::{MockUse, OutputUse, ReadMock};
use serde::{Deserialize, Serialize};

use self::{
    calls::{Calls, Paths},
    values::{Evaluator, Frame, Given, ROOT, UNKNOWN, place},
};
use super::{LOCK_FILE, Trace, config, pins::is_one_release};
use crate::Error;

/// The file that makes a directory a unit.
pub const UNIT_FILE: &str = "terragrunt.hcl";
/// The file that generates units.
pub const STACK_FILE: &str = "terragrunt.stack.hcl";
/// Where a stack generates them, unless it says otherwise.
pub const STACK_DIR: &str = ".terragrunt-stack";
const MAX_NESTED_STACKS: usize = 16;
const AUTOINCLUDE_FILE: &str = "terragrunt.autoinclude.hcl";

const REMOTE_HOSTS: [&str; 4] = ["git@", "github.com/", "gitlab.com/", "bitbucket.org/"];

/// A unit as Terragrunt finds it. Paths are relative to the source's root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    /// Its directory.
    pub path: String,
    /// The directories that its `dependency` and `dependencies` blocks name.
    pub dependencies: Vec<String>,
    /// Whether an `exclude` block keeps it from being applied.
    pub is_excluded: bool,
}

/// What a unit's files refer to.
#[derive(Default)]
pub struct UnitTrace {
    pub(crate) trace: Trace,
    /// Which outputs of its dependencies it uses.
    pub outputs: OutputUse,
    /// Its hooks.
    pub hooks: WrittenHooks,

    /// The files that it includes.
    pub(crate) includes: BTreeSet<PathBuf>,
}

/// Whether `dir` has a unit's file.
pub fn is_unit(dir: &Path) -> bool {
    dir.join(UNIT_FILE).is_file() || dir.join("terragrunt.hcl.json").is_file()
}

/// Whether `dir`, on a user's machine, has a state of the local backend, also in Terragrunt's cache.
pub fn has_local_state(dir: &Path) -> bool {
    let is_state = |path: &Path| {
        ["terraform.tfstate", "terraform.tfstate.d"].iter().any(|it| path.ends_with(it))
    };
    let (mut listing, keep) =
        (crate::tree::Listing::new(), |path: &Path| !path.ends_with(".terraform"));
    for start in ["terraform.tfstate", "terraform.tfstate.d", ".terragrunt-cache", STACK_DIR] {
        // What cannot be listed is not known to be a state.
        let _ = crate::tree::walk(dir, start.as_ref(), &keep, &mut listing);
    }
    listing.keys().any(|path| is_state(path))
}

/// The directory of the stack that generates the unit at `path`, if one does.
pub fn stack_of(root: &Path, path: &Path) -> Option<PathBuf> {
    let has_stack = |dir: &&Path| root.join(dir).join(STACK_FILE).is_file();
    let written = PathBuf::from_iter(path.iter().take_while(|part| *part != STACK_DIR));
    match written == path {
        true if is_unit(&root.join(path)) => None,
        true => path.ancestors().skip(1).find(has_stack),
        false => written.ancestors().find(has_stack),
    }
    .map(Path::to_owned)
}

/// The name and the directory of each unit that the stack in `dir` has generated, as far as its
/// paths are constant. Blocks.
pub fn units_of_stack(dir: &Path) -> Vec<(String, PathBuf)> {
    let list = || {
        let (values, here) = (Evaluator::new(dir, Path::new("")), Path::new(""));
        let Some(frame) = values.open(Path::new(STACK_FILE), here) else { return Ok(Vec::new()) };
        let unit = |block: &Block| {
            let path = values.text(Frame::attribute(block, "path")?, &frame);
            let mut places =
                [STACK_DIR, ""].into_iter().filter_map(|base| place(&path, base.as_ref()));
            Some((
                block.labels.first()?.as_str().to_owned(),
                dir.join(places.find(|it| is_unit(&dir.join(it)))?),
            ))
        };
        Ok(frame.body.get_blocks("unit").filter_map(unit).collect())
    };
    config::with_parser_stack(dir, list).unwrap_or_default()
}

/// The directories in the source that the stack in `dir` copies. Blocks.
pub(crate) fn sources_of_stack(root: &Path, dir: &Path) -> Result<Vec<PathBuf>, Error> {
    config::with_parser_stack(root, || {
        let values = Evaluator::new(root, dir);
        let Some(frame) = values.open(&dir.join(STACK_FILE), dir) else { return Ok(Vec::new()) };
        let sources = frame.body.blocks().filter_map(|block| Frame::attribute(block, "source"));
        let texts = sources.map(|it| values.text(it, &frame)).filter(|it| !is_remote(it));
        Ok(texts.filter_map(|it| place(&it, dir)).collect())
    })
}

pub(crate) fn require(root: &Path, path: &Path) -> Result<(), Error> {
    let is_inside = crate::tree::resolve(root, path)?.target.is_some();
    let problem = match is_inside {
        false => "leaves the source",
        true if is_unit(&root.join(path)) || stack_of(root, path).is_some() => return Ok(()),
        true if root.join(path).join(STACK_FILE).is_file() => {
            "is a stack; name one of its units, or use a TerraformSet with the generator terragrunt"
        }
        true => "holds no terragrunt.hcl; name a unit's directory, or remove spec.terragrunt",
    };
    Err(Error::BadPath { path: Path::new(".").join(path).display().to_string(), problem })
}

/// Whether the file is only a pattern for stacks: it needs `values`, and has none beside it. Blocks.
pub(crate) fn is_pattern(root: &Path, file: &Path) -> bool {
    let needs_values = || {
        let frame = Evaluator::new(root, file).open(file, file);
        Ok(frame.is_some_and(|it| outputs::needs_values(&it.body)))
    };
    !root.join(file).with_file_name("terragrunt.values.hcl").exists()
        && config::with_parser_stack(root, needs_values).unwrap_or_default()
}

fn mocks_anywhere(root: &Path, unit: &Path) -> Result<Vec<ReadMock>, Error> {
    let is_cache = |path: &Path| {
        [".git", ".terraform", ".terragrunt-cache"].iter().any(|it| path.ends_with(it))
    };
    let mut listing = crate::tree::Listing::new();
    crate::tree::walk(root, Path::new(""), &|path| !is_cache(path), &mut listing)?;
    let mut all = Vec::new();
    for file in listing.keys().filter(|it| it.extension().is_some_and(|it| it == "hcl")) {
        let values = Evaluator::new(root, unit);
        let frame = file.parent().and_then(|dir| values.open(file, dir));
        for mock in frame.iter().flat_map(|it| ReadMock::all_in(&values, it)) {
            // Every other unit's merged and skipped mocks would deny this one for good.
            let used = if file.ends_with(UNIT_FILE) { MockUse::WithoutOutputs } else { mock.used };
            all.push(ReadMock { is_certain: false, used, ..mock });
        }
    }
    Ok(all)
}

impl UnitTrace {
    /// Whether it has hooks or `run_cmd`, or its module runs programs.
    pub fn runs_programs(&self) -> bool {
        self.trace.runs_programs
    }

    /// For the unit at `path` under `root`. Blocks.
    pub fn of(root: &Path, path: &Path) -> Result<Self, Error> {
        Self::from_stack(root, path, stack_of(root, path))
    }

    /// The same once the stacks have been generated. What a stack gives as `values` is not known.
    /// If some file cannot be followed, the mocks of every file that it may be are noted.
    pub fn of_written(root: &Path, path: &Path) -> Result<Self, Error> {
        let mut found = Self::from_stack(root, path, None)?;
        if found.outputs.is_incomplete {
            found
                .outputs
                .read_mocks
                .extend(config::with_parser_stack(root, || mocks_anywhere(root, path))?);
        }
        Ok(found)
    }

    fn from_stack(root: &Path, path: &Path, stack: Option<PathBuf>) -> Result<Self, Error> {
        config::with_parser_stack(root, || {
            let mut tracer = Tracer {
                values: Evaluator::new(root, path),
                found: Self::default(),
                seen: BTreeSet::new(),
                modules: Vec::new(),
                generates_providers: false,
                named_by_locals: Vec::new(),
                is_remote: false,
            };
            let home = tracer.trace_unit(path, stack);
            tracer.finish(home)
        })
    }
}

struct Tracer<'a> {
    values: Evaluator<'a>,
    found: UnitTrace,
    seen: BTreeSet<PathBuf>,
    /// The local modules that `source` names.
    modules: Vec<PathBuf>,
    generates_providers: bool,
    /// A remote module may be given these, and cannot be searched for what it reads.
    named_by_locals: Vec<PathBuf>,
    is_remote: bool,
}

impl Tracer<'_> {
    fn give_up(&mut self) {
        self.found.trace.unbounded = true;
        self.found.outputs.is_incomplete = true;
        self.found.hooks.may_depend_on_command = true;
    }

    /// Returns the directory that holds the unit's own files.
    fn trace_unit(&mut self, path: &Path, stack: Option<PathBuf>) -> Option<PathBuf> {
        let (home, values) = match stack {
            Some(stack) => self.generated(&stack, path)?,
            None => (path.to_owned(), None),
        };
        self.found.trace.reads.insert(home.clone());
        self.values.copied_from = Some(home.clone());
        let own = self.values.open(&home.join(UNIT_FILE), path)?;
        self.file(&home.join(UNIT_FILE), &Frame { home: path.to_owned(), values, ..own }, true);
        if let Some(added) = self.values.open(&home.join(AUTOINCLUDE_FILE), path) {
            self.file(&home.join(AUTOINCLUDE_FILE), &added, true);
        }
        Some(home)
    }

    /// Where the stack in `dir` copies `unit` from, and the values that it gives.
    fn generated(&mut self, dir: &Path, unit: &Path) -> Option<(PathBuf, Option<Given>)> {
        let (mut dir, mut home, mut values) = (dir.to_owned(), dir.to_owned(), None);
        for _ in 0..MAX_NESTED_STACKS {
            let file = home.join(STACK_FILE);
            let frame = Frame { home: dir.clone(), values, ..self.values.open(&file, &dir)? };
            self.file(&file, &frame, false);
            let text = |block, name| Some(self.values.text(Frame::attribute(block, name)?, &frame));
            let (block, target) = frame.body.blocks().find_map(|block| {
                let path = text(block, "path")?;
                let mut targets = [dir.join(STACK_DIR), dir.clone()].into_iter();
                let leads_there =
                    |it: &PathBuf| it == unit || (block.has_ident("stack") && unit.starts_with(it));
                Some((block, targets.find_map(|base| place(&path, &base).filter(leads_there))?))
            })?;
            let source = text(block, "source").filter(|it| !is_remote(it))?;
            home = place(&source, &home)?;
            values =
                Frame::attribute(block, "values").map(|it| Rc::new((it.clone(), frame.clone())));
            if block.has_ident("unit") {
                return Some((home, values));
            }
            self.found.trace.reads.insert(home.clone());
            dir = target;
        }
        None
    }

    /// `is_merged` is false for a file of which only values are taken.
    fn file(&mut self, file: &Path, frame: &Frame, is_merged: bool) {
        self.found.trace.reads.insert(file.to_owned());
        if !self.seen.insert(file.join(&frame.dir)) {
            return;
        }
        self.found.outputs.visit_body(&frame.body);
        if !is_merged {
            self.found.outputs.read_mocks.extend(ReadMock::all_in(&self.values, frame));
        }
        Calls { tracer: self, frame }.visit_body(&frame.body);
        for block in frame.body.blocks() {
            match block.ident.as_str() {
                "include" => match self.values.included(block, frame) {
                    Some((file, included)) => {
                        self.found.includes.insert(file.clone());
                        self.file(&file, &included, is_merged);
                    }
                    None => self.give_up(),
                },
                "terraform" if is_merged => self.terraform(block, frame),
                "generate" => self.generate(Frame::attribute(block, "contents"), frame),
                "locals" => {
                    let values = block.body.attributes().map(|it| &it.value);
                    let named = Vec::from_iter(values.flat_map(|it| self.paths_in(it, frame)));
                    self.named_by_locals.extend(named.into_iter().filter(|it| it != Path::new("")));
                }
                "unit" | "stack" => self.count_paths(Frame::attribute(block, "values"), frame),
                _ => {}
            }
        }
        for block in frame.body.get_blocks("terraform").filter(|_| is_merged) {
            self.found.hooks.note(block);
        }
        self.count_paths(frame.body.get_attribute("inputs").map(|it| &it.value), frame);
        if let Some(generated) = frame.body.get_attribute("generate") {
            self.generate(Some(&generated.value), frame);
        }
    }

    fn terraform(&mut self, block: &Block, frame: &Frame) {
        if let Some(source) = Frame::attribute(block, "source") {
            let source = self.values.text(source, frame);
            if is_remote(&source) {
                let mut query = source.split(['?', '&']);
                let pin =
                    query.find_map(|it| it.strip_prefix("ref=").or(it.strip_prefix("version=")));
                self.found.trace.floats |= !pin.is_some_and(is_one_release);
                self.is_remote = true;
            } else if let Some(module) = place(&source, &frame.dir) {
                self.modules.push(module);
            } else {
                (self.found.trace.floats, self.found.trace.unbounded) = (true, true);
            }
        }
        for inner in block.body.blocks() {
            self.found.trace.runs_programs |= inner.ident.ends_with("_hook");
            for attribute in inner.body.attributes().filter(|_| inner.has_ident("extra_arguments"))
            {
                self.count_paths(Some(&attribute.value), frame);
                let is_about_files =
                    ["var_files", "arguments"].iter().any(|it| attribute.key.ends_with(it));
                let items = attribute.value.as_array().filter(|_| is_about_files);
                self.found.trace.unbounded |= is_about_files && items.is_none();
                for item in items.into_iter().flatten() {
                    let text = self.values.text(item, frame);
                    let file = text.strip_prefix("-var-file=");
                    if let Some(file) = file.or(attribute.key.ends_with("files").then_some(&text)) {
                        self.read(file, frame);
                    }
                }
            }
        }
    }

    /// Generated code is not parsed, since parts of it are unknown. Words in it are enough.
    fn generate(&mut self, contents: Option<&Expression>, frame: &Frame) {
        let text = contents.map(|it| self.values.text(it, frame)).unwrap_or_default();
        let is_opaque = text == UNKNOWN.to_string();
        self.generates_providers |= is_opaque || text.contains("provider");
        self.found.trace.floats |= text.contains("module \"");
        self.found.trace.unbounded |= text.contains("../");
        self.found.trace.runs_programs |= text.contains("local-exec");
        self.count_paths(contents, frame);
    }

    fn count_paths(&mut self, expression: Option<&Expression>, frame: &Frame) {
        let paths = expression.map(|it| self.paths_in(it, frame)).unwrap_or_default();
        self.found.trace.reads.extend(paths);
    }

    /// The absolute paths in the source that strings in `expression` hold, as far as they are known.
    fn paths_in(&self, expression: &Expression, frame: &Frame) -> Vec<PathBuf> {
        let mut paths = Paths { values: &self.values, frame, found: Vec::new() };
        paths.visit_expr(expression);
        paths.found
    }

    /// A relative path starts from the file for some functions, and from the unit for others.
    fn read(&mut self, text: &str, frame: &Frame) {
        let is_outside = text.starts_with(['/', '~']) && !text.starts_with(ROOT);
        let places = [&frame.dir, &frame.home].map(|base| place(text, base));
        self.found.trace.unbounded |= !is_outside && places.iter().all(Option::is_none);
        self.found.trace.reads.extend(places.into_iter().flatten());
    }

    fn finish(mut self, home: Option<PathBuf>) -> Result<UnitTrace, Error> {
        let Some(home) = home else {
            self.give_up();
            self.found.trace.floats = true;
            return Ok(self.found);
        };
        let root = self.values.root;
        let own_lock = Some(home.join(LOCK_FILE)).filter(|file| self.values.exists(file));
        let mut has_lock = own_lock.is_some();
        for module in self.modules.iter().chain([&home]) {
            let lock_file = own_lock.clone().unwrap_or(module.join(LOCK_FILE));
            has_lock |= self.values.exists(&lock_file);
            self.found.trace.absorb(Trace::locked_by(root, module, &lock_file)?);
        }
        let trace = &mut self.found.trace;
        trace.floats |= (self.is_remote || self.generates_providers) && !has_lock;
        trace.unbounded |= trace.runs_programs;
        trace.reads.extend(self.named_by_locals.into_iter().filter(|_| self.is_remote));
        Ok(self.found)
    }
}

fn is_remote(source: &str) -> bool {
    source.contains("::")
        || source.contains("://")
        || REMOTE_HOSTS.iter().any(|host| source.starts_with(host))
}
