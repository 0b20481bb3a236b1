//! Builds the controller's parts, and runs its watches, passes and sweeps.

use std::{
    convert::identity,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::{StreamExt, future::join_all, stream::BoxStream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Api, Client,
    api::{ListParams, PartialObjectMeta},
    runtime::reflector::{self, store::Writer},
};
use nigari_api::{GuardPolicy, Reason, Run, Terraform, names::is_name};
use nigari_base::{egress::Egress, files::private_dir, probes::Readiness, process::when};
use nigari_kube_ext::{flux::FLUX_KINDS, key::Key, problem::Problem, scope::ClusterScope};
use nigari_recordings::RecordingStore;
use nigari_source::Sources;
use nigari_store::pinned;
use prometheus_client::registry::Registry;
use tokio::sync::{Notify, broadcast};
use tokio_util::sync::CancellationToken;

use crate::{
    act::Actor,
    archiver::Archiver,
    downloads::Downloads,
    events::Announcer,
    gains::events_and_gains,
    guards::Guards,
    handle::Handle,
    heavy::HeavyWork,
    inputs::InputReader,
    keeper::Keeper,
    metrics::Metrics,
    observe::Observer,
    passes,
    reconcile::Reconciler,
    run::{Queue, RunServices, RunTasks, Runners},
    schema::Schema,
    settings::Settings,
    status::StatusWriter,
    storage::Storage,
    sweep,
    sweep::Sweeper,
    traces::Traces,
    trust::Trust,
    usage_metrics::UsageMetrics,
    wake::Waker,
    watches::{
        Watches, follow_approvals, follow_events, follow_flux_kind, follow_inputs, follow_policies,
        follow_runs,
    },
};

const APPLY_LOG_LINES: usize = 1024;
const MANAGERS_PER_MACHINE: usize = 8;

/// The `Terraform` controller, ready to run.
pub struct Controller {
    handle: Handle,
    watches: Watches,
    sweeper: Sweeper,
    /// Keeps other managers on this machine out of the source cache.
    cache_lock: File,
    objects: Writer<PartialObjectMeta<Terraform>>,
    runs: Writer<PartialObjectMeta<Run>>,
    policies: Writer<GuardPolicy>,
    woken: BoxStream<'static, Key>,
    readiness: Readiness,
}

impl Controller {
    /// Loads the installation's keys. A standby may do this: nothing acts before [`Self::run`].
    pub async fn new(
        client: Client,
        settings: Settings,
        registry: &mut Registry,
        readiness: Readiness,
    ) -> Result<Self, Problem> {
        let trust = Arc::new(Trust::load(&client, &settings).await?);
        check_selector(&client, &settings).await?;
        let (waker, woken) = Waker::new();
        let on_fetch = waker.clone();
        let action = format!("use the data directory {} (--data-dir)", settings.data_dir.display());
        let (cache_dir, cache_lock) = lock_cache_dir(&settings.data_dir)
            .map_err(Problem::of(Reason::ArtifactFailed, action))?;
        let open =
            |it| Archiver::new(it, cache_dir.with_extension("outbox"), registry).map(Arc::new);
        let archiver = settings.behaviour.archive.clone().map(open).transpose();
        let archiver =
            archiver.map_err(Problem::of(Reason::StorageFailed, "use the archive's outbox"))?;
        let downloads = Arc::new(Downloads::new(cache_dir.join("downloads"), &settings));
        let source_share = settings.behaviour.share(settings.behaviour.source_budget);
        let artifact_host = settings.behaviour.artifact_host.iter();
        let trusted_hosts =
            artifact_host.map(|it| it.rsplit_once(':').map_or(&**it, |it| it.0).into());
        let source_settings = nigari_source::Settings {
            dir: cache_dir,
            allow_file_urls: settings.process().is_some(),
            limits: nigari_source::archive::Limits::default(),
            egress: Egress { trusted_hosts: trusted_hosts.collect(), ..settings.egress() },
            share: source_share.clone(),
        };
        let sources = Sources::new(source_settings, move |subscriber| {
            let mut parts = subscriber.split('/').map(str::to_owned);
            // A subscriber that is no object has no valid name.
            if let Some((namespace, name)) = parts.next().zip(parts.next().filter(|it| is_name(it)))
            {
                on_fetch.wake(&Key { namespace, name });
            }
        });
        let ((object_store, objects), (unfinished_runs, runs)) =
            (reflector::store(), reflector::store());
        let (policy_store, policies) = reflector::store();
        let program = match settings.process() {
            Some(process) => process.program.clone(),
            None => std::env::current_exe()
                .map_err(Problem::of(Reason::GuardFailed, "find this program"))?,
        };
        let sources =
            sources.map_err(Problem::of(Reason::ArtifactFailed, "prepare the source cache"))?;
        let sources = sources.with_loader(pinned::loader(client.clone()));
        let (settings, behaviour) = (Arc::new(settings.clone()), settings.behaviour);
        let cluster = ClusterScope {
            client: client.clone(),
            namespace: settings.namespace.clone(),
            allow_cross_namespace_refs: settings.allow_cross_namespace_refs,
        };
        let schema = Schema::follow(&client, readiness.clone());
        let guards = Arc::new(Guards::new(policy_store, program));
        let storage = Arc::new(Storage::new(&behaviour, &settings.trust_namespace));
        let heavy = HeavyWork::new();
        let keeper = Arc::new(Keeper {
            cluster: cluster.clone(),
            settings: settings.clone(),
            storage: storage.clone(),
            archiver: archiver.clone(),
        });
        let recordings = Arc::new(RecordingStore::new(client.clone(), settings.recording()));
        let queue = Queue::new(&settings);
        let runners = Arc::new(Runners::new(&client, &settings, trust.clone()));
        let announcer = Arc::new(Announcer::new(
            client,
            behaviour.events_address,
            behaviour.console_url,
            archiver,
        ));
        let (metrics, apply_log) =
            (Metrics::register(registry), broadcast::Sender::new(APPLY_LOG_LINES));
        registry.register_collector(Box::new(UsageMetrics {
            queue: queue.clone(),
            storage: storage.clone(),
            sources: sources.clone(),
            source_share,
            downloads: downloads.clone(),
        }));

        let tasks = Arc::new(RunTasks::new(RunServices {
            cluster: cluster.clone(),
            settings: settings.clone(),
            trust: trust.clone(),
            runners: runners.clone(),
            guards: guards.clone(),
            downloads,
            sources: sources.clone(),
            traces: Traces::from_env()
                .map_err(|why| Problem::permanent(Reason::InvalidSpec, why))?,
            queue,
            heavy: heavy.clone(),
            keeper: keeper.clone(),
            recordings: recordings.clone(),
            waker: waker.clone(),
            metrics: metrics.clone(),
            announcer: announcer.clone(),
            apply_log: apply_log.clone(),
        }));
        let actor = Arc::new(Actor {
            cluster: cluster.clone(),
            settings: settings.clone(),
            runs: tasks.clone(),
            runners: runners.clone(),
            fingerprint_key: trust.fingerprint_key.clone(),
            metrics: metrics.clone(),
            storage: storage.clone(),
            keeper,
            announcer: announcer.clone(),
        });
        let reconciler = Arc::new(Reconciler {
            inputs: InputReader {
                cluster: cluster.clone(),
                settings: settings.clone(),
                sources,
                fingerprint_key: trust.fingerprint_key.clone(),
                revisions: Default::default(),
                flux_reads: Default::default(),
            },
            observer: Observer {
                cluster: cluster.clone(),
                settings: settings.clone(),
                guards,
                runs: tasks.clone(),
                unfinished_runs: unfinished_runs.clone(),
                began: Default::default(),
                watched_version: Default::default(),
                draining: CancellationToken::new(),
            },
            actor: actor.clone(),
            status: StatusWriter { cluster: cluster.clone(), announcer, metrics },
            cluster: cluster.clone(),
            schema: schema.clone(),
            waker: waker.clone(),
            runs: tasks,
            heavy,
            failures: Default::default(),
        });
        Ok(Self {
            handle: Handle { reconciler, objects: object_store.clone(), apply_log },
            watches: Watches { cluster: cluster.clone(), schema, waker, storage },
            sweeper: Sweeper {
                cluster,
                settings,
                runners,
                actor,
                objects: object_store,
                unfinished_runs,
                recordings,
            },
            cache_lock,
            objects,
            runs,
            policies,
            woken: woken.boxed(),
            readiness,
        })
    }

    /// A way to reach the controller once it runs.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until it is dropped. Dropping it stops all work at once, and leaves the runners
    /// running.
    pub async fn run(self) {
        let Self {
            handle: Handle { reconciler, .. },
            watches,
            sweeper,
            cache_lock: _cache_lock,
            objects,
            runs,
            policies,
            woken,
            readiness,
        } = self;
        let _abandon_runs = AbandonRunsOnDrop(reconciler.runs.clone());
        let (cluster, settings) = (&watches.cluster, &sweeper.settings);
        readiness.report("Terraform objects", Some("not listed yet".to_owned()));
        watches.schema.served().await;

        let (object_gone, shard) = (Notify::new(), &settings.behaviour.shard);
        let flux = FLUX_KINDS.map(|kind| follow_flux_kind(&watches, kind));
        let upkeep = async {
            watches.schema.until_complete().await;
            let _ = tokio::join!(
                sweeper.objects.wait_until_ready(),
                sweeper.unfinished_runs.wait_until_ready(),
                reconciler.observer.guards.policies.wait_until_ready()
            );
            readiness.report("Terraform objects", None);
            shard.restarting(identity, |it| sweep::keep_sweeping(&sweeper, it, &object_gone)).await;
        };
        let secrets = events_and_gains::<PartialObjectMeta<Secret>>;
        let config_maps = events_and_gains::<PartialObjectMeta<ConfigMap>>;
        tokio::select! {
            () = passes::run(&reconciler, objects, woken, &object_gone) => {}
            () = shard.restarting(identity, |_| sweep::keep_trimming(&sweeper)) => {}
            () = shard.restarting(identity, |it| sweep::keep_copying(&sweeper, it, &reconciler.heavy)) => {}
            () = when(sweeper.actor.keeper.archiver.as_ref(), |it| it.keep_sending(cluster, shard)) => {}
            () = follow_runs(&watches, runs) => {}
            () = reconciler.runs.keep_pools() => {}
            () = follow_policies(&watches, policies) => {}
            () = follow_approvals(&watches) => {}
            () = follow_inputs(&watches, "Namespace", Api::<PartialObjectMeta<Namespace>>::all(cluster.client.clone())) => {}
            () = follow_events(&watches, "Secret", secrets("Secret", cluster, settings, Default::default())) => {}
            () = follow_events(&watches, "ConfigMap", config_maps("ConfigMap", cluster, settings, Default::default())) => {}
            // A dependency may have the label of another shard.
            () = follow_inputs(&watches, "Terraform", cluster.watched::<PartialObjectMeta<Terraform>>()),
                if settings.behaviour.label_selector.is_some() => {}
            _ = join_all(flux) => {}
            () = upkeep => {}
        }
    }
}

/// Rejects an invalid selector at startup. A watch would retry it forever.
async fn check_selector(client: &Client, settings: &Settings) -> Result<(), Problem> {
    let Some(selector) = &settings.behaviour.label_selector else { return Ok(()) };
    let secrets = Api::<Secret>::namespaced(
        client.clone(),
        settings.namespace.as_deref().unwrap_or("default"),
    );
    match secrets.list_metadata(&ListParams::default().labels(selector).limit(1)).await {
        Err(error) if nigari_kube_ext::errors::is_status(&error, 400) => {
            Err(Problem::api(Reason::InvalidSpec, "use --watch-label-selector")(error))
        }
        _ => Ok(()),
    }
}

/// Managers on one machine share their runners' directories, but each needs a source cache of its
/// own.
fn lock_cache_dir(data_dir: &Path) -> io::Result<(PathBuf, File)> {
    private_dir(data_dir)?;
    for number in 0..MANAGERS_PER_MACHINE {
        let dir = data_dir.join(format!("sources-{number}"));
        let lock = File::create(dir.with_extension("lock"))?;
        if lock.try_lock().is_ok() {
            return Ok((dir, lock));
        }
    }
    Err(io::Error::other(format!("{MANAGERS_PER_MACHINE} managers use it already")))
}

struct AbandonRunsOnDrop(Arc<RunTasks>);

impl Drop for AbandonRunsOnDrop {
    fn drop(&mut self) {
        self.0.abandon_all();
    }
}
