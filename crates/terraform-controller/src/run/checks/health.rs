//! Health checks. No message holds an address or an answer, since either may come from a secret.

use std::time::Duration;

use nigari_api::{
    Reason,
    terraform::{HealthCheck, HealthProtocol, spec_duration},
};
use nigari_base::{files::blocking, spool::Spool};
use nigari_kube_ext::problem::Problem;
use nigari_template::INLINE_START;
use tokio::{net::TcpStream, time::timeout};
use url::Url;

use super::{client_for, complaint};
use crate::{model::as_template_data, run::task::Task, settings::Settings};

const DEFAULT_LIMIT: Duration = Duration::from_secs(20);
const LONGEST_LIMIT: Duration = Duration::from_mins(10);

impl Task<'_> {
    /// Runs the checks in order, up to the first that fails.
    pub(super) async fn run_health_checks(&self, outputs: Option<Spool>) -> Result<(), Problem> {
        for check in self.object.spec.health_checks.iter().flatten() {
            let limit = check.timeout.as_ref().and_then(|text| spec_duration("", text).ok());
            let limit =
                limit.filter(|limit| !limit.is_zero()).unwrap_or(DEFAULT_LIMIT).min(LONGEST_LIMIT);
            let probed = match self.target_of(check, outputs.as_ref()).await? {
                Ok(target) => timeout(limit, probe(&self.services.settings, check, &target, limit))
                    .await
                    .unwrap_or(Err(format!("no answer within {limit:?}"))),
                Err(why) => Err(why),
            };
            probed.map_err(|why| {
                Problem::transient(
                    Reason::Unhealthy,
                    format!("Health check {} failed: {why}", check.name),
                )
            })?;
        }
        Ok(())
    }

    /// The check's address or URL. The inner error is its template's.
    async fn target_of(
        &self,
        check: &HealthCheck,
        outputs: Option<&Spool>,
    ) -> Result<Result<String, String>, Problem> {
        let is_tcp = check.protocol == HealthProtocol::Tcp;
        let template = if is_tcp { &check.address } else { &check.url }.clone().unwrap_or_default();
        if !template.contains(INLINE_START) {
            return Ok(Ok(template));
        }
        let turn = self.turn();
        turn.take().await;
        let failed = || Problem::of(Reason::Unhealthy, "render a health check");
        let outputs = outputs.map_or(Ok(b"{}".into()), Spool::read).map_err(failed())?;
        let data = as_template_data(&self.object, &outputs)?;
        let rendered = blocking(move || Ok(nigari_template::inline(&template, &data))).await;
        Ok(rendered.map_err(failed())?.map_err(|error| match error {
            nigari_template::Error::Execution(_) => "its template fails on the outputs".to_owned(),
            error => format!("cannot render its template: {error}"),
        }))
    }
}

async fn probe(
    settings: &Settings,
    check: &HealthCheck,
    target: &str,
    limit: Duration,
) -> Result<(), String> {
    if check.protocol == HealthProtocol::Tcp {
        let addresses = settings.egress().resolve(target.trim()).await;
        let addresses = addresses.map_err(|refusal| refusal.to_string())?;
        return TcpStream::connect(&addresses[..])
            .await
            .map(drop)
            .map_err(|error| error.to_string());
    }
    let url = Url::parse(target).map_err(|error| format!("its URL is not valid: {error}"))?;
    let client = client_for(settings, &url, limit, |builder| builder).await?;
    match client.get(url).send().await.map_err(complaint)?.status() {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(format!("the answer was {status}")),
    }
}
