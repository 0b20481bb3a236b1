//! One ConfigMap for each Terminal that may have objects somewhere.
//!
//! It is written before the first object is created, and deleted after the last is removed. So a
//! Terminal's objects can be found even if its finalizer was removed by force, or a cluster was
//! unreachable when it ended. It is also kept while an unanswered create may still take effect.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams},
};
use nigari_api::terminal::{Side, Terminal, TerminalSpec};
use nigari_kube_ext::garden::failure::{Failure, call, unless_gone};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::stragglers::Stragglers;

/// Its value is the format's version.
const LABEL: &str = "nigari.dev/terminal-record";
/// Replaces [`LABEL`] once every object is removed, and only unanswered creates may still appear.
const WATCH_LABEL: &str = "nigari.dev/terminal-watch";
const VERSION: &str = "2";
/// Version 1 has no `stragglers`.
const READABLE: &str = "1,2";
const KEY: &str = "record.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub spec: TerminalSpec,
    /// The sides that may still have objects.
    pub sides: BTreeSet<Side>,
    /// Why they could not be removed.
    pub obstacle: Option<String>,
    /// When their removal was first tried.
    pub since: Option<Timestamp>,
    #[serde(default)]
    pub stragglers: Stragglers,
}

impl Record {
    pub fn of(terminal: &Terminal) -> Self {
        Self {
            namespace: terminal.namespace().unwrap_or_default(),
            name: terminal.name_any(),
            uid: terminal.uid().unwrap_or_default(),
            spec: terminal.spec.clone(),
            sides: Side::BOTH.into(),
            obstacle: None,
            since: None,
            stragglers: Stragglers::Unknown,
        }
    }

    /// Whether nothing is left, and nothing can still appear.
    pub fn is_done(&self) -> bool {
        self.sides.is_empty() && self.stragglers == Stragglers::None
    }
}

pub struct Ledger {
    api: Api<ConfigMap>,
    namespace: String,
}

impl Ledger {
    pub fn new(garden: &Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(garden.clone(), namespace), namespace: namespace.to_owned() }
    }

    pub async fn has(&self, uid: &str) -> Result<bool, Failure> {
        Ok(call(self.action("read", uid), self.api.get_opt(&name(uid))).await?.is_some())
    }

    pub async fn read(&self, uid: &str) -> Result<Option<Record>, Failure> {
        let map = call(self.action("read", uid), self.api.get_opt(&name(uid))).await?;
        Ok(map.as_ref().and_then(parse))
    }

    pub async fn write(&self, record: &Record) -> Result<(), Failure> {
        let (name, params) = (name(&record.uid), PostParams::default());
        let label = if record.sides.is_empty() { WATCH_LABEL } else { LABEL };
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some(BTreeMap::from([(label.to_owned(), VERSION.to_owned())])),
                ..ObjectMeta::default()
            },
            data: Some(BTreeMap::from([(KEY.to_owned(), format!("{:#}", json!(record)))])),
            ..ConfigMap::default()
        };
        let action = self.action("write", &record.uid);
        match call(&action, self.api.create(&params, &map)).await {
            Err(failure) if failure.is(&[409]) => {
                call(action, self.api.replace(&name, &params, &map)).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    pub async fn forget(&self, uid: &str) -> Result<(), Failure> {
        let (name, params) = (name(uid), DeleteParams::default());
        unless_gone(call(self.action("delete", uid), self.api.delete(&name, &params)).await)
    }

    /// Every record in a format that this release knows.
    pub async fn all(&self) -> Result<Vec<Record>, Failure> {
        let (action, mut records) =
            (format!("list the ConfigMaps in {}", self.namespace), Vec::new());
        for label in [LABEL, WATCH_LABEL] {
            let params = ListParams::default().labels(&format!("{label} in ({READABLE})"));
            records.extend(call(&action, self.api.list(&params)).await?.iter().filter_map(parse));
        }
        Ok(records)
    }

    fn action(&self, verb: &str, uid: &str) -> String {
        format!("{verb} ConfigMap {}/{}", self.namespace, name(uid))
    }
}

fn parse(map: &ConfigMap) -> Option<Record> {
    let text = map.data.as_ref().and_then(|data| data.get(KEY));
    let record = text.and_then(|text| serde_json::from_str(text).ok());
    if record.is_none() {
        tracing::warn!("ConfigMap {} is damaged; mend or delete it", map.name_any());
    }
    record
}

fn name(uid: &str) -> String {
    format!("terminal-record-{uid}")
}
