//! The Secret in which OpenTofu's `kubernetes` backend keeps an object's state.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Read},
};

use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};
use nigari_api::{
    Reason, Terraform,
    names::{is_name, label_value},
    terraform::{StateIdentity, is_in_cluster},
};
use nigari_kube_ext::problem::Problem;
use nigari_protocol::MAX_STATE_BYTES;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, SeqAccess, Visitor},
};

use crate::{
    state_file::{StateFile, is_sliced, value},
    state_outline,
};

/// One apply can take a state past its limit, and it must still be copied and pulled then.
const MAX_READ_BYTES: u64 = 4 * MAX_STATE_BYTES;
/// Terraform begins a new part only when the one before has this much.
pub const PART_BYTES: usize = 1_000_000;
const MAX_PARTS: usize = (MAX_STATE_BYTES >> 20) as usize;

/// The location of a state Secret in its object's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateSecret {
    /// The namespace.
    pub namespace: String,
    /// The workspace.
    pub workspace: String,
    /// The backend's `secret_suffix`.
    pub suffix: String,
}

/// A state as the backend stored it.
pub struct StoredState {
    /// Its Secret.
    pub secret: Secret,
    /// The state, gzipped. Empty while the backend creates it.
    pub packed: Vec<u8>,
    /// Whether Terraform has spread it over several Secrets.
    pub is_split: bool,
}

/// The fields that even an encrypted state has in plain text.
#[derive(Debug, Default, Deserialize)]
pub struct StateHeader {
    /// Its lineage.
    pub lineage: String,
    /// Its serial.
    pub serial: i64,
}

impl StoredState {
    /// Whether it has resources. Also true if it is encrypted or unreadable.
    pub fn may_have_resources(&self) -> bool {
        !self.packed.is_empty() && resource_count(&self.packed) != Some(0)
    }
}

/// Whether this gzipped state can be read, and has resources.
pub fn lists_resources(packed: &[u8]) -> bool {
    resource_count(packed) > Some(0)
}

/// Whether it has an instance of a resource that is no data source. `None` if it is encrypted or
/// unreadable.
pub fn manages_resources(packed: &[u8]) -> Option<bool> {
    #[derive(Deserialize)]
    struct Resource {
        mode: String,
        #[serde(default)]
        instances: Vec<IgnoredAny>,
    }
    /// Looks at one resource at a time, since a list of them all could fill the memory.
    struct Search;
    impl<'de> Visitor<'de> for Search {
        type Value = bool;
        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("resources")
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut all: A) -> Result<bool, A::Error> {
            let mut is_found = false;
            while let Some(Resource { mode, instances }) = all.next_element()? {
                is_found |= mode == "managed" && !instances.is_empty();
            }
            Ok(is_found)
        }
    }
    fn search<'de, D: Deserializer<'de>>(list: D) -> Result<bool, D::Error> {
        list.deserialize_seq(Search)
    }
    #[derive(Deserialize)]
    struct Content {
        #[serde(rename = "resources", deserialize_with = "search")]
        is_found: bool,
    }
    state_outline::parse(packed, MAX_READ_BYTES).map(|it: Content| it.is_found)
}

fn resource_count(packed: &[u8]) -> Option<usize> {
    #[derive(Deserialize)]
    struct Content {
        resources: Vec<IgnoredAny>,
    }
    state_outline::parse(packed, MAX_READ_BYTES).map(|it: Content| it.resources.len())
}

impl StateHeader {
    /// `None` if this is no gzipped state.
    pub fn of(packed: &[u8]) -> Option<Self> {
        state_outline::parse(packed, MAX_READ_BYTES)
    }
}

/// The text of a gzipped state.
pub fn unpack_state(packed: &[u8]) -> io::Result<String> {
    unpack_state_within(packed, MAX_READ_BYTES)
}

/// The same, if the text has no more than `max_bytes`.
pub fn unpack_state_within(packed: &[u8], max_bytes: u64) -> io::Result<String> {
    let mut text = String::new();
    if GzDecoder::new(packed).take(max_bytes + 1).read_to_string(&mut text)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is past {} MiB", max_bytes >> 20)));
    }
    Ok(text)
}

impl StateSecret {
    /// The object's state Secret. `None` if its state is not in a Secret of its own namespace.
    pub fn of(object: &Terraform) -> Option<Self> {
        Self::seen_as(object, object.status.as_ref().and_then(|status| status.state.as_ref()))
    }

    /// Like [`Self::of`], with the state that a run has `seen`. That wins over the spec, which may
    /// leave the backend to the module.
    pub fn seen_as(object: &Terraform, seen: Option<&StateIdentity>) -> Option<Self> {
        let (namespace, spec) = (object.namespace()?, &object.spec);
        let config = spec.backend_config.clone().unwrap_or_default();
        if config.in_cluster_config != Some(true)
            && config.config_path.is_some_and(|it| !it.is_empty())
        {
            return None;
        }
        let (workspace, suffix) = match seen.filter(|seen| !seen.backend.is_masked()) {
            Some(seen) => {
                let found = seen.backend.kubernetes().filter(|it| it.namespace == namespace)?;
                (found.workspace, found.suffix.to_owned())
            }
            None if is_in_cluster(spec) => (
                spec.workspace.as_deref().filter(|it| !it.is_empty()).unwrap_or("default"),
                config.secret_suffix.unwrap_or_else(|| label_value(&object.name_any())),
            ),
            None => return None,
        };
        Some(Self { namespace, workspace: workspace.to_owned(), suffix })
            .filter(|it| is_name(&it.name()))
    }

    /// The Secret's name.
    pub fn name(&self) -> String {
        format!("tfstate-{}-{}", self.workspace, self.suffix)
    }

    /// The labels by which the backend finds the Secret and its Lease.
    pub fn labels(&self) -> BTreeMap<String, String> {
        let labels = [
            ("tfstate", "true"),
            ("tfstateSecretSuffix", &self.suffix),
            ("tfstateWorkspace", &self.workspace),
            ("app.kubernetes.io/managed-by", "terraform"),
        ];
        labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    /// The state, for reading and writing.
    pub fn file(&self, client: &Client) -> StateFile {
        StateFile::of(client, &self.namespace, &self.name())
    }

    /// `None` if the Secret does not exist.
    pub async fn head(&self, client: &Client) -> Result<Option<Secret>, Problem> {
        self.get(client, self.name()).await
    }

    async fn get(&self, client: &Client, name: String) -> Result<Option<Secret>, Problem> {
        let found = StateFile::of(client, &self.namespace, &name).head().await;
        found.map_err(Problem::api(Reason::StorageFailed, format!("read Secret {name}")))
    }

    /// The whole state. `None` if the Secret does not exist.
    pub async fn read(&self, client: &Client) -> Result<Option<StoredState>, Problem> {
        let Some(secret) = self.head(client).await? else { return Ok(None) };
        self.join(client, secret).await.map(Some)
    }

    /// Reads the slices or parts that belong to `secret`.
    pub async fn join(&self, client: &Client, secret: Secret) -> Result<StoredState, Problem> {
        let (mut packed, mut parts) = (self.file(client).content(&secret).await?, 1);
        while !is_sliced(&secret)
            && packed.len() >= parts * PART_BYTES
            && parts < MAX_PARTS
            && let Some(part) = self.get(client, format!("{}-part-{parts}", self.name())).await?
        {
            packed.extend(value(&part));
            parts += 1;
        }
        Ok(StoredState { secret, packed, is_split: parts > 1 })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn name(config: Value, seen: Option<&str>) -> Option<String> {
        let metadata = json!({ "name": "app", "namespace": "team" });
        let spec = json!({ "interval": "1h", "backendConfig": config });
        let object = serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
        let seen = seen.map(|backend| StateIdentity {
            backend: nigari_api::terraform::BackendId(backend.into()),
            ..Default::default()
        });
        StateSecret::seen_as(&object, seen.as_ref()).map(|secret| secret.name())
    }

    #[test]
    fn data_sources_and_resources_without_instances_are_not_managed() {
        let manages = |mode: &str, instances: Value| {
            let state = json!({ "resources": [{ "mode": mode, "instances": instances }] });
            manages_resources(&nigari_base::files::gzip(state.to_string().as_bytes()).unwrap())
                .unwrap()
        };
        let encrypted = nigari_base::files::gzip(br#"{"serial": 1, "encrypted_data": "AA=="}"#);
        assert_eq!(manages_resources(&encrypted.unwrap()), None);
        assert!(manages("managed", json!([{}])));
        assert!(!manages("managed", json!([])) && !manages("data", json!([{}])));
    }

    #[test]
    fn only_a_state_in_the_objects_own_namespace_has_a_secret() {
        let (own, here) =
            (json!({ "disable": true }), Some("backend kubernetes (team/x), workspace w"));
        assert_eq!(name(Value::Null, None).unwrap(), "tfstate-default-app");
        assert_eq!(name(own.clone(), here).unwrap(), "tfstate-w-x");
        assert_eq!(name(own.clone(), None), None);
        assert_eq!(name(own, Some("backend kubernetes (other/x), workspace w")), None);
        assert_eq!(name(json!({ "secretSuffix": "x", "configPath": "/c" }), here), None);
        assert_eq!(name(json!({ "secretSuffix": "../x", "inClusterConfig": true }), None), None);
    }
}
