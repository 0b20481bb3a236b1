//! The only place that writes an object's status.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta, Patch},
};
use nigari_api::{Reason, Terraform, attention::needs, names::PLANNER, terraform::TerraformStatus};
use nigari_kube_ext::{
    errors::is_status,
    key::Key,
    objects::{patch, post},
    problem::Problem,
    scope::ClusterScope,
};
use serde_json::json;

use super::{StatusUpdate, readiness::obstructed};
use crate::{events::Announcer, metrics::Metrics, model::Observed};

/// Writes an object's status, and then publishes its Events and updates its metrics.
pub(crate) struct StatusWriter {
    pub cluster: ClusterScope,
    pub announcer: Arc<Announcer>,
    pub metrics: Metrics,
}

impl StatusWriter {
    /// Writes any change, and then its Events. Returns the object as it is stored.
    ///
    /// `None` if the object has changed since it was read. The step is then not recorded.
    pub async fn write(
        &self,
        seen: &Observed,
        update: &StatusUpdate,
    ) -> Result<Option<Terraform>, Problem> {
        let (key, mut object) = (Key::of(&seen.object), seen.object.clone());
        if update.status != seen.status {
            object.status = Some(update.status.clone());
            let objects = self.cluster.api(&key.namespace);
            object = match objects.replace_status(&key.name, &post(), &object).await {
                Err(error) if is_status(&error, 409) || is_status(&error, 404) => return Ok(None),
                written => {
                    written.map_err(Problem::api(Reason::ReconciliationFailed, "write status"))?
                }
            };
            if update.found_drift {
                self.metrics.drift_found();
            }
            for (notice, news) in &update.notices {
                self.announcer.announce(&object, notice, news.as_ref()).await;
            }
        }
        // A pull request's plan is pending for as long as that is open, and waits for nobody here.
        if object.spec.pull_request_commit().is_none() {
            self.metrics.track(&key, &update.status, &needs(&object, &update.status));
        }
        Ok(Some(object))
    }

    /// Sets only the conditions, on an object whose other fields cannot be read or written safely.
    pub async fn refuse(&self, metadata: &ObjectMeta, problem: &Problem) -> Result<(), Problem> {
        let (namespace, name) = (
            metadata.namespace.clone().unwrap_or_default(),
            metadata.name.clone().unwrap_or_default(),
        );
        let (client, resource) =
            (self.cluster.client.clone(), ApiResource::erase::<Terraform>(&()));
        let objects = Api::<DynamicObject>::namespaced_with(client, &namespace, &resource);
        let write = async {
            let object = objects.get(&name).await?;
            let conditions = serde_json::from_value(object.data["status"]["conditions"].clone())
                .unwrap_or_default();
            let mut status = TerraformStatus { conditions, ..TerraformStatus::default() };
            let before = status.conditions.clone();
            obstructed(&mut status, metadata.generation, problem, Timestamp::now());
            if !object.labels().contains_key(PLANNER) {
                let unread = Terraform {
                    metadata: metadata.clone(),
                    spec: Default::default(),
                    status: None,
                };
                self.metrics.track_needs(&Key::of(&unread), &needs(&unread, &status));
            }
            if status.conditions != before {
                let update = json!({ "metadata": { "resourceVersion": metadata.resource_version }, "status": status });
                objects.patch_status(&name, &patch(), &Patch::Merge(update)).await?;
            }
            Ok(())
        };
        write.await.map_err(Problem::api(Reason::ReconciliationFailed, "write status"))
    }
}
