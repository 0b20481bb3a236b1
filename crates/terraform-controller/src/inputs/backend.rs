//! The HCL that says where an object's state is kept.

use std::path::Path;

use hcl::{Block, Body, Expression};
use nigari_api::{
    Reason,
    names::label_value,
    terraform::{BackendConfig, Cloud, TerraformSpec, check_backend},
};
use nigari_kube_ext::{key::Key, problem::Problem};

/// The backend fills these from `KUBE_*` variables, which a user may have set for another cluster.
const SET_BY_ENVIRONMENT: [&str; 10] = [
    "host",
    "token",
    "username",
    "password",
    "client_certificate",
    "client_key",
    "cluster_ca_certificate",
    "config_context",
    "config_context_auth_info",
    "config_context_cluster",
];

/// The override for the module's backend, or nothing to keep the module's own.
///
/// `kubeconfig` is how a runner that is not in a pod reaches this cluster.
pub(super) fn render(
    spec: &TerraformSpec,
    object: &Key,
    kubeconfig: Option<&Path>,
) -> Result<String, Problem> {
    if let Some(cloud) = &spec.cloud {
        return in_terraform_block(cloud_block(cloud));
    }
    // The suffix is also a label value. Names too long for one never worked, so shortening them
    // loses no state.
    let default = BackendConfig {
        secret_suffix: Some(label_value(&object.name)),
        in_cluster_config: Some(true),
        ..BackendConfig::default()
    };
    let config = spec.backend_config.as_ref().unwrap_or(&default);
    if config.disable == Some(true) {
        return Ok(String::new());
    }
    if let Some(custom) = given(&config.custom_configuration) {
        return Ok(format!("terraform {{\n{custom}\n}}\n"));
    }

    check_backend(spec)?;
    let suffix = config.secret_suffix.clone().unwrap_or_default();
    let mut backend = Block::builder("backend")
        .add_label("kubernetes")
        .add_attribute(("namespace", object.namespace.as_str()))
        .add_attribute(("secret_suffix", suffix));
    let in_cluster = config.in_cluster_config == Some(true);
    backend = match (in_cluster, kubeconfig, given(&config.config_path)) {
        (true, Some(kubeconfig), _) => backend
            .add_attribute(("config_path", kubeconfig.display().to_string()))
            .add_attributes([
                ("load_config_file", true),
                ("in_cluster_config", false),
                ("insecure", false),
            ])
            .add_attributes(SET_BY_ENVIRONMENT.map(|name| (name, ""))),
        (false, _, Some(path)) => backend.add_attribute(("config_path", path)),
        _ => backend.add_attribute(("in_cluster_config", in_cluster)),
    };
    if let Some(labels) = &config.labels {
        backend =
            backend.add_attribute(("labels", labels.clone().into_iter().collect::<Expression>()));
    }
    in_terraform_block(backend.build())
}

fn given(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.is_empty())
}

fn cloud_block(cloud: &Cloud) -> Block {
    let attribute = |name, text| given(text).map(|text| (name, text));
    let tags = cloud.workspaces.tags.clone().filter(|tags| !tags.is_empty());
    let workspaces = Block::builder("workspaces")
        .add_attributes(attribute("name", &cloud.workspaces.name))
        .add_attributes(tags.map(|tags| ("tags", tags)));
    Block::builder("cloud")
        .add_attribute(("organization", cloud.organization.as_str()))
        .add_attributes(attribute("hostname", &cloud.hostname))
        .add_attributes(attribute("token", &cloud.token))
        .add_block(workspaces.build())
        .build()
}

fn in_terraform_block(block: Block) -> Result<String, Problem> {
    let body = Body::from(Block::builder("terraform").add_block(block).build());
    hcl::format::to_string(&body)
        .map_err(Problem::of(Reason::InvalidSpec, "write the backend as HCL"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rendered(mut spec: Value) -> String {
        spec["interval"] = "1h".into();
        render(
            &serde_json::from_value(spec).unwrap(),
            &Key { namespace: "team".into(), name: "net".into() },
            None,
        )
        .unwrap()
    }

    #[test]
    fn a_cloud_block_wins_and_leaves_out_what_is_empty() {
        let cloud = json!({ "organization": "o", "token": "t", "workspaces": { "tags": ["a"] } });
        let mut given = cloud.clone();
        given["hostname"] = "".into();
        let text = rendered(json!({ "cloud": given, "backendConfig": { "disable": true } }));
        assert_eq!(
            hcl::from_str::<Value>(&text).unwrap(),
            json!({ "terraform": { "cloud": cloud } })
        );
    }

    fn settings(config: Option<&BackendConfig>) -> Value {
        let text = rendered(json!({ "backendConfig": config }));
        hcl::from_str::<Value>(&text).unwrap()["terraform"]["backend"]["kubernetes"].clone()
    }

    #[test]
    fn the_default_backend_is_where_tofu_controller_keeps_state() {
        assert_eq!(
            settings(None),
            json!({ "namespace": "team", "secret_suffix": "net", "in_cluster_config": true })
        );
    }

    #[test]
    fn users_text_stays_text() {
        let text = "a\"\nnamespace = \"other\" ${file(\"/x\")} %{ if }";
        let labels = Some([(text.to_owned(), text.to_owned())].into());
        let config =
            BackendConfig { secret_suffix: Some(text.into()), labels, ..BackendConfig::default() };
        let rendered = rendered(json!({ "backendConfig": config }));
        assert_eq!(rendered.matches("$${file").count(), 3, "{rendered}");
        assert_eq!(rendered.matches("%%{ if").count(), 3, "{rendered}");
        assert_eq!(settings(Some(&config))["namespace"], "team");
    }
}
