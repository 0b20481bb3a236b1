//! Health checks. No message holds an address or an answer, since either may come from a secret.

use std::time::Duration;

use nigari_api::{
    Reason, Terraform,
    terraform::{HealthCheck, HealthProtocol, spec_duration},
};
use nigari_base::files::blocking;
use nigari_kube_ext::problem::Problem;
use serde_json::Value;
use tokio::{net::TcpStream, time::timeout};
use url::Url;

use super::egress;
use crate::{model::as_template_data, settings::Settings};

const DEFAULT_LIMIT: Duration = Duration::from_secs(20);
const LONGEST_LIMIT: Duration = Duration::from_mins(10);

/// Runs the checks in order, up to the first that fails.
pub(super) async fn check(
    settings: &Settings,
    object: &Terraform,
    outputs: &[u8],
) -> Result<(), Problem> {
    let data = as_template_data(object, outputs)?;
    for check in object.spec.health_checks.iter().flatten() {
        let limit = check.timeout.as_ref().and_then(|text| spec_duration("", text).ok());
        let limit =
            limit.filter(|limit| !limit.is_zero()).unwrap_or(DEFAULT_LIMIT).min(LONGEST_LIMIT);
        let probed = timeout(limit, probe(settings, check, data.clone(), limit)).await;
        probed.unwrap_or(Err(format!("no answer within {limit:?}"))).map_err(|why| {
            Problem::transient(
                Reason::Unhealthy,
                format!("Health check {} failed: {why}", check.name),
            )
        })?;
    }
    Ok(())
}

async fn probe(
    settings: &Settings,
    check: &HealthCheck,
    data: Value,
    limit: Duration,
) -> Result<(), String> {
    let is_tcp = check.protocol == HealthProtocol::Tcp;
    let template = if is_tcp { &check.address } else { &check.url }.clone().unwrap_or_default();
    let rendered = blocking(move || Ok(nigari_template::inline(&template, &data))).await;
    let target = rendered.map_err(|error| error.to_string())?.map_err(|error| match error {
        nigari_template::Error::Execution(_) => "its template fails on the outputs".to_owned(),
        error => format!("cannot render its template: {error}"),
    })?;
    if is_tcp {
        let addresses = egress::resolve(settings, target.trim()).await?;
        return TcpStream::connect(&addresses[..])
            .await
            .map(drop)
            .map_err(|error| error.to_string());
    }
    let url = Url::parse(&target).map_err(|error| format!("its URL is not valid: {error}"))?;
    let client = egress::client_for(settings, &url, limit, |builder| builder).await?;
    match client.get(url).send().await.map_err(egress::complaint)?.status() {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(format!("the answer was {status}")),
    }
}
