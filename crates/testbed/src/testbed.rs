//! The testbed's lifecycle: one process owns it, and others may use it while it is up.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File, TryLockError},
    future,
    path::Path,
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nigari_tools::tools::{Set, Tools, short_hash};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

use crate::{
    REPOSITORY, TestEnv,
    cache::{self, Cache},
    cluster::{self, Cluster},
    debian::Debian,
    engine::{self, Engine, Keeper},
    images::{BuildContext, TARGETS},
    node_image,
    process::{LONG_LIMIT, quiet},
    progress,
};

/// In the run directory of a testbed that others may use: its [`Cluster`], as JSON.
const SHARED: &str = "cluster.json";
const CLAIM_POLL: Duration = Duration::from_millis(500);

/// Why this machine cannot have a testbed, with the remedy, if it cannot.
pub async fn obstacle() -> Option<String> {
    if !cfg!(target_os = "linux") {
        return Some("it needs Linux".to_owned());
    }
    let mut needed = vec![("mmdebstrap", "mmdebstrap")];
    if !engine::users_docker_runs().await {
        if !rustix::process::geteuid().is_root() {
            return Some("it needs a running Docker, or root to start its own".to_owned());
        }
        needed.extend(engine::HOST_PROGRAMS);
    }
    let path = env::var_os("PATH").unwrap_or_default();
    needed.retain(|(program, _)| !env::split_paths(&path).any(|dir| dir.join(program).is_file()));
    let packages: Vec<_> = needed.iter().map(|(_, package)| *package).collect();
    (!packages.is_empty()).then(|| format!("it needs the packages {}", packages.join(" ")))
}

/// Creates a testbed that [`run`] will use, and holds it until this process is interrupted.
pub async fn up() -> Result<()> {
    let testbed = Testbed::new().await?;
    let Claim::Mine(lock) = testbed.claim().await? else { bail!("a testbed is already up") };
    let hold = async |cluster: &Cluster| {
        cache::write(&testbed.cache.run_dir().join(SHARED), &serde_json::to_string(cluster)?)?;
        progress("The testbed is up. Use it with `cargo xtask testbed run -- COMMAND`");
        future::pending::<Result<()>>().await
    };
    testbed.own(&lock, hold).await.map(drop)
}

/// Runs a command with the variables of [`TestEnv`], and with images built from `workspace` in a
/// cargo profile. Uses the testbed that is up, or else a temporary one.
pub async fn run(
    workspace: &Path,
    profile: &str,
    program: &OsStr,
    args: &[OsString],
) -> Result<ExitStatus> {
    let testbed = Testbed::new().await?;
    // Compile first, so that a compile error fails before a cluster is created.
    let scratch = tempfile::tempdir().context("failed to create a build context")?;
    let (tofu, terragrunt) = (testbed.tools.path("tofu")?, testbed.tools.path("terragrunt")?);
    let kubectl = testbed.tools.path("kubectl")?;
    let programs = [("tofu", &*tofu), ("terragrunt", &*terragrunt), ("kubectl", &*kubectl)];
    let mut interrupted = Box::pin(interruption()?);
    let prepare = async {
        let context = BuildContext::stage(workspace, profile, scratch.path(), &programs).await?;
        anyhow::Ok((context, testbed.claim().await?))
    };
    let (context, claim) = tokio::select! {
        prepared = prepare => prepared?,
        () = &mut interrupted => bail!("interrupted"),
    };

    let work = async |cluster: &Cluster| {
        let variables = testbed.load_images(cluster, &context).await?.into_variables();
        cache::remove_dir(scratch.path())?;
        let status = cluster.command(program)?.args(args).envs(variables).status().await;
        status.with_context(|| format!("failed to run {}", program.display()))
    };
    let finished = match claim {
        Claim::Mine(lock) => testbed.own(&lock, work).await?,
        Claim::Shared(cluster) => tokio::select! {
            status = work(&cluster) => Some(status?),
            () = interrupted => None,
        },
    };
    finished.context("interrupted")
}

enum Claim {
    /// No testbed is up, and this lock keeps others from making one.
    Mine(File),
    Shared(Cluster),
}

struct Testbed {
    cache: Cache,
    tools: Tools,
}

impl Testbed {
    async fn new() -> Result<Self> {
        if let Some(reason) = obstacle().await {
            bail!("the testbed cannot run here: {reason}");
        }
        Ok(Self { cache: Cache::open()?, tools: Tools::ensure(Set::Test, &progress).await? })
    }

    /// Takes the lock or joins a shared testbed. Waits while one is starting, ending or private.
    async fn claim(&self) -> Result<Claim> {
        let path = self.cache.path("owner.lock");
        let failure = || format!("failed to lock {}", path.display());
        let lock = File::create(&path).with_context(failure)?;
        let (started, mut announced) = (Instant::now(), false);
        while started.elapsed() < LONG_LIMIT {
            match lock.try_lock() {
                Ok(()) => return Ok(Claim::Mine(lock)),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error).with_context(failure),
            }
            let shared = fs::read(self.cache.run_dir().join(SHARED)).unwrap_or_default();
            if let Ok(cluster) = serde_json::from_slice(&shared) {
                return Ok(Claim::Shared(cluster));
            }
            if !std::mem::replace(&mut announced, true) {
                progress("Waiting for the testbed of another process");
            }
            sleep(CLAIM_POLL).await;
        }
        bail!("another process still holds {}; end it", path.display())
    }

    /// Creates the cluster, does `work` and removes everything. An interruption gives `None`.
    async fn own<T>(
        &self,
        lock: &File,
        work: impl AsyncFnOnce(&Cluster) -> Result<T>,
    ) -> Result<Option<T>> {
        let Self { cache, tools } = self;
        let mut interrupted = Box::pin(interruption()?);
        let debian = tokio::select! {
            debian = Debian::ensure(cache) => debian?,
            () = &mut interrupted => return Ok(None),
        };
        let engine = if engine::users_docker_runs().await {
            progress("Using the running Docker");
            Engine::users(tools.dir())
        } else {
            progress("Starting Docker in namespaces of its own");
            Engine::own(tools.dir(), debian.engine_programs(), cache.run_dir())
        };

        let mut keeper = Keeper::start(&engine, cache, lock).await?;
        let create_and_work = async {
            engine.ready().await?;
            node_image::provide(&engine, cache, &debian, tools).await?;
            work(&Cluster::create(engine, &cache.run_dir()).await?).await
        };
        let outcome = tokio::select! {
            // Check for Ctrl-C first: it also makes our children fail.
            biased;
            () = interrupted => Ok(None),
            error = keeper.exited() => Err(error),
            outcome = create_and_work => outcome.map(Some),
        };
        progress("Removing the testbed");
        let _ = fs::remove_file(cache.run_dir().join(SHARED));
        let removed = keeper.finish().await;
        outcome.and_then(|outcome| removed.map(|()| outcome))
    }

    /// Builds and loads the images, unless the nodes already have them.
    async fn load_images(&self, cluster: &Cluster, context: &BuildContext) -> Result<TestEnv> {
        let mut inputs = fs::read(context.binary()).context("failed to read the binary")?;
        inputs.extend(fs::read(context.dockerfile()).context("failed to read the Dockerfile")?);
        inputs.extend(fs::read(context.bashrc()).context("failed to read the shell's settings")?);
        let tag = format!("test-{}", short_hash(&inputs));
        let names = TARGETS.map(|(_, suffix)| format!("{REPOSITORY}/nigari{suffix}:{tag}"));

        let run_dir = self.cache.run_dir();
        let loaded = run_dir.join(format!("{tag}.loaded"));
        if !loaded.exists() {
            progress("Building and loading the images");
            for ((target, _), name) in TARGETS.iter().zip(&names) {
                let base = [("BASE_IMAGE", node_image::BASE)];
                quiet(&mut context.build(cluster.engine.docker(), target, name, &base)).await?;
            }
            let scratch = tempfile::tempdir_in(run_dir).context("the testbed is gone")?;
            let archive = scratch.path().join("images.tar");
            cluster.load(&names.each_ref().map(String::as_str), &archive).await?;
            cache::write(&loaded, "")?;
        }
        let [manager_image, runner_image, shell_image] = names;
        Ok(TestEnv {
            kubeconfig: cluster.kubeconfig.clone(),
            cluster_domain: cluster::DOMAIN.to_owned(),
            manager_image,
            runner_image,
            shell_image,
            foreign_image: node_image::FOREIGN.to_owned(),
            host_ip: cluster.host_ip,
        })
    }
}

/// Resolves on Ctrl-C, SIGTERM or a closed terminal, none of which ends the process from now on.
fn interruption() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).context("failed to listen for signals");
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hangup = listen(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}
