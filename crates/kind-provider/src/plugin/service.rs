//! The protocol's calls, passed on to the resources.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Request, Response, Status};

use super::{
    schema::{BOOL, Block, Use},
    value::{UNKNOWN, decode, encode},
    wire::{self, provider_server::Provider},
};
use crate::resources::{ALL, Apply, Plan, Resource};

/// The schema version of every resource. tehcyx/kind's version 0 has a compatible format.
const STATE_VERSION: i64 = 1;
const ERROR: i32 = 1;
const WARNING: i32 = 2;

type Answer<T> = Result<Response<T>, Status>;

#[derive(Default)]
pub struct Service {
    preserve_data: AtomicBool,
    stop: CancellationToken,
    applies: TaskTracker,
}

impl Service {
    pub async fn wind_down(&self) {
        self.stop.cancel();
        self.applies.close();
        self.applies.wait().await;
    }
}

fn resource(kind: &str) -> Result<&'static dyn Resource> {
    let found = ALL.iter().find(|(name, _)| *name == kind).map(|(_, resource)| *resource);
    found.ok_or_else(|| anyhow!("the kind provider has no resource {kind}"))
}

fn failure(kind: &str, verb: &str, error: &anyhow::Error) -> Vec<wire::Diagnostic> {
    let summary = format!("Cannot {verb} {kind}");
    vec![wire::Diagnostic { severity: ERROR, summary, detail: format!("{error:#}") }]
}

fn state(kind: &str, verb: &str, outcome: Result<Value>) -> Answer<wire::State> {
    let conformed = outcome.and_then(|value| Ok(resource(kind)?.schema().conform(&value)));
    Ok(Response::new(match conformed {
        Ok(value) => wire::State { state: encode(&value), diagnostics: Vec::new() },
        Err(error) => wire::State { state: None, diagnostics: failure(kind, verb, &error) },
    }))
}

#[tonic::async_trait]
impl Provider for Service {
    async fn get_provider_schema(&self, _: Request<wire::Empty>) -> Answer<wire::Schemas> {
        let schema = |block| wire::Schema { version: STATE_VERSION, block: Some(block) };
        Ok(Response::new(wire::Schemas {
            provider: Some(schema(Block::default().with(Use::Optional, BOOL, "preserve_data"))),
            resources: ALL
                .iter()
                .map(|(name, it)| (name.to_string(), schema(it.schema())))
                .collect(),
            capabilities: Some(wire::Capabilities { plan_destroy: true }),
        }))
    }

    async fn validate_provider_config(&self, _: Request<wire::Empty>) -> Answer<wire::Empty> {
        Ok(Response::new(Default::default()))
    }

    async fn get_functions(&self, _: Request<wire::Empty>) -> Answer<wire::Empty> {
        Ok(Response::new(Default::default()))
    }

    async fn stop_provider(&self, _: Request<wire::Empty>) -> Answer<wire::Empty> {
        self.stop.cancel();
        Ok(Response::new(Default::default()))
    }

    async fn configure_provider(
        &self,
        request: Request<wire::Configuration>,
    ) -> Answer<wire::Verdict> {
        let config = decode(request.into_inner().config)
            .map_err(|it| Status::invalid_argument(it.to_string()))?;
        // An unknown value counts as true, so that data is kept.
        let preserve = config["preserve_data"] == true || config["preserve_data"] == UNKNOWN;
        self.preserve_data.store(preserve, Ordering::Relaxed);
        Ok(Response::new(Default::default()))
    }

    async fn validate_resource_config(
        &self,
        request: Request<wire::Validation>,
    ) -> Answer<wire::Verdict> {
        let wire::Validation { kind, config } = request.into_inner();
        let checked = decode(config).and_then(|config| resource(&kind)?.validate(&config));
        let diagnostics = checked.err().map(|error| failure(&kind, "accept this", &error));
        Ok(Response::new(wire::Verdict { diagnostics: diagnostics.unwrap_or_default() }))
    }

    async fn upgrade_resource_state(&self, request: Request<wire::Stored>) -> Answer<wire::State> {
        let wire::Stored { kind, version, state: raw } = request.into_inner();
        let read = || {
            ensure!(version <= STATE_VERSION, "a newer Nigari wrote this state; upgrade");
            Ok(serde_json::from_slice(&raw.unwrap_or_default().json)?)
        };
        state(&kind, "read the state of", read())
    }

    async fn read_resource(&self, request: Request<wire::Reading>) -> Answer<wire::State> {
        let wire::Reading { kind, state: prior } = request.into_inner();
        let read = async { resource(&kind)?.read(decode(prior)?).await };
        state(&kind, "refresh", read.await)
    }

    async fn import_resource_state(
        &self,
        request: Request<wire::Import>,
    ) -> Answer<wire::Imported> {
        let wire::Import { kind, id } = request.into_inner();
        let wire::State { state, diagnostics } =
            state(&kind, "import", resource(&kind).and_then(|it| it.import(&id)))?.into_inner();
        let resources = state.map(|state| wire::ImportedResource { kind, state: Some(state) });
        Ok(Response::new(wire::Imported {
            resources: resources.into_iter().collect(),
            diagnostics,
        }))
    }

    async fn plan_resource_change(&self, request: Request<wire::Change>) -> Answer<wire::Planned> {
        let wire::Change { kind, prior, next } = request.into_inner();
        let planned = async {
            let resource = resource(&kind)?;
            let mut plan = Plan {
                prior: decode(prior)?,
                next: decode(next)?,
                preserve_data: self.preserve_data.load(Ordering::Relaxed),
                ..Plan::default()
            };
            resource.plan(&mut plan).await?;
            if plan.next != plan.prior {
                resource.schema().leave_open(&mut plan.next);
            }
            let path = |name: &&str| wire::Path {
                steps: vec![wire::Step { attribute: name.to_string() }],
            };
            let warning =
                |(summary, detail)| wire::Diagnostic { severity: WARNING, summary, detail };
            anyhow::Ok(wire::Planned {
                state: encode(&plan.next),
                requires_replace: plan.replace.iter().map(path).collect(),
                diagnostics: plan.warnings.into_iter().map(warning).collect(),
            })
        };
        Ok(Response::new(planned.await.unwrap_or_else(|error| wire::Planned {
            diagnostics: failure(&kind, "plan", &error),
            ..Default::default()
        })))
    }

    async fn apply_resource_change(&self, request: Request<wire::Change>) -> Answer<wire::Applied> {
        let wire::Change { kind, prior, next } = request.into_inner();
        let parsed = || anyhow::Ok((resource(&kind)?, decode(prior)?, decode(next)?));
        let (resource, prior, next) =
            parsed().map_err(|it| Status::invalid_argument(it.to_string()))?;
        let (preserve_data, stop) = (self.preserve_data.load(Ordering::Relaxed), self.stop.clone());
        // In a separate task, so that it can clean up even if OpenTofu dies.
        let applied = self.applies.spawn(async move {
            let mut apply = Apply { kept: prior.clone(), prior, next, preserve_data, stop };
            let (state, diagnostics) = match resource.apply(&mut apply).await {
                Ok(()) => (apply.next, Vec::new()),
                Err(error) => (apply.kept, failure(&kind, "apply", &error)),
            };
            wire::Applied { state: encode(&resource.schema().conform(&state)), diagnostics }
        });
        applied.await.map(Response::new).map_err(|error| Status::internal(error.to_string()))
    }
}
