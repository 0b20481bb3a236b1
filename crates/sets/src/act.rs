//! Writes a set's members. Every write is checked by resourceVersion.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use nigari_api::{
    Terraform, TerraformSet,
    names::{MEMBERSHIP, RETIRE, SET, label_value},
    set::{Membership, Pin, Standing},
};
use nigari_base::errors::api_message;
use nigari_kube_ext::{crds::KEEP, errors::is_status, key::Key, scope::ClusterScope};
use serde_json::{Value, json};

use crate::{
    host::Host,
    model::{Change, Member, Wanted, Write, hash_of_fields},
};

pub(crate) const FIELD_MANAGER: &str = "nigari-sets";
/// With [`KEEP`], these stop the tool that made an adopted object from deleting or resetting it.
const HANDS_OFF: [(&str, &str); 2] = [
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
];

/// Why a write was not made.
pub(crate) enum Failure {
    /// The object has changed, so the next pass decides again.
    Outdated,
    Unavailable(String),
    Refused(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if status.code == 409 => Self::Outdated,
            kube::Error::Api(status) if status.code < 500 && status.code != 429 => {
                Self::Refused(status.message.clone())
            }
            kube::Error::SerdeError(error) => {
                Self::Refused(format!("its object cannot be read: {error}"))
            }
            _ => Self::Unavailable(api_message(&error)),
        }
    }
}

pub(crate) struct Writer<'a> {
    pub cluster: &'a ClusterScope,
    pub host: &'a dyn Host,
    pub set: &'a TerraformSet,
}

impl Writer<'_> {
    /// `known` is the object as the decision saw it. Returns it as it is now, unless it was deleted.
    pub async fn perform(
        &self,
        Write { key, change }: &Write<'_>,
        known: Option<&Member>,
    ) -> Result<Option<Terraform>, Failure> {
        let version = known.map(|member| member.resource_version.to_string());
        let patch = match (change, known) {
            (Change::Put { wanted, stage, pin, renamed }, _) => {
                return self
                    .put(key, wanted, self.membership(wanted, stage, pin), renamed)
                    .await
                    .map(Some);
            }
            (_, None) => return Err(Failure::Outdated),
            (Change::Delete, _) => {
                self.permit(key, "delete").await?;
                let same = Preconditions { uid: None, resource_version: version };
                self.api(key)
                    .delete_opt(&key.name, &DeleteParams::default().preconditions(same))
                    .await?;
                return Ok(None);
            }
            (Change::Destroy, _) => {
                json!({ "metadata": { "resourceVersion": version }, "spec": { "destroy": true } })
            }
            (Change::Mark { pin, standing }, Some(known)) => {
                let next = Membership {
                    pin: pin.clone(),
                    standing: *standing,
                    ..known.membership.clone()
                };
                self.marking(key, next, version)
            }
        };
        self.permit(key, "update").await?;
        self.patch(key, patch).await.map(Some)
    }

    fn api(&self, key: &Key) -> Api<Terraform> {
        self.cluster.api(&key.namespace)
    }

    async fn patch(&self, key: &Key, patch: Value) -> Result<Terraform, Failure> {
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        match self.api(key).patch(&key.name, &params, &Patch::Merge(patch)).await {
            Err(error) if is_status(&error, 404) => Err(Failure::Outdated),
            patched => Ok(patched?),
        }
    }

    fn marking(&self, key: &Key, membership: Membership, version: Option<String>) -> Value {
        let annotations = json!({ MEMBERSHIP: self.signed(key, membership) });
        json!({ "metadata": { "resourceVersion": version, "annotations": annotations } })
    }

    fn signed(&self, key: &Key, mut membership: Membership) -> String {
        if key.namespace != membership.namespace {
            membership.signature =
                membership.signature_for(&key.to_string(), |parts| self.host.sign(parts));
        }
        json!(membership).to_string()
    }

    fn membership(&self, wanted: &Wanted, stage: &str, pin: &Pin) -> Membership {
        let (set, origin) = (Key::of(self.set), wanted.member.origin.clone());
        Membership {
            version: Membership::VERSION,
            namespace: set.namespace,
            set: set.name,
            stage: stage.to_owned(),
            name: wanted.member.key.name.clone(),
            stack: origin.stack,
            origins: origin.paths,
            variant: origin.variant,
            pin: pin.clone(),
            content: wanted.content.clone(),
            standing: Standing::Changed,
            ..Membership::default()
        }
    }

    async fn put(
        &self,
        key: &Key,
        wanted: &Wanted,
        mut membership: Membership,
        renamed: &[(Key, Key)],
    ) -> Result<Terraform, Failure> {
        self.permit(key, "create").await?;
        let stored = self.api(key).get_opt(&key.name).await?;
        let mut manifest: Value =
            serde_json::from_str(&wanted.member.manifest).map_err(kube::Error::SerdeError)?;
        for dependency in manifest
            .pointer_mut("/spec/dependsOn")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            let namespace = dependency["namespace"].as_str().map(str::to_owned);
            let named =
                key.resolve(namespace.as_ref(), dependency["name"].as_str().unwrap_or_default());
            if let Some((_, object)) = renamed.iter().find(|it| it.0 == named) {
                dependency["name"] = object.name.as_str().into();
            }
        }
        let mut next =
            json!({ "metadata": { "name": key.name, "namespace": key.namespace }, "spec": {} });
        if let Some(stored) = &stored {
            self.permit(key, "update").await?;
            next = self.without_our_fields(stored).await?;
        }
        let templated = nigari_generators::templated_state_fields(self.set);
        if stored.is_none() && *key != wanted.member.key && !templated.is_empty() {
            return Err(Failure::Refused(format!(
                "its object {} was deleted, and with it the {} from before its rename; create that \
                 object again with those, and set spec.adopt",
                key.name,
                templated.join(" and ")
            )));
        }
        // A renamed member keeps its state where it is.
        if let Some(stored) =
            stored.as_ref().filter(|_| *key != wanted.member.key).map(|it| json!(it.spec))
        {
            for field in templated {
                manifest["spec"][field] = stored[field].clone();
            }
        }
        for section in [&["spec"][..], &["metadata", "labels"], &["metadata", "annotations"]] {
            let ours = section.iter().fold(&manifest, |value, name| &value[name]).as_object();
            for (name, value) in ours.into_iter().flatten().filter(|it| !it.1.is_null()) {
                section.iter().fold(&mut next, |value, name| &mut value[name])[name] =
                    value.clone();
                membership.fields.push(format!(
                    "/{}/{}",
                    section.join("/"),
                    name.replace('~', "~0").replace('/', "~1")
                ));
            }
        }
        let mut object: Terraform =
            serde_json::from_value(next).map_err(kube::Error::SerdeError)?;
        membership.written = hash_of_fields(&json!(object), &membership.fields);
        object
            .annotations_mut()
            .insert(MEMBERSHIP.to_owned(), self.signed(key, membership.clone()));
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false };
        let written = match stored {
            Some(_) => self.api(key).replace(&key.name, &params, &object).await?,
            None => self.api(key).create(&params, &object).await?,
        };
        // Defaults and webhooks may have changed our fields, which must not look like an edit.
        let as_stored = hash_of_fields(&json!(written), &membership.fields);
        if as_stored == membership.written {
            return Ok(written);
        }
        self.patch(key, self.marking(key, Membership { written: as_stored, ..membership }, None))
            .await
    }

    /// Refuses an object that the set may not take. Fields that no set has written stay.
    async fn without_our_fields(&self, stored: &Terraform) -> Result<Value, Failure> {
        let (set, earlier, mut next) = (Key::of(self.set), Membership::of(stored), json!(stored));
        let owner = earlier
            .as_ref()
            .map(|it| Key { namespace: it.namespace.clone(), name: it.set.clone() });
        let has_our_label = stored.labels().get(SET) == Some(&label_value(&set.name))
            && Key::of(stored).namespace == set.namespace;
        match owner {
            Some(owner) if owner == set => {}
            None if has_our_label => {}
            Some(other)
                if self
                    .cluster
                    .api::<TerraformSet>(&other.namespace)
                    .get_metadata_opt(&other.name)
                    .await?
                    .is_some() =>
            {
                return Err(Failure::Refused(format!(
                    "an object of that name belongs to the set {other}; change either name"
                )));
            }
            _ if self.set.spec.adopt != Some(true) => {
                return Err(Failure::Refused(
                    "an object of that name exists; to take it over with its state, set spec.adopt"
                        .to_owned(),
                ));
            }
            _ => KEEP
                .iter()
                .chain(&HANDS_OFF)
                .for_each(|(name, value)| next["metadata"]["annotations"][name] = (*value).into()),
        }
        let mut pointers = earlier.map(|it| it.fields).unwrap_or_default();
        pointers.extend(["/spec/git", "/spec/sourceRef"].map(str::to_owned));
        if stored.annotations().contains_key(RETIRE) {
            pointers.extend([
                "/spec/destroy".to_owned(),
                format!("/metadata/annotations/{}", RETIRE.replace('/', "~1")),
            ]);
        }
        for (section, name) in pointers.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
            if let Some(Value::Object(section)) = next.pointer_mut(section) {
                section.remove(&name.replace("~1", "/").replace("~0", "~"));
            }
        }
        Ok(next)
    }

    /// In its own namespace a set has the rights of whoever wrote it. Elsewhere it has its account's.
    async fn permit(&self, key: &Key, verb: &str) -> Result<(), Failure> {
        let (home, namespace) = (Key::of(self.set).namespace, &key.namespace);
        if *namespace == home {
            return Ok(());
        }
        let refuse = |why: String| Err(Failure::Refused(why));
        if self.cluster.namespace.is_some() {
            return refuse(format!("this manager does not serve the namespace {namespace}"));
        }
        let Some(account) = &self.set.spec.service_account_name else {
            return refuse(format!(
                "it is in the namespace {namespace}, so the set needs a serviceAccountName that may write it there"
            ));
        };
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{home}:{account}")),
            groups: Some(vec![
                "system:authenticated".into(),
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{home}"),
            ]),
            resource_attributes: Some(ResourceAttributes {
                group: Some("infra.contrib.fluxcd.io".to_owned()),
                resource: Some("terraforms".to_owned()),
                namespace: Some(namespace.clone()),
                verb: Some(verb.to_owned()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let question = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer =
            Api::all(self.cluster.client.clone()).create(&PostParams::default(), &question).await?;
        match answer.status.is_some_and(|status| status.allowed) {
            true => Ok(()),
            false => refuse(format!(
                "the account {account} may not {verb} terraforms in {namespace}; bind it to a role that may"
            )),
        }
    }
}
