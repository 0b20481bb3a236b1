//! The logins that have ended, so that a copy of one is of no use on any replica.
//!
//! A login is known by a hash of its cookie. The cookie also says when the login began, so an entry
//! can be dropped once its login would have ended anyway.

use std::{collections::BTreeMap, convert::Infallible, future::pending, pin::pin};

use anyhow::Context;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_base::digest::sha256;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::failure::{Failure, Result};

const LONGEST_LOGIN_SECONDS: i64 = 30 * 24 * 3600;
/// They must fit in a ConfigMap.
const MAX_LOGOUTS: usize = 20_000;
/// So that nobody can fill the list, and keep others from logging out.
const MAX_FOR_ONE_USER: usize = 500;
/// How far the clocks of replicas may differ.
const CLOCK_SLACK_SECONDS: i64 = 300;

/// The ConfigMap that all replicas share. It must exist.
#[derive(Clone)]
pub struct LogoutList {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

/// One login, and the second at which it ends at the latest.
#[derive(Clone)]
pub struct LoginId(String, i64);

pub struct Logouts {
    /// As in the ConfigMap: by login, when it would have ended and a hash of its user's name.
    ended: watch::Sender<BTreeMap<String, (i64, String)>>,
    shared: Option<(Api<ConfigMap>, String)>,
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

impl LoginId {
    /// The cookie of a login that begins now. The key to the login is made from all of it, so its
    /// time cannot be changed.
    pub fn cookie(secret: &str) -> String {
        format!("{secret}.{}", now())
    }

    pub fn of(cookie: &str) -> Option<Self> {
        let began = cookie
            .split_once('.')?
            .1
            .parse()
            .ok()
            .filter(|it: &i64| *it < now() + CLOCK_SLACK_SECONDS)?;
        Some(Self(
            sha256(cookie.as_bytes())[..24].to_owned(),
            began.checked_add(LONGEST_LOGIN_SECONDS)?,
        ))
    }
}

impl Logouts {
    pub fn new(shared: Option<(Client, LogoutList)>) -> Self {
        let shared =
            shared.map(|(client, list)| (Api::namespaced(client, &list.namespace), list.name));
        Self { ended: watch::Sender::default(), shared }
    }

    fn take_in(&self, map: ConfigMap) {
        let entries = map.data.into_iter().flatten().filter_map(|(id, entry)| {
            let (end, user) = entry.split_once('.')?;
            Some((id, (end.parse::<i64>().ok()?, user.to_owned())))
        });
        self.ended.send_modify(|ended| ended.extend(entries));
    }

    /// Call this before serving, so that a new replica honours earlier logouts.
    pub async fn load(&self) -> anyhow::Result<()> {
        if let Some((api, name)) = &self.shared {
            self.take_in(
                api.get(name)
                    .await
                    .with_context(|| format!("failed to read ConfigMap {name} (--logouts)"))?,
            );
        }
        Ok(())
    }

    pub async fn follow(&self) -> Infallible {
        if let Some((api, name)) = &self.shared {
            let mut changes = pin!(watch_object(api.clone(), name).default_backoff());
            while let Some(change) = changes.next().await {
                match change {
                    Ok(map) => map.into_iter().for_each(|map| self.take_in(map)),
                    Err(error) => nigari_base::output::say(&format!(
                        "warning: failed to watch ConfigMap {name}: {error}"
                    )),
                }
            }
        }
        pending().await
    }

    pub fn has_ended(&self, login: &LoginId) -> bool {
        login.1 <= now() || self.ended.borrow().contains_key(&login.0)
    }

    /// Resolves once the person has logged out, on any replica.
    pub fn until_logout(&self, login: LoginId) -> impl Future<Output = ()> + use<> {
        let mut ended = self.ended.subscribe();
        async move {
            if ended.wait_for(|ended| ended.contains_key(&login.0)).await.is_err() {
                pending().await
            }
        }
    }

    /// `user` is empty if the cluster does not say who it is.
    pub async fn end(&self, LoginId(id, end): LoginId, user: &str) -> Result<()> {
        // Whoever has one ServiceAccount can often make more beside it.
        let of_accounts =
            user.rsplit_once(':').filter(|_| user.starts_with("system:serviceaccount:"));
        let user = sha256(of_accounts.map_or(user, |it| it.0).as_bytes())[..6].to_owned();
        let mut change = serde_json::Map::from_iter([(id.clone(), format!("{end}.{user}").into())]);
        let mut has_room = true;
        self.ended.send_modify(|ended| {
            change.extend(
                ended.extract_if(.., |_, (end, _)| *end <= now()).map(|(id, _)| (id, Value::Null)),
            );
            has_room = ended.len() < MAX_LOGOUTS
                && ended.values().filter(|it| it.1 == user).count() < MAX_FOR_ONE_USER;
            ended.extend(has_room.then_some((id, (end, user))));
        });
        if !has_room {
            return Err(Failure::new(
                507,
                "The console holds too many logouts. Tell an administrator",
            ));
        }
        if let Some((api, name)) = &self.shared {
            api.patch_metadata(
                name,
                &PatchParams::default(),
                &Patch::Merge(json!({ "data": change })),
            )
            .await?;
        }
        Ok(())
    }
}
