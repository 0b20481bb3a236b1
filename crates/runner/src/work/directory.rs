//! The working directory: filling it, finding what planning wrote, and clearing it.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    time::Duration,
};

use nigari_source::{
    Sensitive, TEMPLATE,
    archive::{self, Limits},
};
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, sleep};

use super::{
    backend,
    engine::Engine,
    extras::Extras,
    kept::{self, Shelf},
    plan_archive::{self, Stamps},
    redact::Redactor,
    state::State,
};
use crate::{
    error_chain,
    protocol::{Cause, Failure, Job, Stage},
    server::{Run, Upload},
};

pub(super) const RUN_DIR: &str = ".nigari-run";

// tofu-controller's names, since a file's name decides which override or variable wins.
pub(super) const BACKEND_FILE: &str = "backend_override.tf";
const VARIABLES_FILE: &str = "generated.auto.tfvars.json";

/// Where the engine leaves a state that the backend would not take.
const ERRORED_STATE: &str = "errored.tfstate";

/// What `init` notes of the backend and the workspace. Neither is taken from a source or a plan.
pub(super) const INIT_NOTES: [&str; 2] = [".terraform/terraform.tfstate", ".terraform/environment"];

const LOCK_LIMIT: Duration = Duration::from_mins(2);
const LOCK_RETRY: Duration = Duration::from_millis(50);

pub(super) struct Directory {
    root: PathBuf,
    module: PathBuf,
    lock: File,
    /// The files that were there before the engine first ran, relative to the root.
    pub given: Stamps,
    /// See [`Run::note_departure`].
    pub departures: Vec<String>,
    pub extras: Extras,
    pub program: PathBuf,
    pub shelf: Option<Shelf>,
    /// The engine's version, if the directory is initialised already.
    pub warm_engine: Option<String>,
}

impl Directory {
    pub async fn prepare(
        job: &Job,
        upload: Upload,
        run: &Run,
        program: Option<PathBuf>,
    ) -> Result<(Self, Redactor), Failure> {
        let root = PathBuf::from(&job.directory);
        let inside =
            Path::new(&job.module).components().all(|part| matches!(part, Component::Normal(_)));
        if !root.is_absolute() || root.file_name().is_none() || !inside {
            return Err(invalid("the job's directory must be absolute, and its module inside it"));
        }
        let lock = run
            .cancelled
            .run_until_cancelled(lock(&root))
            .await
            .ok_or(Failure::cancelled(Stage::Unpack))?;
        let lock = lock.map_err(unwritable)?;
        let program = match &job.engine {
            Some(release) => kept::engine(run, &root, release).await?,
            None => Engine::locate(program)?,
        };
        let (module, extras) = (root.join(&job.module), Extras::new(job, &root));
        let mut directory = Self {
            module,
            root,
            lock,
            given: Stamps::default(),
            departures: Vec::new(),
            extras,
            program,
            shelf: None,
            warm_engine: None,
        };
        let job = job.clone();
        tokio::task::spawn_blocking(move || match directory.fill(&job, &upload) {
            Ok(redactor) => Ok((directory, redactor)),
            Err(failure) => directory.clear().map_err(unwritable).and(Err(failure)),
        })
        .await
        .map_err(|error| unwritable(error.into()))?
    }

    /// Returns what masks the job's secret values, some of which only the module shows to be so.
    fn fill(&mut self, job: &Job, upload: &Upload) -> Result<Redactor, Failure> {
        self.clear()
            .and_then(|()| DirBuilder::new().mode(0o700).create(&self.root))
            .map_err(unwritable)?;
        unpack(&upload.source(), &self.root)?;
        if !self.module.is_dir() {
            return Err(invalid(format!(
                "the source has no directory {}; correct spec.path",
                job.module
            )));
        }
        self.refuse_committed_state()?;
        let shelf = Shelf::new(job, &self.program);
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
        if !job.backend.is_empty() {
            self.generate(BACKEND_FILE, &job.backend)?;
        }
        replace(&self.module.join(VARIABLES_FILE), &self.with_own_variables(&upload.variables)?)
            .map_err(unwritable)?;
        self.extras.write(job, &self.root, &self.module)?;
        self.given = Stamps::of(&self.root).map_err(unwritable)?;
        // After the stamps, so that the modules and the lock file are stored with the plan.
        self.warm_engine = shelf.take(job).map_err(unwritable)?;
        self.shelf = Some(shelf);
        // Rendered last, so that it is stored with the plan: a second rendering could differ.
        let mut redactor = Redactor::for_job(job, &upload.variables);
        if job.saved_plan.is_none() {
            self.render_template(&upload.variables, &redactor)?;
        }
        let marked = Sensitive::in_module(&self.module)
            .map_err(|error| Failure::retryable(Stage::Unpack, error_chain(&error)))?;
        redactor.learn_marked(job, &upload.variables, marked);
        Ok(redactor)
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

    /// OpenTofu ignores a `.tf` file that has a `.tofu` twin, so the twin is replaced too.
    fn generate(&self, name: &str, text: &str) -> Result<(), Failure> {
        let path = self.module.join(name);
        let twin = Some(path.with_extension("tofu")).filter(|twin| twin.symlink_metadata().is_ok());
        twin.iter()
            .chain([&path])
            .try_for_each(|it| replace(it, text.as_bytes()))
            .map_err(unwritable)
    }

    /// A module may have a file of the name that variables are passed in. Its values lose, but
    /// stay.
    fn with_own_variables(&self, given: &[u8]) -> Result<Vec<u8>, Failure> {
        let Ok(own) = fs::read_to_string(self.module.join(VARIABLES_FILE)) else {
            return Ok(given.to_vec());
        };
        let merge = || {
            let mut merged: BTreeMap<String, &RawValue> =
                serde_json::from_str(own.trim_start_matches('\u{feff}'))?;
            merged.append(&mut serde_json::from_slice(given)?);
            serde_json::to_vec(&merged)
        };
        merge().map_err(|error| {
            invalid(format!("{VARIABLES_FILE} line {}: expected a JSON object", error.line()))
        })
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

    pub fn module(&self) -> &Path {
        &self.module
    }

    /// As a child's input, this keeps the directory locked even if the child outlives the runner.
    pub fn lock_for_child(&self) -> io::Result<File> {
        self.lock.try_clone()
    }

    /// Describes the backend that `init` chose, and refuses one that would go with this directory.
    pub fn backend(&self, workspace: &str) -> Result<String, Failure> {
        let note = fs::read(self.module.join(INIT_NOTES[0])).unwrap_or_default();
        backend::chosen(&note, &self.root, workspace)
    }

    /// Moves state that the engine could not write out of the way of [`Self::clear`].
    pub fn keep_errored_state(&self, run_id: &str) -> Option<PathBuf> {
        let kept = self.root.with_file_name(format!("errored-{run_id}.tfstate"));
        fs::rename(self.module.join(ERRORED_STATE), &kept).ok().map(|()| kept)
    }

    pub fn clear(&self) -> io::Result<()> {
        self.extras.clear().and(remove(&self.root))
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
    super::private_dir(root.parent().unwrap_or(root))?;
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

/// Removes a file, link or tree, read-only directories included.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            fs::set_permissions(path, PermissionsExt::from_mode(0o700))?;
            fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Writes a private file, and never through a link that the source put there.
pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    remove(path)?;
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?.write_all(content)
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Stage::Unpack, Cause::Invalid, message)
}

pub(super) fn unwritable(error: io::Error) -> Failure {
    Failure::retryable(Stage::Unpack, format!("failed to prepare the working directory: {error}"))
}
