//! Building a Terminal's manifest from the flags of `nigari terminal open`, or from a file.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use nigari_api::{
    names::{is_name, namespace},
    terminal::{CLUSTER_NAME, Credential, RBAC_GROUP, RECORD, TerminalSpec},
};
use nigari_base::text::{read_text, unknown_field};
use nigari_kube_ext::garden::{credentials::Cluster, roles};
use serde_json::{Value, json};

use super::USUAL_NAMESPACE;
use crate::connection::Connected;

const DEFAULT_ACCOUNT: &str = "terminal";
/// The ConfigMap in the Terminals' namespace in which the chart names the shell's image.
const DEFAULTS_CONFIG_MAP: &str = "terminal-defaults";
const MAX_FILE_MIB: u64 = 1;

/// The Terminal to create: a manifest file, or flags that describe one.
#[derive(clap::Args)]
pub struct Request {
    /// A Terminal manifest to create, in place of the flags that describe one
    #[arg(short = 'f', long, value_name = "FILE", conflicts_with = "Description")]
    filename: Option<PathBuf>,
    #[command(flatten)]
    description: Description,
}

/// The options from which a Terminal's manifest is built.
#[derive(Default, clap::Args, serde::Deserialize)]
#[command(about = None, long_about = None)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Description {
    /// The namespace that the shell works in [default: the context's]
    #[arg(short = 't', long, value_name = "NAME", value_parser = namespace)]
    target_namespace: Option<String>,
    /// A ClusterRole, or role/NAME, to hold in that namespace. Repeat it for more [default: view]
    #[arg(long, value_name = "NAME")]
    role: Vec<String>,
    /// A ClusterRole to hold in the whole cluster. Repeat it for more
    #[arg(long, value_name = "NAME")]
    cluster_role: Vec<String>,
    /// The shell's image [default: the installation's]
    #[arg(long)]
    image: Option<String>,
    /// What to create the pod with: [NAMESPACE/]NAME of a ServiceAccount, or that after shoot: or
    /// secret: [default: terminal]
    #[arg(long, value_name = "CREDENTIAL")]
    host: Option<String>,
    /// The same for the cluster that the shell works on [default: the host]
    #[arg(long, value_name = "CREDENTIAL")]
    target: Option<String>,
    /// The pod's namespace [default: the Terminal's, or on another cluster a temporary one]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    host_namespace: Option<String>,
    /// Run the pod on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Run privileged, in the node's processes and network, with its files at /host
    #[arg(long)]
    privileged: bool,
}

impl Request {
    /// The Terminal's namespace, and the Terminal.
    pub async fn manifest(&self, garden: &Connected) -> Result<(String, Value)> {
        let Some(path) = &self.filename else {
            let home = garden.namespace.as_deref().unwrap_or(USUAL_NAMESPACE);
            return Ok((home.to_owned(), self.description.manifest(garden, home).await?));
        };
        let read = || parse(&read_text(File::open(path)?, MAX_FILE_MIB)?);
        let mut manifest = read().with_context(|| format!("failed to use {}", path.display()))?;
        let home = match (manifest["metadata"]["namespace"].as_str(), garden.namespace.as_deref()) {
            (Some(own), Some(flag)) if own != flag => {
                bail!("{} is for namespace {own}, and not for {flag}; drop -n", path.display())
            }
            (own, flag) => own.or(flag).unwrap_or(USUAL_NAMESPACE).to_owned(),
        };
        ensure!(is_name(&home), "{} has the invalid namespace {home:?}", path.display());
        if manifest["spec"]["target"]["credentials"]["serviceAccountRef"].is_object() {
            let mut named =
                json!({ "metadata": { "annotations": { CLUSTER_NAME: garden.cluster_name } } });
            json_patch::merge(&mut named, &manifest);
            manifest = named;
        }
        json_patch::merge(
            &mut manifest,
            &json!({ "metadata": { "annotations": { RECORD: "true" } } }),
        );
        Ok((home, manifest))
    }
}

fn parse(text: &str) -> Result<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text)?;
    let mut documents = documents.into_iter().filter(|document| !document.is_null());
    match (documents.next(), documents.next()) {
        (Some(only), None) if only["kind"] == "Terminal" => {
            // Refuse an unknown field, which the API server would silently drop.
            let schema = &json!(nigari_api::terminal::crd())["spec"]["versions"][0]["schema"];
            let spec = json!({ "spec": only["spec"] });
            unknown_field(&spec, &schema["openAPIV3Schema"]).map_or(Ok(only), |why| bail!(why))
        }
        _ => bail!("it must hold one Terminal and nothing else; apply other objects with kubectl"),
    }
}

impl Description {
    /// The Terminal, for the namespace `home`.
    pub async fn manifest(&self, garden: &Connected, home: &str) -> Result<Value> {
        let host = credential(self.host.as_deref().unwrap_or(DEFAULT_ACCOUNT), home)?;
        let target =
            self.target.as_ref().map_or(Ok(host.clone()), |text| credential(text, home))?;
        let is_garden = |credential: &Value| credential["serviceAccountRef"].is_object();
        // The context says nothing about another cluster.
        let usual = garden.context_namespace.as_deref().filter(|_| is_garden(&target));
        let target_ns = self.target_namespace.as_deref().or(usual).unwrap_or("default");
        let pod_namespace = self.host_namespace.as_deref().or(is_garden(&host).then_some(home));
        // The way that the manager reaches a cluster, such as by loopback, may not work from a pod.
        let inside = host == target || (is_garden(&host) && is_garden(&target));
        let service = json!({ "serviceRef": { "name": "kubernetes", "namespace": "default" } });
        let image = match &self.image {
            Some(image) => image.clone(),
            None => installed_image(garden, home).await,
        };
        let mut manifest = json!({});
        // A merge leaves out what is null.
        json_patch::merge(
            &mut manifest,
            &json!({
                "apiVersion": "dashboard.gardener.cloud/v1alpha1",
                "kind": "Terminal",
                "metadata": {
                    "generateName": "shell-",
                    "annotations": { CLUSTER_NAME: is_garden(&target).then_some(&garden.cluster_name), RECORD: "true" },
                },
                "spec": {
                    "host": {
                        "credentials": host,
                        "namespace": pod_namespace,
                        "temporaryNamespace": pod_namespace.is_none(),
                        "pod": {
                            "container": { "image": image, "privileged": self.privileged },
                            "hostPID": self.privileged,
                            "hostNetwork": self.privileged,
                            "nodeSelector": self.node.as_ref().map(|it| json!({ "kubernetes.io/hostname": it })),
                        },
                    },
                    "target": {
                        "credentials": target,
                        "namespace": target_ns,
                        "kubeconfigContextNamespace": target_ns,
                        "apiServer": inside.then_some(service),
                        "authorization": { "roleBindings": self.bindings() },
                    },
                },
            }),
        );
        check_names(garden, &manifest).await.map(|()| manifest)
    }

    fn bindings(&self) -> Vec<Value> {
        let usual = (self.role.is_empty() && self.cluster_role.is_empty()).then_some("view");
        let here = self.role.iter().map(String::as_str).chain(usual).map(|role| {
            let (kind, name) =
                role.strip_prefix("role/").map_or(("ClusterRole", role), |it| ("Role", it));
            ("RoleBinding", kind, name)
        });
        let everywhere =
            self.cluster_role.iter().map(|it| ("ClusterRoleBinding", "ClusterRole", &**it));
        let binding = |(index, (binding_kind, kind, name))| {
            json!({
                "nameSuffix": format!("-{index}"),
                "bindingKind": binding_kind,
                "roleRef": { "apiGroup": RBAC_GROUP, "kind": kind, "name": name },
            })
        };
        here.chain(everywhere).enumerate().map(binding).collect()
    }
}

/// Refuses a role or a namespace that the target does not have. Admission reports on the credential.
async fn check_names(garden: &Connected, manifest: &Value) -> Result<()> {
    let mut spec = manifest["spec"].clone();
    spec["identifier"] = "".into();
    let spec: TerminalSpec = serde_json::from_value(spec)?;
    // For others, no server is called before admission has allowed its credential.
    let is_here = matches!(spec.target.credentials.only(), Some(Credential::Account { .. }));
    if garden.egress.is_some() && !is_here {
        return Ok(());
    }
    match Cluster::new(garden.config.clone())?.reach(&spec.target.credentials, None, None).await {
        Ok(target) => {
            roles::first_unknown(&target.client, &spec).await.map_or(Ok(()), |why| bail!(why))
        }
        Err(_) => Ok(()),
    }
}

fn credential(text: &str, home: &str) -> Result<Value> {
    let (field, reference) = match text.split_once(':') {
        None => ("serviceAccountRef", text),
        Some(("shoot", reference)) => ("shootRef", reference),
        Some(("secret", reference)) => ("kubeconfigSecretRef", reference),
        Some((kind, _)) => {
            bail!("{kind}: is no kind of credential; write shoot:, secret: or neither")
        }
    };
    let (namespace, name) = reference.split_once('/').unwrap_or((home, reference));
    Ok(json!({ field: { "namespace": namespace, "name": name } }))
}

async fn installed_image(garden: &Connected, home: &str) -> String {
    let defaults =
        Api::<ConfigMap>::namespaced(garden.client.clone(), home).get(DEFAULTS_CONFIG_MAP).await;
    let named = defaults.ok().and_then(|map| map.data?.remove("image"));
    named.unwrap_or_else(|| format!("nigari-shell:{}", env!("CARGO_PKG_VERSION")))
}
