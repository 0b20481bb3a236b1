//! `kind_certificates`: an authority for one domain, and a wildcard certificate from it.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use nigari_pki::Authority;
use serde_json::Value;

use super::{Apply, Plan, Resource, known};
use crate::plugin::{
    schema::{Block, STRING, Use},
    value::text,
};

/// Browsers refuse a longer validity.
const VALIDITY: Duration = Duration::from_hours(24 * 397);
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(24 * 30);

pub struct Certificates;

#[tonic::async_trait]
impl Resource for Certificates {
    fn schema(&self) -> Block {
        Block::default()
            .with(Use::Required, STRING, "domain")
            .with(Use::Computed, STRING, "ca_cert_pem wildcard_cert_pem wildcard_expires_at")
            .with(Use::Secret, STRING, "ca_key_pem wildcard_key_pem")
    }

    fn validate(&self, config: &Value) -> Result<()> {
        ensure!(
            known(&config["domain"]).is_none_or(nigari_api::names::is_name),
            "domain must be a lower-case DNS name"
        );
        Ok(())
    }

    async fn plan(&self, plan: &mut Plan) -> Result<()> {
        plan.replace_if_changed(&["domain"]);
        let end = text(&plan.prior["wildcard_expires_at"]).parse::<Timestamp>();
        if plan.is_update()
            && end.is_ok_and(|end| end.duration_since(Timestamp::now()) < RENEW_BEFORE)
        {
            for name in ["wildcard_cert_pem", "wildcard_key_pem", "wildcard_expires_at"] {
                plan.next[name] = Value::Null;
            }
        }
        Ok(())
    }

    async fn apply(&self, Apply { prior, next, .. }: &mut Apply) -> Result<()> {
        if next.is_null() {
            return Ok(());
        }
        let (domain, now) = (text(&next["domain"]).to_owned(), Timestamp::now());
        let authority = match prior.is_null() {
            true => Authority::generate_for_domain(&domain, now)?,
            false => Authority::load(text(&prior["ca_cert_pem"]), text(&prior["ca_key_pem"]))?,
        };
        if prior.is_null() {
            next["ca_cert_pem"] = authority.certificate().into();
            next["ca_key_pem"] = authority.key().into();
        }
        let leaf = authority.issue_server(&[&format!("*.{domain}"), &domain], now, VALIDITY)?;
        next["wildcard_cert_pem"] = leaf.certificate.into();
        next["wildcard_key_pem"] = leaf.key.into();
        next["wildcard_expires_at"] = format!("{:.0}", now.checked_add(VALIDITY)?).into();
        Ok(())
    }
}
