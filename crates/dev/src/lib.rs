//! Embedded mode: a control plane and the manager on one machine, following a source.
//!
//! The source is captured into a private Git repository, and an ordinary `Terraform` object points
//! at one commit of it. Plans always wait for approval, which `--approve` gives for the user. So
//! every applied plan was shown first, and none is approved after `dev` has stopped.
//!
//! For a directory, the commit only triggers runs: the engine runs in the directory itself.

mod answers;
mod directory;
mod echoes;
mod embedded_state;
mod follow;
mod notifiers;
mod predecessors;
mod project;
mod set;
mod set_host;
mod terminals;
mod web;

use std::{future::pending, path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, Result, bail};
use nigari_base::{probes::Readiness, process::when, shutdown::Shutdown};
use nigari_kube_ext::cluster::connect;
use nigari_terraform_controller::{Controller, ProcessSettings, Settings};
use nigari_tools::{
    control_plane::ControlPlane,
    tools::{Set, Tools},
};
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use self::{directory::Directory, follow::Follower, project::Project, set::SetFollower};
pub use self::{notifiers::serve_notifiers, set_host::SetHost};

/// How long interrupted runs have to write their state.
const DRAIN_LIMIT: Duration = Duration::from_mins(10);

/// What `nigari dev` was asked to do.
pub struct Options {
    /// What to follow, if anything.
    pub source: Option<Source>,
    /// Where to keep data. Defaults to a directory of its own for each source.
    pub dir: Option<PathBuf>,
    /// Whether to run the manager.
    pub manager: bool,
    /// The Terminal controllers' configuration file.
    pub terminal_config: Option<PathBuf>,
}

/// A module to follow.
pub struct Source {
    /// A directory or a Git URL.
    pub location: String,
    /// A branch, tag or commit of that URL.
    pub reference: Option<String>,
    /// The module's directory inside it.
    pub path: Option<String>,
    /// A manifest with a set, whose members are followed in place of one module.
    pub set: Option<PathBuf>,
    /// Whether to approve every plan without asking.
    pub approve: bool,
    /// Whether to stop after the first result.
    pub once: bool,
}

/// Where `dev` talks to the user.
pub trait Console: Sync {
    /// Progress, questions and errors.
    fn say(&self, message: &str);
    /// Results: plans and outputs.
    fn show(&self, text: &str);
}

enum Followed<'a> {
    Nothing,
    Module(Box<Project>),
    Set(Box<SetFollower<'a>>),
}

/// Runs until it is asked to stop, or `once` is done, and stops everything that it started.
pub async fn run(options: Options, console: &dyn Console, shutdown: &Shutdown) -> Result<()> {
    let progress = |message: &str| console.say(message);
    let starting = async {
        let name = options.source.as_ref().map(project::Name::of).transpose()?;
        let directory = Directory::claim(options.dir.clone(), name.as_ref())?;
        let project = match options.source.as_ref().zip(name) {
            Some((source, name)) if source.set.is_some() || set::units_of(source).is_some() => {
                Followed::Set(Box::new(
                    SetFollower::open(source, &name, &directory, console).await?,
                ))
            }
            Some((source, name)) => {
                Followed::Module(Box::new(Project::open(source, name, &directory).await?))
            }
            None => Followed::Nothing,
        };
        let tools = Tools::ensure(Set::Dev, &progress).await?;
        let plane = ControlPlane::start(&directory.control_plane(), &tools, &progress).await?;
        anyhow::Ok((directory, project, tools, plane))
    };
    let Some(started) = shutdown.requested.run_until_cancelled(starting).await else {
        return interrupted(&options);
    };
    let (directory, project, tools, mut plane) = started?;
    let served = serve(&options, project, &directory, &tools, &mut plane, console, shutdown).await;
    directory.withdraw();
    let stopped = plane.stop().await;
    served.and(stopped.map_err(Into::into))
}

async fn serve(
    options: &Options,
    followed: Followed<'_>,
    directory: &Directory,
    tools: &Tools,
    plane: &mut ControlPlane,
    console: &dyn Console,
    shutdown: &Shutdown,
) -> Result<()> {
    let (project, mut set) = match followed {
        Followed::Nothing => (None, None),
        Followed::Module(project) => (Some(*project), None),
        Followed::Set(set) => (None, Some(set)),
    };
    let client = connect(Some(plane.kubeconfig())).await?;
    nigari_install::apply_policies(&client).await?;
    let (crds, terminals) = tokio::join!(
        nigari_install::apply_crds(&client),
        terminals::prepare(options, &client, plane.kubeconfig())
    );
    let terminals = crds.map_err(Into::into).and(terminals)?;
    plane.rediscover().await?;
    let mut settings = None;
    let controller = match options.manager {
        true => {
            let runner = ProcessSettings {
                program: std::env::current_exe()
                    .context("failed to find this program, which runners are too")?,
                engine: Some(tools.path("tofu")?),
                kubeconfig: Some(plane.kubeconfig().to_owned()),
                lifeline: Some(plane.lease_path().to_owned()),
            };
            let settings = settings.insert(Settings::local(directory.manager(), runner));
            // With the provider cache, `init` would lock only this platform's hashes.
            if project.as_ref().is_some_and(|project| project.checkout.directory().is_some()) {
                settings.behaviour.downloads.budget = 0;
            }
            Some(
                Controller::new(
                    client.clone(),
                    settings.clone(),
                    &mut Registry::default(),
                    Readiness::default(),
                )
                .await?,
            )
        }
        false => None,
    };
    let handle = controller.as_ref().map(Controller::handle);
    // Before the manager starts, so that it never runs the commit of an earlier start.
    let follower = match project.zip(options.source.as_ref()).zip(handle.as_ref().zip(settings)) {
        Some(((project, source), (handle, settings))) => {
            Some(Follower::start(project, source, &client, handle, settings, console).await?)
        }
        None => None,
    };
    if let Some(set) = &mut set {
        set.publish(&client).await?;
    }
    let web = web::start(options, directory, plane.kubeconfig(), console).await?;
    let kubeconfig = std::fs::read(plane.kubeconfig()).context("failed to read the kubeconfig")?;
    let kubeconfig = directory.publish(directory::KUBECONFIG, &kubeconfig)?;
    console.say(&format!("Ready. For kubectl: export KUBECONFIG='{}'", kubeconfig.display()));

    let mut manager = pin!(async {
        match controller {
            Some(controller) => {
                let sets = SetHost::serve(controller.handle(), nigari_sets::Metrics::default());
                let notifiers = serve_notifiers(controller.handle(), None);
                tokio::select! {
                    () = Box::pin(controller.run()) => {}
                    () = Box::pin(sets) => {}
                    () = Box::pin(notifiers) => {}
                }
            }
            None => pending().await,
        }
    });
    let following = async {
        match (follower, set.zip(handle.as_ref())) {
            (Some(follower), _) => follower.follow().await,
            (_, Some((set, handle))) => set.follow(&client, handle).await,
            _ => pending().await,
        }
    };
    let outcome = tokio::select! {
        outcome = following => outcome,
        () = shutdown.requested.cancelled() => interrupted(options),
        () = &mut manager => bail!("the manager stopped by itself"),
        error = terminals::run(terminals) => Err(error),
        served = when(web, nigari_console::Console::serve) => served.context("the console has failed"),
        error = plane.exited() => return Err(error.into()),
    };

    if let Some(handle) = handle {
        if shutdown.requested.is_cancelled() {
            console.say(
                "Stopping, once any run has written its state. Interrupt again to give that up.",
            );
        }
        tokio::select! {
            drained = timeout(DRAIN_LIMIT, handle.drain()) => drained.context("a run did not stop in time")?,
            () = shutdown.insisted.cancelled() => {
                bail!("stopped without waiting; the state may be locked or incomplete")
            }
            () = &mut manager => {}
        }
    }
    outcome
}

/// A signal is a normal exit, except under `--once`.
fn interrupted(options: &Options) -> Result<()> {
    if options.source.as_ref().is_some_and(|source| source.once) {
        bail!("interrupted");
    }
    Ok(())
}
