//! Leader election on a Lease.
//!
//! Clocks of different machines are never compared. A candidate takes over when it has itself seen
//! the Lease unchanged for its whole duration. A leader gives up a shorter time after it *began*
//! its last successful renewal, so it has stopped before anyone else can start.
//!
//! Replicas that divide the namespaces hold the Lease together, as [`crate::sharding`] describes.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    errors::api_message,
    process::when,
    sharding::{GROUP, Member, Table},
};

/// The election's timing. Each must be longer than the next.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long the Lease must stay unchanged before a candidate takes it.
    pub duration: Duration,
    /// How long a leader goes on without renewing.
    pub renew_deadline: Duration,
    /// The time between tries.
    pub retry: Duration,
}

/// Why leadership ended.
#[derive(Debug, thiserror::Error)]
pub enum Lost {
    /// Renewals failed for the whole deadline.
    #[error("could not renew the leader Lease within {0:?}")]
    Deadline(Duration),
    /// The Lease names someone else.
    #[error("the leader Lease now belongs to {0:?}")]
    Taken(String),
    /// The replicas that share the Lease no longer list this one.
    #[error("this replica has been removed from the leader Lease")]
    Removed,
}

/// One process in the leader election.
pub struct Candidate {
    api: Api<Lease>,
    name: String,
    /// What the Lease names as its holder while this process acts.
    identity: String,
    member: Option<Member>,
    timing: Timing,
    /// The Lease's version, and when it was first seen here.
    seen: Option<(Option<String>, Instant)>,
    renewed: Instant,
}

impl Candidate {
    /// `identity` must differ between all processes, also between two starts of one pod.
    pub fn new(api: Api<Lease>, name: &str, identity: String, timing: Timing) -> Self {
        let (name, renewed) = (name.to_owned(), Instant::now());
        Self { api, name, identity, member: None, timing, seen: None, renewed }
    }

    /// A candidate that leads together with the other members, and only for its own shard.
    pub fn sharing(api: Api<Lease>, name: &str, member: Member, timing: Timing) -> Self {
        Self { member: Some(member), ..Self::new(api, name, GROUP.to_owned(), timing) }
    }

    /// Returns once this process leads.
    pub async fn acquire(&mut self) {
        loop {
            match timeout(self.timing.renew_deadline, self.try_to_lead()).await {
                Ok(Ok(None)) => return,
                Ok(Ok(Some(_))) => {}
                Ok(Err(error)) => {
                    tracing::warn!("failed to ask for the leader Lease: {}", api_message(&error))
                }
                Err(_) => tracing::warn!("the API server did not answer about the leader Lease"),
            }
            sleep(self.timing.retry).await;
        }
    }

    /// Renews the Lease, and returns when the caller must stop acting at once.
    pub async fn hold(&mut self) -> Lost {
        loop {
            let deadline = self.renewed + self.timing.renew_deadline;
            let renewal = async {
                let stopped = when(self.member.as_mut(), Member::until_stopped);
                let _ = timeout(self.timing.retry, stopped).await;
                self.try_to_lead().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(None)) => {}
                Ok(Ok(Some(lost))) => return lost,
                Ok(Err(error)) => {
                    tracing::warn!("failed to renew the leader Lease: {}", api_message(&error))
                }
                Err(_) => return Lost::Deadline(self.timing.renew_deadline),
            }
        }
    }

    /// Lets the next leader start without waiting. Call it only after all work has stopped.
    pub async fn release(self) {
        let release = async {
            loop {
                match self.try_to_release().await {
                    Err(error) if self.has_lost_a_race(&error) => {}
                    outcome => return outcome,
                }
            }
        };
        if !matches!(timeout(self.timing.retry, release).await, Ok(Ok(()))) {
            tracing::warn!("failed to release the leader Lease; it will expire");
        }
    }

    async fn try_to_release(&self) -> Result<(), kube::Error> {
        let mut lease = self.api.get(&self.name).await?;
        let holder = &mut lease.spec.get_or_insert_default().holder_identity;
        if holder.as_ref() != Some(&self.identity) {
            return Ok(());
        }
        if let Some(member) = &self.member {
            let mut table = Table::of(&lease.metadata).unwrap_or_default();
            if !member.leave(&mut table) {
                return Ok(());
            }
            table.write_to(&mut lease.metadata);
            holder.take_if(|_| table.is_empty());
        } else {
            *holder = None;
        }
        self.api.replace(&self.name, &PostParams::default(), &lease).await.map(drop)
    }

    /// Members all write the Lease, so a conflict is ordinary. One of them has won, so trying again
    /// at once makes progress.
    fn has_lost_a_race(&self, error: &kube::Error) -> bool {
        self.member.is_some() && matches!(error, kube::Error::Api(status) if status.code == 409)
    }

    /// Takes or renews the Lease, or returns why this process does not hold it.
    async fn try_to_lead(&mut self) -> Result<Option<Lost>, kube::Error> {
        loop {
            match self.try_to_write().await {
                Err(error) if self.has_lost_a_race(&error) => {}
                outcome => return outcome,
            }
        }
    }

    async fn try_to_write(&mut self) -> Result<Option<Lost>, kube::Error> {
        let began = Instant::now();
        let existing = self.api.get_opt(&self.name).await?;
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = existing.clone().unwrap_or(Lease { metadata, spec: None });
        let old = lease.spec.take().unwrap_or_default();
        let holder = old.holder_identity.clone().unwrap_or_default();
        // Without a table, it is not known who acts. So members wait as for any other holder.
        let table = Table::of(&lease.metadata).filter(|_| holder == GROUP);
        let renewing = holder == self.identity && (self.member.is_none() || table.is_some());

        if !renewing && !holder.is_empty() {
            let version = lease.metadata.resource_version.clone();
            self.seen.take_if(|(seen, _)| *seen != version);
            let (_, since) = self.seen.get_or_insert((version, Instant::now()));
            let promised = old
                .lease_duration_seconds
                .map(|seconds| Duration::from_secs(seconds.unsigned_abs().into()));
            if since.elapsed() < promised.unwrap_or(self.timing.duration) {
                return Ok(Some(Lost::Taken(holder)));
            }
        }

        let mut proposal = None;
        if let Some(member) = &mut self.member {
            proposal =
                member.propose(table.unwrap_or_default(), self.timing.duration, Instant::now());
            let Some(proposal) = &proposal else { return Ok(Some(Lost::Removed)) };
            proposal.table.write_to(&mut lease.metadata);
        }

        let now = Some(MicroTime(Timestamp::now()));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.timing.duration.as_secs_f64().ceil() as i32),
            acquire_time: if renewing { old.acquire_time.clone() } else { now.clone() },
            lease_transitions: Some(
                old.lease_transitions.map_or(0, |count| count.saturating_add((!renewing).into())),
            ),
            renew_time: now,
            ..old
        });
        match existing {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.renewed = began;
        if let Some((member, proposal)) = self.member.as_mut().zip(proposal) {
            member.adopt(proposal);
        }
        Ok(None)
    }
}
