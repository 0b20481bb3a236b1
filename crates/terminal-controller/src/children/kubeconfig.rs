//! The kubeconfig that the shell gets.

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::Config;
use nigari_api::terminal::{Side, TerminalSpec, text};
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::json;

use super::Child;

const PEM: EncodeConfig = EncodeConfig::new().set_line_ending(LineEnding::LF);

/// The host's Service through which the shell reaches its API server, if there is one.
pub fn service(spec: &TerminalSpec) -> Option<Child> {
    let reference = spec.target.service()?;
    let mut child = Child::new(spec, Side::Host, "Service", text(&reference.name).to_owned());
    if !text(&reference.namespace).is_empty() {
        child.namespace = reference.namespace.clone();
    }
    Some(child)
}

/// `target` is how the manager reaches that cluster.
pub fn kubeconfig(spec: &TerminalSpec, target: &Config) -> String {
    let own_url = target.cluster_url.to_string();
    let own_url = own_url.trim_end_matches('/');
    let other_url = spec.target.server().filter(|url| url.trim_end_matches('/') != own_url);
    let mut cluster = match (service(spec), other_url) {
        (Some(Child { name, namespace, .. }), _) => {
            json!({ "server": format!("https://{name}.{}.svc", text(&namespace)) })
        }
        (None, Some(url)) => json!({ "server": url }),
        (None, None) => match &target.tls_server_name {
            Some(name) => json!({ "server": own_url, "tls-server-name": name }),
            None => json!({ "server": own_url }),
        },
    };
    if cluster["server"].as_str().is_some_and(|url| url.starts_with("https://localhost:")) {
        cluster = json!({ "server": "https://kubernetes.default.svc.cluster.local" });
    }
    // Another URL may have a public certificate, which the cluster's own CA would reject.
    let is_same_server = spec.target.service().is_some() || other_url.is_none();
    let known = || authorities(target).filter(|_| is_same_server);
    if let Some(data) = spec.target.ca_data().map(str::to_owned).or_else(known) {
        cluster["certificate-authority-data"] = data.into();
    }

    let name = spec.target.credentials.only().map_or("", |credential| credential.reference().1);
    let namespace = &spec.target.kubeconfig_context_namespace;
    let file = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{ "name": name, "cluster": cluster }],
        "users": [{ "name": name, "user": { "tokenFile": "/mnt/.auth/token" } }],
        "contexts": [{
            "name": name,
            "context": { "cluster": name, "user": name, "namespace": namespace },
        }],
    });
    serde_saphyr::to_string(&file).unwrap_or_else(|_| file.to_string())
}

/// The cluster's CA certificates as PEM, in base64.
fn authorities(config: &Config) -> Option<String> {
    let certificates = config.root_cert.as_ref().filter(|all| !all.is_empty())?;
    let blocks =
        certificates.iter().map(|der| pem::encode_config(&Pem::new("CERTIFICATE", &der[..]), PEM));
    Some(STANDARD.encode(String::from_iter(blocks)))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// The server, and whether an authority is named.
    fn address(own_url: &str, mut target: Value) -> (String, bool) {
        target["credentials"] = json!({ "shootRef": { "name": "s", "namespace": "n" } });
        target["kubeconfigContextNamespace"] = "default".into();
        let host = json!({ "credentials": {}, "namespace": "pods", "pod": {} });
        let spec = json!({ "identifier": "1", "host": host, "target": target });
        let mut config = Config::new(own_url.parse().unwrap());
        config.root_cert = Some(vec![vec![1]]);
        let file = kubeconfig(&serde_json::from_value(spec).unwrap(), &config);
        let cluster = &serde_saphyr::from_str::<Value>(&file).unwrap()["clusters"][0]["cluster"];
        (
            cluster["server"].as_str().unwrap().into(),
            cluster["certificate-authority-data"].is_string(),
        )
    }

    #[test]
    fn the_server_is_the_service_or_else_the_url_or_else_the_managers() {
        let own = "https://own.example";
        let url = json!({ "server": "https://other.example/x" });
        let old = json!({ "name": "old", "namespace": "far" });
        for (target, server, has_authority) in [
            (json!({}), own, true),
            (json!({ "apiServer": { "server": own } }), own, true),
            (json!({ "apiServer": url }), "https://other.example/x", false),
            (json!({ "apiServer": url, "apiServerServiceRef": old }), "https://old.far.svc", true),
            (
                json!({ "apiServer": { "serviceRef": { "name": "new" } }, "apiServerServiceRef": old }),
                "https://new.pods.svc",
                true,
            ),
        ] {
            assert_eq!(address(own, target), (server.to_owned(), has_authority));
        }
        let (server, _) = address("https://localhost:6443", json!({}));
        assert_eq!(server, "https://kubernetes.default.svc.cluster.local");
    }
}
