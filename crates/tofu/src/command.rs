//! The commands that a run gives the engine.

/// An apply waits this long for the lock, so that someone's brief plan does not waste an approval.
pub const LOCK_WAIT: &str = "-lock-timeout=60s";

/// One command. Files are named by their absolute paths.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are the engine's commands and options")]
pub enum Command<'a> {
    Version {
        json: bool,
    },
    Init {
        backend_config: Option<&'a str>,
        locks: ProviderLocks,
    },
    NewWorkspace(&'a str),
    SelectWorkspace(&'a str),
    ForceUnlock(&'a str),
    PullState,
    Untaint(&'a str),
    RemoveFromState(&'a str),
    MoveInState {
        from: &'a str,
        to: &'a str,
    },
    Validate,
    Plan {
        out: &'a str,
        destroy: bool,
        lock: bool,
        lock_wait_seconds: u32,
        targets: &'a [String],
        replace: &'a [String],
    },
    Apply {
        plan: &'a str,
        parallelism: u32,
        refresh: bool,
    },
    Show {
        plan: &'a str,
        json: bool,
    },
    Output,
}

/// What `init` may do to the providers' lock file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProviderLocks {
    /// Keep its versions, and add what it lacks.
    Extend,
    /// Choose the newest versions that the module allows.
    Upgrade,
    /// Change nothing.
    ReadOnly,
}

impl Command<'_> {
    /// The subcommand's words, such as `state pull`.
    pub fn words(&self) -> &'static [&'static str] {
        match self {
            Self::Version { .. } => &["version"],
            Self::Init { .. } => &["init"],
            Self::NewWorkspace(_) => &["workspace", "new"],
            Self::SelectWorkspace(_) => &["workspace", "select"],
            Self::ForceUnlock(_) => &["force-unlock"],
            Self::PullState => &["state", "pull"],
            Self::Untaint(_) => &["untaint"],
            Self::RemoveFromState(_) => &["state", "rm"],
            Self::MoveInState { .. } => &["state", "mv"],
            Self::Validate => &["validate"],
            Self::Plan { .. } => &["plan"],
            Self::Apply { .. } => &["apply"],
            Self::Show { .. } => &["show"],
            Self::Output => &["output"],
        }
    }

    /// The options, which the engine reads only before the first operand.
    pub fn options(&self) -> Vec<String> {
        let (fixed, chosen): (&[&str], Vec<Option<String>>) = match *self {
            Self::Version { json: false } | Self::PullState => (&[], vec![]),
            Self::Version { .. } | Self::Show { json: true, .. } | Self::Output => {
                (&["-json"], vec![])
            }
            Self::NewWorkspace(_)
            | Self::SelectWorkspace(_)
            | Self::Validate
            | Self::Show { .. } => (&["-no-color"], vec![]),
            Self::ForceUnlock(_) => (&["-no-color", "-force"], vec![]),
            Self::Untaint(_) | Self::RemoveFromState(_) | Self::MoveInState { .. } => {
                (&["-no-color", LOCK_WAIT], vec![])
            }
            Self::Init { backend_config, locks } => {
                let chosen = vec![
                    backend_config.map(|file| format!("-backend-config={file}")),
                    (locks == ProviderLocks::Upgrade).then(|| "-upgrade".into()),
                    (locks == ProviderLocks::ReadOnly).then(|| "-lockfile=readonly".into()),
                ];
                (&["-input=false", "-no-color"], chosen)
            }
            Self::Plan { out, destroy, lock, lock_wait_seconds, targets, replace } => {
                let mut chosen = vec![
                    Some(format!("-lock-timeout={lock_wait_seconds}s")),
                    Some(format!("-out={out}")),
                    destroy.then(|| "-destroy".into()),
                    (!lock).then(|| "-lock=false".into()),
                ];
                chosen.extend(targets.iter().map(|address| Some(format!("-target={address}"))));
                chosen.extend(replace.iter().map(|address| Some(format!("-replace={address}"))));
                (&["-input=false", "-json", "-detailed-exitcode"], chosen)
            }
            Self::Apply { parallelism, refresh, .. } => {
                let chosen = vec![
                    (parallelism > 0).then(|| format!("-parallelism={parallelism}")),
                    refresh.then(|| "-refresh=true".into()),
                ];
                (&["-input=false", "-json", LOCK_WAIT], chosen)
            }
        };
        fixed.iter().map(|it| (*it).to_owned()).chain(chosen.into_iter().flatten()).collect()
    }

    /// The names, addresses and files that come last.
    pub fn operands(&self) -> Vec<&str> {
        match *self {
            Self::NewWorkspace(operand)
            | Self::SelectWorkspace(operand)
            | Self::ForceUnlock(operand)
            | Self::Untaint(operand)
            | Self::RemoveFromState(operand)
            | Self::Apply { plan: operand, .. }
            | Self::Show { plan: operand, .. } => vec![operand],
            Self::MoveInState { from, to } => vec![from, to],
            _ => Vec::new(),
        }
    }

    /// Whether it may take the state lock. `init` and `workspace` take it when they create a state.
    pub fn may_lock(&self) -> bool {
        !matches!(
            self,
            Self::Plan { lock: false, .. }
                | Self::Version { .. }
                | Self::ForceUnlock(_)
                | Self::PullState
                | Self::Validate
                | Self::Show { .. }
                | Self::Output
        )
    }
}
