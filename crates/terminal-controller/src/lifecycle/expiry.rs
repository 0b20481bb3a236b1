//! Deleting a Terminal whose heartbeats have stopped, or that has reached its maximum age.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Reason,
    terminal::{LAST_HEARTBEAT, Terminal},
};
use tokio::time::timeout;

use super::{Latest, delete, workers::Workers};
use crate::{config::Config, context::Context};

const RETRY: Duration = Duration::from_secs(2);

pub async fn run(context: &Context, workers: &Workers, mut latest: Latest) {
    loop {
        let terminal = latest.borrow_and_update().clone();
        if terminal.metadata.deletion_timestamp.is_some() {
            return;
        }
        let (end, why) = end_of(&terminal, &context.config);
        let left = Duration::try_from(end.duration_since(Timestamp::now())).unwrap_or_default();
        if left.is_zero() {
            let _turn = workers.expiries.acquire().await;
            match delete(context, &terminal).await {
                Ok(()) => return context.announce(&terminal, Reason::Deleting, why).await,
                Err(failure) if failure.is(&[409]) => {}
                Err(failure) => tracing::warn!(name = terminal.name_any(), "{failure}"),
            }
        }
        let pause = if left.is_zero() { RETRY } else { left };
        if let Ok(Err(_gone)) = timeout(pause, latest.changed()).await {
            return;
        }
    }
}

fn end_of(terminal: &Terminal, config: &Config) -> (Timestamp, String) {
    let after =
        |start: Timestamp, span: Duration| start.checked_add(span).unwrap_or(Timestamp::MAX);
    let heartbeat = terminal.annotations().get(LAST_HEARTBEAT).and_then(|text| text.parse().ok());
    let Some(heartbeat) = heartbeat else {
        return (Timestamp::UNIX_EPOCH, "The Terminal has no heartbeat".to_owned());
    };
    let life = config.controllers.terminal_heartbeat.time_to_live.0;
    let silent = (after(heartbeat, life), format!("There was no heartbeat for {life:?}"));
    match terminal.creation_timestamp().zip(config.policy.max_age) {
        Some((created, age)) if after(created.0, age.0) < silent.0 => (
            after(created.0, age.0),
            format!("The Terminal has reached policy.maxAge, {:?}", age.0),
        ),
        _ => silent,
    }
}
