//! Locking, filling and clearing a job's working directory.

mod generated;
mod in_place;
mod layout;
mod unit;
mod variables;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use nigari_base::errors::error_chain;
use nigari_protocol::{Cause, ENGINE_PATH, Failure, Job, Stage, event::Kind};
use nigari_source::{Backend, Sensitive, TEMPLATE, archive, archive::Limits};
use nigari_tofu::{
    backend,
    engine::Tofu,
    redact::Redactor,
    state::State,
    var_files::{Commands, commands_of},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::{
    generated::{BACKEND_FILE, IMPORTS_FILE},
    in_place::InPlace,
    layout::Layout,
    unit::UnitFiles,
    variables::Variables,
};
use super::{
    default_engine::DefaultEngine,
    extras::Extras,
    files::{INIT_NOTES, JobFiles, RUN_DIR, remove, replace, unwritable},
    kept,
    kept::InitCache,
    plan_archive,
    plan_archive::{PLAN_FILE, Stamps},
};
use crate::journal::Journal;

/// Where the engine saves a state that it could not write to the backend.
const ERRORED_STATE: &str = "errored.tfstate";

const LOCK_LIMIT: Duration = Duration::from_mins(2);
const LOCK_RETRY: Duration = Duration::from_millis(50);

pub(super) struct Directory {
    root: PathBuf,
    /// The module under the root. The engine runs there, unless it runs in place.
    module: PathBuf,
    in_place: Option<InPlace>,
    unit: Option<UnitFiles>,
    /// Why the run uses a copy, and not the user's directory.
    obstacle: Option<&'static str>,
    lock: File,
    /// The name of the override file with the job's backend. It differs from all of the module's
    /// files, except when a plan of layout 1 is applied.
    pub backend_file: OsString,
    /// The commands that take `-var-file`, and the files for it.
    variable_files: (Commands, Vec<PathBuf>),
    /// The files that were there before the engine first ran, relative to the root.
    pub given: Stamps,
    /// See [`Journal::add_upgrade_note`].
    pub upgrade_notes: Vec<String>,
    pub extras: Extras,
    pub program: PathBuf,
    pub init_cache: Option<InitCache>,
    /// The engine's version, if the directory is initialised already.
    pub warm_engine: Option<String>,
}

impl Directory {
    /// Locks the job's directory, finds the engine, and unpacks the job's files.
    pub async fn prepare(
        job: &Job,
        upload: JobFiles,
        journal: &Journal,
        default_engine: &DefaultEngine,
    ) -> Result<(Self, Redactor), Failure> {
        let root = PathBuf::from(&job.directory);
        let inside =
            Path::new(&job.module).components().all(|part| matches!(part, Component::Normal(_)));
        if !root.is_absolute() || root.file_name().is_none() || !inside {
            return Err(invalid("the job's directory must be absolute, and its module inside it"));
        }
        let lock = journal
            .cancelled
            .run_until_cancelled(lock(&root))
            .await
            .ok_or(Failure::cancelled(Stage::Unpack))?;
        let lock = lock.map_err(unwritable)?;
        let program = match &job.engine {
            Some(release) => kept::program(journal, &root, release, ENGINE_PATH).await?,
            None => default_engine.program()?,
        };
        let commands = match Variables::are_given(job, &upload.variables) {
            true if job.engine.is_some() => commands_of(&program).await,
            true => default_engine.commands().await,
            false => None,
        };
        let (module, extras) = (root.join(&job.module), Extras::new(job, &root));
        let mut directory = Self {
            module,
            root,
            in_place: None,
            unit: None,
            obstacle: None,
            lock,
            backend_file: BACKEND_FILE.into(),
            variable_files: (&[], Vec::new()),
            given: Stamps::default(),
            upgrade_notes: Vec::new(),
            extras,
            program,
            init_cache: None,
            warm_engine: None,
        };
        let job = job.clone();
        let fill = move || match directory.fill(&job, &upload, commands) {
            Ok(redactor) => Ok((directory, redactor)),
            Err(failure) => directory.clear().map_err(unwritable).and(Err(failure)),
        };
        let filled = tokio::task::spawn_blocking(fill).await;
        let (directory, redactor) = filled.map_err(|error| unwritable(error.into()))??;
        if let Some(what) = directory.obstacle {
            let line = format!("Running in a copy of the directory, since {what} would add files.");
            journal.record(Kind::Log(line));
        }
        Ok((directory, redactor))
    }

    /// Unpacks the source and any saved plan, and adds the job's files. The returned redactor also
    /// knows the variables that the module marks as sensitive.
    fn fill(
        &mut self,
        job: &Job,
        upload: &JobFiles,
        commands: Option<Commands>,
    ) -> Result<Redactor, Failure> {
        self.clear()
            .and_then(|()| DirBuilder::new().mode(0o700).create(&self.root))
            .map_err(unwritable)?;
        unpack(&upload.source(), &self.root)?;
        let changed = self.take_changes(job, upload)?;
        let stamps = |root: &Path| {
            let mut given = Stamps::of(root).map_err(unwritable)?;
            changed.iter().for_each(|(before, after)| given.forget_changes(before, after));
            Ok::<_, Failure>(given)
        };

        if !self.module.is_dir() && job.terragrunt.is_none() {
            return Err(invalid(format!(
                "the source has no directory {}; correct spec.path",
                job.module
            )));
        }
        self.refuse_committed_state()?;
        let init_cache = InitCache::new(job, &self.program);
        for stale in INIT_NOTES
            .map(|note| self.module.join(note))
            .into_iter()
            .chain([self.root.join(RUN_DIR), self.module.join(ERRORED_STATE)])
        {
            remove(&stale).map_err(unwritable)?;
        }
        fs::create_dir(self.root.join(RUN_DIR)).map_err(unwritable)?;

        if let Some(saved) = &job.saved_plan {
            plan_archive::unpack(&upload.plan(), &saved.digest, &self.root)?;
        }
        let in_place = (!job.user_directory.is_empty()).then(|| InPlace::open(job, &self.root));
        let in_place = in_place.transpose()?;
        let variables = Variables::read(job, &upload.variables, &self.root)?;
        if job.terragrunt.is_some() {
            self.extras.write(job, &self.module)?;
            self.add_unit_files(job, variables, commands).map_err(unwritable)?;
            self.given = stamps(&self.root)?;
            return Ok(Redactor::for_job(job, &upload.variables));
        }
        if job.saved_plan.is_some() && Layout::read(&self.root)?.is_none() {
            self.add_as_first_layout(job, &variables)?;
        } else {
            self.extras.write(job, &self.module)?;
            self.add_job_files(job, &variables, commands).map_err(unwritable)?;
        }
        if in_place.is_some() {
            let are_inside =
                Variables::are_given(job, &upload.variables) && self.variable_files.1.is_empty();
            self.obstacle = InPlace::obstacle(job, &self.module, are_inside);
        }
        self.in_place = in_place.filter(|_| self.obstacle.is_none());
        if job.saved_plan.is_some() {
            // Checked here, before the approval is used up, and again before the apply.
            self.check_plan()?;
        }
        self.given = stamps(&self.root)?;
        // A user's directory keeps its own `.terraform`, so it needs no cache.
        if self.in_place.is_none() {
            // After the stamps, so that the modules and the lock file are stored with the plan.
            if let Some(initialised) = init_cache.take(job).map_err(unwritable)? {
                self.warm_engine = Some(initialised.engine);
                self.upgrade_notes.extend(initialised.upgrade_notes);
            }
            self.init_cache = Some(init_cache);
        }
        // Rendered last, so that it is stored with the plan: a second rendering could differ.
        let mut redactor = Redactor::for_job(job, &upload.variables);
        if job.saved_plan.is_none() {
            self.render_template(&upload.variables, &redactor)?;
        }
        redactor.learn_marked(job, &upload.variables, self.sensitive_variables()?);
        Ok(redactor)
    }

    /// Replays what `beforeInit` steps did to the source. Returns its stamps before and after that.
    fn take_changes(
        &self,
        job: &Job,
        upload: &JobFiles,
    ) -> Result<Option<(Stamps, Stamps)>, Failure> {
        if job.changes.is_empty() {
            return Ok(None);
        }
        let before = Stamps::of(&self.root).map_err(unwritable)?;
        plan_archive::unpack(&upload.plan(), &job.changes, &self.root)?;
        Ok(Some((before, Stamps::of(&self.root).map_err(unwritable)?)))
    }

    /// Adds the backend, the imports and the variables, and touches none of the module's files.
    fn add_job_files(
        &mut self,
        job: &Job,
        variables: &Variables,
        commands: Option<Commands>,
    ) -> io::Result<()> {
        let own = generated::names(&self.module)?;
        self.backend_file = generated::backend_name(&own);
        if !job.backend.is_empty() {
            self.upgrade_notes.extend(generated::backend_upgrade_notes(&self.module, &own)?);
            replace(&self.module.join(&self.backend_file), job.backend.as_bytes())?;
        }
        if !job.imports.is_empty() {
            replace(&self.module.join(generated::imports_name(&own)), job.imports.as_bytes())?;
        }
        self.upgrade_notes.extend(variables.upgrade_notes(&self.module, &own));
        self.upgrade_notes.extend(variables.upgrade_note_from_options(job));
        if variables::would_be_listed(&self.module, &own) {
            self.upgrade_notes
                .push("the module's directory no longer holds our variable files".into());
        }
        // `-var-file` reaches neither the commands typed in a session nor a remote backend's run.
        let is_remote = || {
            let backend = Backend::declared_in(&self.module).ok().flatten();
            backend.is_some_and(|backend| ["cloud", "remote"].contains(&backend.kind.as_str()))
        };
        match commands.filter(|_| job.session_marker.is_empty() && !is_remote()) {
            Some(commands) => {
                self.variable_files = (commands, variables.write(&self.extras.private, &own)?);
            }
            None => drop(variables.write(&self.module, &own)?),
        }
        Ok(())
    }

    /// Adds the job's files as layout 1 had them. The engine refuses a saved plan if its variables
    /// or the module's list of files have changed.
    fn add_as_first_layout(&mut self, job: &Job, variables: &Variables) -> Result<(), Failure> {
        if !job.backend.is_empty() {
            self.generate(BACKEND_FILE, &job.backend)?;
        }
        variables.write_as_first_layout(&self.module)?;
        self.extras.write(job, &self.module)?;
        if !job.imports.is_empty() {
            replace(&self.module.join(IMPORTS_FILE), job.imports.as_bytes()).map_err(unwritable)?;
        }
        Ok(())
    }

    /// The engine's `text`, with the files of `tfVarsFiles` in place of the copies that it read.
    pub fn with_listed_names(&self, text: &str, job: &Job) -> String {
        variables::with_listed_names(text, job, &self.variable_files.1)
    }

    /// The module's sensitive variables, with their values in its own files and in `tfVarsFiles`.
    pub fn sensitive_variables(&self) -> Result<Sensitive, Failure> {
        let module = if self.unit.is_some() { self.module() } else { &self.module };
        let own = generated::names(module).map_err(unwritable)?;
        let files = own.iter().map(|name| module.join(name)).filter(|file| file.is_file());
        let all = generated::gather(files.chain(self.variable_files.1.iter().cloned()));
        Sensitive::in_module(all.map_err(unwritable)?.path())
            .map_err(|error| Failure::retryable(Stage::Unpack, error_chain(&error)))
    }

    fn render_template(&self, variables: &[u8], redactor: &Redactor) -> Result<(), Failure> {
        let text = match fs::read(self.module.join(TEMPLATE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            read => read.map_err(unwritable)?,
        };
        let mut data: BTreeMap<String, Value> =
            serde_json::from_slice(variables).unwrap_or_default();
        data.extend(data.get("values").cloned().map(|values| ("Values".to_owned(), values)));
        let rendered = nigari_template::file(
            TEMPLATE,
            &String::from_utf8_lossy(&text),
            &Value::from_iter(data),
        );
        let rendered = rendered.map_err(|error| {
            Failure::new(Stage::Template, Cause::Invalid, redactor.redact(&error.to_string()))
        })?;
        self.generate("main.tf", &rendered)
    }

    /// Writes a `.tf` file, and also a `.tofu` file of the same stem if one exists, which would
    /// win.
    fn generate(&self, name: &str, text: &str) -> Result<(), Failure> {
        let path = self.module.join(name);
        let twin = Some(path.with_extension("tofu")).filter(|twin| twin.symlink_metadata().is_ok());
        twin.iter()
            .chain([&path])
            .try_for_each(|it| replace(it, text.as_bytes()))
            .map_err(unwritable)
    }

    fn refuse_committed_state(&self) -> Result<(), Failure> {
        let committed = fs::read(self.module.join("terraform.tfstate")).unwrap_or_default();
        match State::parse(&committed, String::new()) {
            Ok(state) if state.identity.resources > 0 => Err(invalid(
                "the module holds a terraform.tfstate with resources, which a run could neither keep nor ignore safely; \
                 move it to the backend with `tofu init -migrate-state`, and remove it from the source",
            )),
            _ => Ok(()),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where the engine runs. It may be the user's directory, which only the engine may change.
    pub fn module(&self) -> &Path {
        let settled = self.unit.as_ref().and_then(|unit| unit.settled.get()).map(|it| &it.0);
        settled.or(self.in_place.as_ref().map(|it| &it.module)).unwrap_or(&self.module)
    }

    pub fn is_in_place(&self) -> bool {
        self.in_place.is_some()
    }

    /// What runs the engine on this directory.
    pub fn engine(&self, job: &Job) -> Tofu {
        let extra = self.extras.environment.iter();
        let extra = extra.map(|(name, value)| ((*name).to_owned(), value.clone()));
        let traced = job
            .trace_environment
            .clone()
            .into_iter()
            .filter(|(name, _)| std::env::var_os(name).is_none());
        Tofu {
            program: self.program.clone(),
            directory: self.module().to_owned(),
            environment: traced.chain(job.environment.clone()).chain(extra).collect(),
            workspace: self.in_place.as_ref().and_then(|it| it.workspace.clone()),
            variable_files: self.variable_files.clone(),
        }
    }

    /// A file that keeps the directory locked for as long as any process has it open.
    pub fn lock(&self) -> io::Result<File> {
        self.lock.try_clone()
    }

    /// Records the new plan's layout, and the hashes of a user's files. Blocks.
    pub fn note_plan(&self) -> Result<(), Failure> {
        Layout::write(&self.root, self.in_place.as_ref().map(InPlace::hashes))
    }

    /// Refuses the plan if what [`Self::note_plan`] recorded has changed. Blocks.
    pub fn check_plan(&self) -> Result<(), Failure> {
        Layout::check(&self.root, self.in_place.as_ref().map(InPlace::hashes))
    }

    /// Moves `.nigari-run` out of the source, so that `fileset` and archives do not include it.
    pub fn set_plan_aside(&self) -> io::Result<Aside> {
        let aside = Aside { from: self.root.join(RUN_DIR), to: self.extras.private.join("plan") };
        fs::rename(&aside.from, &aside.to).map(|()| aside)
    }

    /// Describes the backend that `init` chose. Refuses one whose state is in this directory.
    pub fn backend(&self, workspace: &str) -> Result<String, Failure> {
        let note = self.backend_note();
        // Terragrunt writes paths without links.
        backend::chosen(&note, &self.root.canonicalize().map_err(unwritable)?, workspace)?;
        backend::chosen(&note, &self.root, workspace)
    }

    /// `init`'s record of the backend. In a user's directory, a local one gets absolute paths.
    pub fn backend_note(&self) -> Vec<u8> {
        let note = fs::read(self.module().join(INIT_NOTES[0])).unwrap_or_default();
        match &self.in_place {
            Some(in_place) => in_place.backend_note(note),
            None => note,
        }
    }

    /// Removes an `errored.tfstate` that planning has left, which would pass for the apply's.
    pub fn forget_errored_state(&self) -> io::Result<()> {
        if self.in_place.is_some() { Ok(()) } else { remove(&self.module().join(ERRORED_STATE)) }
    }

    /// Moves `errored.tfstate` to where [`Self::clear`] does not delete it, and returns its path.
    pub fn keep_errored_state(&self, run_id: &str) -> Option<PathBuf> {
        if let Some(in_place) = &self.in_place {
            return in_place.errored_state();
        }
        let kept = self.root.with_file_name(format!("errored-{run_id}.tfstate"));
        fs::rename(self.module().join(ERRORED_STATE), &kept).ok().map(|()| kept)
    }

    pub fn clear(&self) -> io::Result<()> {
        self.extras.clear().and(remove(&self.root))
    }
}

/// Moves `.nigari-run` back into the source when it is dropped.
pub(super) struct Aside {
    from: PathBuf,
    to: PathBuf,
}

impl Aside {
    /// Where the plan's file is now.
    pub fn plan_file(&self) -> String {
        self.to.join(Path::new(PLAN_FILE).file_name().unwrap_or_default()).display().to_string()
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        if let Err(error) = fs::rename(&self.to, &self.from) {
            tracing::warn!("failed to put the plan back: {error}");
        }
    }
}

pub(super) fn unpack(file: &Path, root: &Path) -> Result<(), Failure> {
    archive::unpack(file, root, &Limits::default()).map_err(|error| {
        let cause = if error.retry_can_help() { Cause::Unspecified } else { Cause::Invalid };
        Failure::new(Stage::Unpack, cause, error_chain(&error))
    })
}

/// Waits until no earlier runner, or engine that it left behind, uses `root`.
async fn lock(root: &Path) -> io::Result<File> {
    nigari_base::files::private_dir(root.parent().unwrap_or(root))?;
    let path =
        root.with_file_name(format!(".{}.lock", root.file_name().unwrap_or_default().display()));
    let file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let deadline = Instant::now() + LOCK_LIMIT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(LOCK_RETRY).await,
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("an earlier run still uses it"));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Stage::Unpack, Cause::Invalid, message)
}
