//! Those who open and close shells, and ask for access, decide on it and revoke it.
//!
//! Admission refuses each of their requests while no manager answers it.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use nigari_api::AccessRequest;
use serde_json::{Value, json};

use super::person;
use crate::{
    chaos::{
        grants::{Grants, SHOP},
        site::Site,
    },
    support::eventually,
    terminals::garden::{Project, binding, merged, terminals},
};

const GRANT_SECONDS: std::ops::Range<u64> = 10..40;

pub struct Visitors {
    pub project: Project,
    pub shells_opened: usize,
    visit: Option<Visit>,
    chance: Rng,
}

/// Eve's latest request.
struct Visit {
    request: AccessRequest,
    duration: Duration,
    /// Whether Bob has tried to approve it. A call that fails may still have worked.
    may_be_granted: bool,
    ends: Option<Timestamp>,
    /// The identifier of its Terminal.
    shell: Option<String>,
}

impl Visitors {
    pub async fn arrive(site: &Site, chance: Rng) -> Self {
        let project = Project::create(&site.admin).await;
        project.post("/api/v1/namespaces", json!({ "metadata": { "name": SHOP } })).await;
        let spec = json!({
            "requesters": { "users": ["eve"] }, "approvers": { "users": ["bob", "eve"] }, "roles": ["view"],
            "namespaces": [SHOP], "maxDuration": "1h", "host": project.account("host"),
        });
        let policy = json!({ "apiVersion": "nigari.dev/v1alpha1", "kind": "AccessPolicy", "metadata": { "name": "on-call" }, "spec": spec });
        eventually("the policy is admitted", async || {
            project.send("POST", "/apis/nigari.dev/v1alpha1/accesspolicies", &policy).await.ok()
        })
        .await;
        Self { project, shells_opened: 0, visit: None, chance }
    }

    /// Returns whether no shell is left.
    pub async fn take_turn(&mut self, grants: &Grants, is_calm: bool) -> bool {
        let is_restless = !is_calm || self.shells_opened == 0 || grants.bound() == 0;
        let path = terminals(&self.project.name);
        let open = self.project.get(&path).await["items"].as_array().cloned().unwrap();
        // One under a grant is the manager's to end.
        let name = |shell: &Value| shell["metadata"]["name"].as_str().unwrap().to_owned();
        let own = open.iter().map(name).find(|it| it.starts_with("term-"));
        match own {
            _ if is_restless && self.chance.u32(..3) > 0 => {}
            Some(name) => {
                drop(self.project.send("DELETE", &format!("{path}/{name}"), &Value::Null).await)
            }
            None if is_restless => {
                let wide =
                    merged(binding("ClusterRoleBinding", "edit"), json!({ "nameSuffix": "wide" }));
                let rights = json!({ "roleBindings": [binding("RoleBinding", "view"), wide] });
                let shell = self.project.manifest(json!({ "target": { "authorization": rights } }));
                self.shells_opened +=
                    usize::from(self.project.send("POST", &path, &shell).await.is_ok());
            }
            None => {}
        }
        self.visit = match self.visit.take() {
            Some(visit) => self.go_on(visit, grants).await,
            None if is_restless => self.ask().await,
            None => None,
        };
        !is_restless && self.visit.is_none() && open.is_empty()
    }

    fn requests(&self) -> String {
        format!("/apis/nigari.dev/v1alpha1/namespaces/{}/accessrequests", self.project.name)
    }

    async fn ask(&mut self) -> Option<Visit> {
        let seconds = self.chance.u64(GRANT_SECONDS);
        // Some last so long that only a revocation ends them in time.
        let duration = Duration::from_secs(if self.chance.bool() { seconds } else { 3600 });
        let spec = json!({ "roles": ["view"], "namespace": SHOP, "duration": format!("{}s", duration.as_secs()), "reason": "outage" });
        let request = json!({ "apiVersion": "nigari.dev/v1alpha1", "kind": "AccessRequest", "metadata": { "generateName": "access-" }, "spec": spec });
        let made =
            person(&self.project, "eve").send("POST", &self.requests(), &request).await.ok()?;
        let request = serde_json::from_value(made).unwrap();
        Some(Visit { request, duration, may_be_granted: false, ends: None, shell: None })
    }

    /// Returns whether it was taken.
    async fn decide(&self, visit: &Visit, user: &str, verdict: &str) -> bool {
        let path = format!("{}/{}", self.requests(), visit.request.metadata.name.as_ref().unwrap());
        let mut decisions = self.project.get(&path).await["spec"]["decisions"].take();
        let Some(list) = decisions.as_array_mut() else { return true };
        if list.iter().any(|it| it["verdict"] == verdict) {
            return true;
        }
        list.push(json!({ "verdict": verdict }));
        let change = json!({ "spec": { "decisions": decisions } });
        person(&self.project, user).send("PATCH", &path, &change).await.is_ok()
    }

    async fn go_on(&mut self, mut visit: Visit, grants: &Grants) -> Option<Visit> {
        let is_over = visit.ends.is_some_and(|end| end < Timestamp::now());
        if visit.shell.is_none() || is_over {
            let manifest = nigari_client::access::terminal(&visit.request, "here").unwrap();
            let eve = person(&self.project, "eve");
            if let Ok(shell) = eve.send("POST", &terminals(&self.project.name), &manifest).await {
                assert!(visit.may_be_granted && !is_over, "a shell without a grant: {shell:#}");
                visit.shell = shell["spec"]["identifier"].as_str().map(str::to_owned);
            }
        }
        match visit.ends {
            _ if is_over => return None,
            None if !visit.may_be_granted && self.chance.u32(..4) == 0 => {
                assert!(!self.decide(&visit, "eve", "Approve").await, "she has approved her own");
            }
            None => {
                visit.may_be_granted = true;
                let is_granted = self.decide(&visit, "bob", "Approve").await;
                visit.ends = is_granted.then(|| Timestamp::now() + visit.duration);
            }
            Some(_) if visit.duration.as_secs() < GRANT_SECONDS.end => {}
            Some(_) => {
                if self.chance.u32(..10) == 0 && self.decide(&visit, "bob", "Revoke").await {
                    visit.ends = Some(Timestamp::now());
                }
            }
        }
        visit.shell.as_ref().zip(visit.ends).inspect(|(shell, end)| grants.note(shell, *end));
        Some(visit)
    }
}
