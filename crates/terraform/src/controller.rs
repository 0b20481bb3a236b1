//! Wiring: the watches, and the workers that pass over objects.

use std::{
    fs::{DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    StreamExt, TryStreamExt,
    future::{join_all, ready},
    stream::BoxStream,
};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PartialObjectMeta},
    runtime::{
        WatchStreamExt,
        controller::{Action, Config},
        reflector::{self, store::Writer},
        watcher::{self, Event},
    },
};
use nigari_api::{GuardPolicy, Run, Terraform};
use nigari_operator::probes::Readiness;
use nigari_source::Sources;
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Notify, broadcast},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Handle, Settings,
    attend::Attendants,
    context::{Context, Key},
    downloads::Downloads,
    guards::Guards,
    metrics::Metrics,
    notify::Notifier,
    observe::FLUX_KINDS,
    problem::{Problem, reason},
    reconcile::{ERROR_RETRY, reconcile},
    runners::Runners,
    schema::Schema,
    sweep,
    trust::Trust,
    wake::Waker,
    watches::{
        follow_approvals, follow_flux_kind, follow_inputs, follow_policies, follow_runs, slim,
    },
};

/// Passes never wait for a run, so a few workers serve any number of objects.
const WORKERS: u16 = 16;
/// Long enough to store the largest plan.
const PASS_LIMIT: Duration = Duration::from_mins(15);
const APPLY_LOG_LINES: usize = 1024;
const MANAGERS_PER_MACHINE: usize = 8;

/// The `Terraform` controller, ready to run.
pub struct Controller {
    context: Arc<Context>,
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
        let (cache_dir, cache_lock) = claim_cache(&settings.data_dir)
            .map_err(Problem::of(reason::ARTIFACT_FAILED, action))?;
        let downloads =
            Downloads::new(cache_dir.join("downloads"), settings.behaviour.downloads.clone());
        let source_settings = nigari_source::Settings {
            dir: cache_dir,
            allow_file_urls: settings.process().is_some(),
            limits: nigari_source::archive::Limits::default(),
        };
        let sources = Sources::new(source_settings, move |subscriber| {
            let mut parts = subscriber.split('/').map(str::to_owned);
            if let Some((namespace, name)) = parts.next().zip(parts.next()) {
                on_fetch.wake(&Key { namespace, name });
            }
        });
        let ((object_store, objects), (unfinished_runs, runs)) =
            (reflector::store(), reflector::store());
        let (policy_store, policies) = reflector::store();
        let program = match settings.process() {
            Some(process) => process.program.clone(),
            None => std::env::current_exe()
                .map_err(Problem::of(reason::GUARD_FAILED, "find this program"))?,
        };
        let context = Context {
            guards: Guards::new(policy_store, program),
            schema: Schema::follow(&client, readiness.clone()),
            sources: sources
                .map_err(Problem::of(reason::ARTIFACT_FAILED, "prepare the source cache"))?,
            runners: Runners::new(&client, &settings, trust.clone()),
            attendants: Attendants::new(&settings),
            downloads,
            revisions: Default::default(),
            flux_reads: Default::default(),
            began: Default::default(),
            metrics: Metrics::register(registry),
            notifier: Notifier::new(settings.behaviour.events_address.clone()),
            apply_log: broadcast::Sender::new(APPLY_LOG_LINES),
            _cache_lock: cache_lock,
            draining: CancellationToken::new(),
            objects: object_store,
            unfinished_runs,
            client,
            settings,
            trust,
            waker,
        };
        Ok(Self {
            context: Arc::new(context),
            objects,
            runs,
            policies,
            woken: woken.boxed(),
            readiness,
        })
    }

    /// A way to reach the controller once it runs.
    pub fn handle(&self) -> Handle {
        Handle(self.context.clone())
    }

    /// Works until it is dropped. From that moment it does nothing more, and runs go on without it.
    pub async fn run(self) {
        let Self { context, objects, runs, policies, woken, readiness } = self;
        let _detach = Detach(context.clone());
        readiness.report("Terraform objects", Some("not listed yet".to_owned()));
        context.schema.served().await;

        let object_gone = Arc::new(Notify::new());
        let flux = FLUX_KINDS.map(|kind| follow_flux_kind(&context, kind));
        let upkeep = async {
            context.schema.whole().await;
            let _ = tokio::join!(
                context.objects.wait_until_ready(),
                context.unfinished_runs.wait_until_ready(),
                context.guards.policies.wait_until_ready()
            );
            readiness.report("Terraform objects", None);
            let mut ticks = tokio::time::interval(context.settings.sweep_interval);
            loop {
                tokio::select! {
                    _ = ticks.tick() => sweep::sweep(&context).await,
                    // The next sweep does the same, and reports any failure.
                    () = object_gone.notified() => drop(sweep::runs(&context).await),
                }
            }
        };
        tokio::select! {
            () = work(&context, objects, woken, object_gone.clone()) => {}
            () = follow_runs(&context, runs) => {}
            () = follow_policies(&context, policies) => {}
            () = follow_approvals(&context) => {}
            () = follow_inputs(&context, "Namespace", Api::<PartialObjectMeta<Namespace>>::all(context.client.clone())) => {}
            () = follow_inputs(&context, "Secret", context.watched::<PartialObjectMeta<Secret>>()) => {}
            () = follow_inputs(&context, "ConfigMap", context.watched::<PartialObjectMeta<ConfigMap>>()) => {}
            // A dependency may belong to another shard.
            () = follow_inputs(&context, "Terraform", context.watched::<PartialObjectMeta<Terraform>>()),
                if context.settings.behaviour.label_selector.is_some() => {}
            _ = join_all(flux) => {}
            () = upkeep => {}
        }
    }
}

/// A watch with a bad selector would only fail again and again.
async fn check_selector(client: &Client, settings: &Settings) -> Result<(), Problem> {
    let Some(selector) = &settings.behaviour.label_selector else { return Ok(()) };
    let secrets = Api::<Secret>::namespaced(
        client.clone(),
        settings.namespace.as_deref().unwrap_or("default"),
    );
    match secrets.list_metadata(&ListParams::default().labels(selector).limit(1)).await {
        Err(error) if nigari_operator::is_status(&error, 400) => {
            Err(Problem::api(reason::INVALID_SPEC, "use --watch-label-selector")(error))
        }
        _ => Ok(()),
    }
}

/// Managers on one machine share their runners' directories, but each needs a source cache of its
/// own.
fn claim_cache(data_dir: &Path) -> io::Result<(PathBuf, File)> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    for number in 0..MANAGERS_PER_MACHINE {
        let dir = data_dir.join(format!("sources-{number}"));
        let lock = File::create(dir.with_extension("lock"))?;
        if lock.try_lock().is_ok() {
            return Ok((dir, lock));
        }
    }
    Err(io::Error::other(format!("{MANAGERS_PER_MACHINE} managers use it already")))
}

struct Detach(Arc<Context>);

impl Drop for Detach {
    fn drop(&mut self) {
        self.0.attendants.abandon_all();
    }
}

async fn work(
    context: &Arc<Context>,
    store: Writer<PartialObjectMeta<Terraform>>,
    woken: BoxStream<'static, Key>,
    object_gone: Arc<Notify>,
) {
    let watching = context.clone();
    let label_selector = context.settings.behaviour.label_selector.clone();
    let is_shard = label_selector.is_some();
    let objects = watcher::watcher(
        context.watched(),
        watcher::Config { label_selector, ..Default::default() },
    )
    .default_backoff()
    .modify(slim)
    .reflect(store)
    .inspect_ok(move |event| {
        if let Event::Apply(object) | Event::InitApply(object) | Event::Delete(object) = event {
            watching.waker.changed(&("Terraform", Key::of(object)));
        }
        if let Event::Delete(object) = event {
            watching.forget(&Key::of(object));
            // It may only have moved, and then its new shard sees the run through.
            if is_shard {
                watching.attendants.abandon(object.metadata.uid.as_ref());
            }
            object_gone.notify_one();
        }
    })
    .applied_objects();
    let pass = |object: Arc<PartialObjectMeta<Terraform>>, context: Arc<Context>| async move {
        let overdue = |_| {
            Problem::passing(
                reason::RECONCILIATION_FAILED,
                format!("A pass took over {PASS_LIMIT:?}"),
            )
        };
        let pass = async {
            // Without these lists, a guard or a run that an earlier manager left open could be missed.
            if context.schema.problem().is_none() {
                let _ = context.unfinished_runs.wait_until_ready().await;
                let _ = context.guards.policies.wait_until_ready().await;
            }
            let (key, started) = (Key::of(&*object), Instant::now());
            let outcome = reconcile(&context, &key).await;
            if context.objects.get(&key.reference()).is_some() {
                context.metrics.passed(&key, started.elapsed());
            }
            outcome
        };
        timeout(PASS_LIMIT, pass).await.map_err(overdue)?
    };
    let retry = |object: Arc<PartialObjectMeta<Terraform>>, problem: &Problem, _| {
        tracing::warn!(namespace = object.namespace(), name = object.name_any(), "{problem}");
        Action::requeue(ERROR_RETRY)
    };
    kube::runtime::Controller::for_stream(objects, context.objects.clone())
        .with_config(Config::default().concurrency(WORKERS))
        .reconcile_on(woken.map(|key| key.reference()))
        .reconcile_all_on(context.schema.changes())
        .run(pass, retry, context.clone())
        .for_each(|outcome| {
            if let Err(kube::runtime::controller::Error::QueueError(error)) = outcome {
                tracing::warn!("failed to watch Terraform objects: {error}");
            }
            ready(())
        })
        .await;
}
