//! `nigari install` and `nigari uninstall`.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};
use nigari_kube_ext::crds::KEEP;
use nigari_tools::Progress;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use crate::{
    Error, InstallOptions, UninstallOptions, apply_crds, apply_policies, chart, crds_yaml,
    helm::{Helm, Inputs, WITHOUT_CRD_JOB},
    images, policies_yaml, rollout, webhooks,
};

/// This line is in the manifests only if the values ask for the CRDs.
const CRD_JOB: &str = "# Source: nigari/templates/crd-job.yaml";
const RUNNERS: &str = "# Source: nigari/templates/runners.yaml";
const IGNORED: &str = "# Source: nigari/templates/ignored-values.yaml";
const LIST_LIMIT: Duration = Duration::from_mins(1);

/// Installs or upgrades Nigari, and returns once the manager is ready.
///
/// With `--export`, returns the manifests and touches no cluster.
pub async fn install(
    options: InstallOptions,
    progress: Progress<'_>,
) -> Result<Option<String>, Error> {
    let target = &options.target;
    let inputs = Inputs::gather(&options)?;
    let helm = Helm::new(target, progress).await?;
    // This also refuses bad values before anything has changed.
    let manifests = helm.template(&inputs, &[]).await?;
    for list in objects(&manifests, IGNORED) {
        for line in list["data"]["ignored"].as_str().unwrap_or_default().lines() {
            progress(&chart::warning(line));
        }
    }
    let with_crds = manifests.contains(CRD_JOB);
    if options.export {
        let crds = if with_crds { crds_yaml()? + &policies_yaml()? } else { String::new() };
        let rest = helm.template(&inputs, &[WITHOUT_CRD_JOB]).await?;
        return Ok(Some(namespace_yaml(&target.namespace)? + &crds + &rest));
    }

    let client = target.connect().await?;
    if options.load_images {
        images::load(&options, objects(&manifests, "metadata:"), progress).await?;
    }
    if with_crds {
        progress("Applying the CRDs");
        if !apply_policies(&client).await? {
            progress("You may not create admission policies, so no Approval will count");
        }
        apply_crds(&client).await?;
    }
    progress(&format!("Applying the chart in namespace {}", target.namespace));
    helm.upgrade(&inputs).await?;
    for deployment in objects(&manifests, "kind: Deployment") {
        let text =
            |pointer| deployment.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let component = text("/metadata/labels/app.kubernetes.io~1component");
        let title = if ["manager", "console"].contains(&component) {
            component
        } else {
            "Terminal manager"
        };
        progress(&format!("Waiting for the {title}"));
        let namespace = text("/metadata/namespace");
        rollout::wait(&client, namespace, component, target.timeout, progress).await?;
        if title != component {
            webhooks::wait(&client, namespace, target.timeout).await?;
        }
        progress(&format!("The {title} is ready"));
    }
    Ok(None)
}

/// Removes the manager and its RBAC. CRDs, objects, state and namespaces stay.
pub async fn uninstall(options: UninstallOptions, progress: Progress<'_>) -> Result<(), Error> {
    let target = &options.target;
    let client = target.connect().await?;
    let helm = Helm::new(target, progress).await?;
    let Some(manifests) = helm.installed().await? else {
        return Err(Error::NotInstalled { namespace: target.namespace.clone() });
    };
    if !options.force {
        let pods = runners_at_work(&client, &manifests).await?;
        if !pods.is_empty() {
            return Err(Error::RunnersAtWork { pods });
        }
    }
    progress(&format!("Removing the release from namespace {}", target.namespace));
    helm.uninstall().await?;
    progress("Uninstalled. The CRDs, their objects, state and all namespaces are still there");
    Ok(())
}

fn namespace_yaml(name: &str) -> Result<String, Error> {
    let keep = Map::from_iter(KEEP.map(|(key, value)| (key.to_owned(), value.into())));
    let metadata = json!({ "name": name, "annotations": keep });
    let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
    Ok(format!("---\n{}", serde_saphyr::to_string(&namespace).map_err(Error::Yaml)?))
}

/// The objects whose text has this line.
fn objects<'a>(manifests: &'a str, line: &'a str) -> impl Iterator<Item = Value> + 'a {
    let documents = manifests.split("\n---").filter(move |text| text.lines().any(|it| it == line));
    documents.filter_map(|document| serde_saphyr::from_str(document).ok())
}

/// The running runner pods, in the namespaces where the release has a runner ServiceAccount.
async fn runners_at_work(client: &Client, manifests: &str) -> Result<Vec<String>, Error> {
    let mut namespaces: Vec<_> = objects(manifests, RUNNERS)
        .filter_map(|object| Some(object["metadata"]["namespace"].as_str()?.to_owned()))
        .collect();
    namespaces.sort();
    namespaces.dedup();

    let running = ListParams::default()
        .labels("app.kubernetes.io/created-by=tofu-controller,app.kubernetes.io/name=tf-runner,!nigari.dev/spare")
        .fields("status.phase=Running");
    let mut found = Vec::new();
    for namespace in namespaces {
        let api = Api::<Pod>::namespaced(client.clone(), &namespace);
        let pods = timeout(LIST_LIMIT, api.list_metadata(&running))
            .await
            .unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
            .map_err(Error::api(format!("look for runners in namespace {namespace}")))?;
        found.extend(pods.iter().map(|pod| format!("{namespace}/{}", pod.name_any())));
    }
    Ok(found)
}
