//! kubectl's connection flags.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use kube::{
    Client, Config,
    config::{AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext},
};
use nigari_api::names::namespace;
use nigari_base::egress::Egress;
use tokio::time::timeout;
use tower::BoxError;

const HEADING: &str = "Connection";

// Not a doc comment, which clap would make the description of each command that flattens this.
#[allow(missing_docs, reason = "see above")]
#[derive(Clone, clap::Args)]
pub struct Connection {
    /// The namespace to act in
    #[arg(short, long, global = true, help_heading = HEADING, value_parser = namespace)]
    pub namespace: Option<String>,
    /// The kubeconfig to use in place of KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    user: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, help_heading = HEADING, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate. Repeat it for more
    #[arg(long, global = true, help_heading = HEADING, value_name = "GROUP")]
    as_group: Vec<String>,
    /// The API server's address
    #[arg(long, global = true, help_heading = HEADING, value_name = "URL")]
    server: Option<String>,
    /// A bearer token
    #[arg(long, global = true, help_heading = HEADING)]
    token: Option<String>,
    /// The certificates of the authorities to trust
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    client_certificate: Option<String>,
    /// That certificate's key
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    client_key: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, global = true, help_heading = HEADING, value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// The name that the API server's certificate must have
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// How long to wait for the API server to begin each answer, or 0 for ever
    #[arg(long, global = true, help_heading = HEADING, value_name = "DURATION")]
    #[arg(default_value = "1m", value_parser = duration)]
    request_timeout: Duration,
}

/// A client for the cluster that the flags select.
#[derive(Clone)]
pub struct Connected {
    /// Acts with the user's identity. Watches and log streams have no read timeout.
    pub client: Client,
    /// The value of `--namespace`.
    pub namespace: Option<String>,
    /// The namespace that the context names, or the pod's own when there is no kubeconfig.
    pub context_namespace: Option<String>,
    /// What the kubeconfig calls the cluster, or else the server's host.
    pub cluster_name: String,
    /// The address and credentials behind the client.
    pub config: Config,
    /// Where it acts for others: the rule for the servers that they name.
    pub egress: Option<Egress>,
}

impl Connection {
    /// Reads the kubeconfig and applies the flags. Sends nothing yet.
    pub async fn connect(&self) -> Result<Connected> {
        let (mut config, context) = self.configure(self.read()?).await?;
        let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
        let host = host.to_owned();
        nigari_kube_ext::cluster::spare_loopback(&mut config);
        let is_named = self.server.is_none() && !context.cluster.is_empty();
        Ok(Connected {
            client: client(config.clone(), self.request_timeout)?,
            namespace: self.namespace.clone(),
            context_namespace: context.namespace.filter(|name| !name.is_empty()),
            cluster_name: if is_named { context.cluster } else { host },
            config,
            egress: None,
        })
    }

    /// As for kubectl, only a file that the flag names has to exist.
    fn read(&self) -> Result<Kubeconfig> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let paths: Vec<_> = match (&self.kubeconfig, listed) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => env::home_dir().iter().map(|home| home.join(".kube/config")).collect(),
        };
        let mut present = paths.iter().filter(|path| self.kubeconfig.is_some() || path.exists());
        present.try_fold(Kubeconfig::default(), |merged, path| {
            Kubeconfig::read_from(path)
                .and_then(|file| merged.merge(file))
                .with_context(|| format!("failed to use the kubeconfig {}", path.display()))
        })
    }

    async fn configure(&self, file: Kubeconfig) -> Result<(Config, Context)> {
        let current = file.current_context.as_ref().filter(|name| !name.is_empty());
        let mut context = match self.context.as_ref().or(current) {
            Some(name) => {
                pick("context", name, file.contexts.into_iter().map(|it| (it.name, it.context)))?
            }
            None => Context::default(),
        };
        context.cluster = self.cluster.clone().unwrap_or(context.cluster);
        let clusters = file.clusters.into_iter().map(|it| (it.name, it.cluster));
        let users = file.auth_infos.into_iter().map(|it| (it.name, it.auth_info));
        let mut user = match (&self.user, &context.user) {
            (Some(name), _) => pick("user", name, users)?,
            (None, Some(name)) => pick("user", name, users).unwrap_or_default(),
            (None, None) => AuthInfo::default(),
        };
        let mut cluster = Cluster::default();
        if !context.cluster.is_empty() {
            cluster = pick("cluster", &context.cluster, clusters)?;
        } else if self.server.is_none() {
            let pod = Config::incluster().ok().context(
                "found no cluster; set KUBECONFIG, or pass --kubeconfig, --context or --server",
            )?;
            cluster.server = Some(pod.cluster_url.to_string());
            cluster.certificate_authority =
                pod.root_cert_file.map(|file| file.display().to_string());
            context.namespace = context.namespace.or(Some(pod.default_namespace));
            user = pod.auth_info;
        }
        self.adjust_cluster(&mut cluster)?;
        self.adjust_user(&mut user)?;

        let name = String::new;
        let chosen = Context { cluster: name(), user: Some(name()), ..context.clone() };
        let file = Kubeconfig {
            current_context: Some(name()),
            contexts: vec![NamedContext { context: Some(chosen), ..Default::default() }],
            clusters: vec![NamedCluster { cluster: Some(cluster), ..Default::default() }],
            auth_infos: vec![NamedAuthInfo { auth_info: Some(user), ..Default::default() }],
            ..Default::default()
        };
        let config = Config::from_custom_kubeconfig(file, &Default::default()).await;
        Ok((config.context("failed to use the cluster's address and certificates")?, context))
    }

    fn adjust_cluster(&self, cluster: &mut Cluster) -> Result<()> {
        if let Some(server) = &self.server {
            let scheme = if server.contains("://") { "" } else { "https://" };
            cluster.server = Some(format!("{scheme}{server}"));
            // That name was meant for another server.
            cluster.tls_server_name = None;
        }
        if let Some(file) = &self.certificate_authority {
            ensure!(
                self.insecure_skip_tls_verify != Some(true),
                "--certificate-authority and --insecure-skip-tls-verify contradict; drop one"
            );
            cluster.certificate_authority = Some(file.clone());
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
        cluster.insecure_skip_tls_verify =
            self.insecure_skip_tls_verify.or(cluster.insecure_skip_tls_verify);
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name.take());
        Ok(())
    }

    fn adjust_user(&self, user: &mut AuthInfo) -> Result<()> {
        if let Some(token) = &self.token {
            // The server would prefer a client certificate, and the user asked for this identity.
            *user = AuthInfo {
                token: Some(token.as_str().into()),
                impersonate: user.impersonate.take(),
                impersonate_groups: user.impersonate_groups.take(),
                ..Default::default()
            };
        }
        if let Some(file) = &self.client_certificate {
            (user.client_certificate, user.client_certificate_data) = (Some(file.clone()), None);
        }
        if let Some(file) = &self.client_key {
            (user.client_key, user.client_key_data) = (Some(file.clone()), None);
        }
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        if !self.as_group.is_empty() {
            ensure!(user.impersonate.is_some(), "--as-group needs a user; pass --as too");
            user.impersonate_groups = Some(self.as_group.clone());
        }
        Ok(())
    }
}

fn client(config: Config, limit: Duration) -> Result<Client> {
    let (namespace, server) = (config.default_namespace.clone(), config.cluster_url.to_string());
    let inner = Client::try_from(config).context("failed to use the credentials")?;
    if limit.is_zero() {
        return Ok(inner);
    }
    let bounded = tower::service_fn(move |request| {
        let (inner, server) = (inner.clone(), server.clone());
        async move {
            match timeout(limit, inner.send(request)).await {
                Ok(answer) => answer.map_err(BoxError::from),
                Err(_) => Err(format!("{server} did not answer within {limit:?}").into()),
            }
        }
    });
    Ok(Client::new(bounded, namespace))
}

fn pick<T: Default>(
    kind: &str,
    wanted: &str,
    entries: impl Iterator<Item = (String, Option<T>)>,
) -> Result<T> {
    let mut others = Vec::new();
    for (name, entry) in entries {
        if name == wanted {
            return Ok(entry.unwrap_or_default());
        }
        others.push(name);
    }
    let others = if others.is_empty() { "none".to_owned() } else { others.join(", ") };
    bail!("the kubeconfig has no {kind} {wanted:?}; it has {others}")
}

/// Parses a Go duration, or a number of seconds, of at most 24 hours.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    nigari_api::go_duration(text)
        .or(text.parse().ok().map(Duration::from_secs))
        .filter(|span| *span <= Duration::from_hours(24))
        .ok_or("expected a duration of at most 24h, such as 30s or 5m")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    const FILE: &str = "
        current-context: one
        contexts:
          - {name: one, context: {cluster: a, user: ann, namespace: red}}
          - {name: two, context: {cluster: b, user: bob}}
        clusters:
          - {name: a, cluster: {server: 'https://a.example', tls-server-name: inner.example}}
          - {name: b, cluster: {server: 'https://b.example'}}
        users:
          - {name: ann, user: {client-certificate: /ann.crt, client-key: /ann.key}}
          - {name: bob, user: {tokenFile: /bob}}
    ";

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        connection: Connection,
    }

    async fn configure(file: &str, flags: &str) -> Result<(Config, Context)> {
        let line = Line::try_parse_from(format!("nigari {flags}").split_whitespace())?;
        line.connection.configure(Kubeconfig::from_yaml(file)?).await
    }

    #[tokio::test]
    async fn flags_pick_from_the_kubeconfig_and_override_it() {
        let (config, context) = configure(FILE, "").await.unwrap();
        assert_eq!(config.cluster_url.host(), Some("a.example"));
        assert_eq!(context.namespace.as_deref(), Some("red"));

        let (config, context) = configure(FILE, "--context two --cluster a").await.unwrap();
        assert_eq!(config.cluster_url.host(), Some("a.example"));
        assert_eq!(config.auth_info.token_file.as_deref(), Some("/bob"));
        assert_eq!(context.namespace, None);

        let flags = "--server c.example:6443 --token t --as eve --as-group x --as-group y \
                     --insecure-skip-tls-verify";
        let (config, _) = configure(FILE, flags).await.unwrap();
        assert_eq!(config.cluster_url, "https://c.example:6443");
        assert_eq!((config.tls_server_name, config.accept_invalid_certs), (None, true));
        assert!(config.auth_info.token.is_some() && config.auth_info.client_key.is_none());
        assert_eq!(config.auth_info.impersonate_groups.unwrap(), ["x", "y"]);
    }

    #[tokio::test]
    async fn a_server_needs_no_kubeconfig() {
        let (config, _) = configure("", "--server https://c.example --token t").await.unwrap();
        assert_eq!(config.cluster_url.host(), Some("c.example"));
    }

    #[tokio::test]
    async fn errors_name_the_wrong_flag_value() {
        for (flags, reason) in [
            ("--context three", "no context \"three\"; it has one, two"),
            ("--cluster c", "no cluster \"c\"; it has a, b"),
            ("--user eve", "no user \"eve\"; it has ann, bob"),
            ("--as-group x", "pass --as too"),
            ("--certificate-authority /ca --insecure-skip-tls-verify=true", "contradict"),
            ("--request-timeout soon", "such as 30s"),
            ("-n a/b", "lower-case letters"),
        ] {
            let error = configure(FILE, flags).await.unwrap_err().to_string();
            assert!(error.contains(reason), "{flags}: {error}");
        }
    }
}
