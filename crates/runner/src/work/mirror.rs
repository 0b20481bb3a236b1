//! A provider network mirror on loopback, which passes each request on to the manager.
//!
//! The runner thus needs no way to reach the manager, and no network policy has to allow one.

use std::{
    env, io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    http::{StatusCode, Uri, header::CONTENT_TYPE},
};
use jiff::Timestamp;
use nigari_pki::{Authority, https_config};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::{io::ReaderStream, task::AbortOnDropHandle};

use crate::{CHUNK_BYTES, protocol::Job, server::Run};

const VALIDITY: Duration = Duration::from_hours(25);
/// Where Go looks unless `SSL_CERT_DIR` is set.
const SYSTEM_CERTIFICATES: &str = "/etc/ssl/certs:/etc/pki/tls/certs";
/// A CLI configuration of ours would hide these: configurations, credentials and implied mirrors.
const OWN_IN_HOME: [&str; 7] = [
    ".tofurc",
    ".terraformrc",
    ".terraform.d/plugins",
    ".terraform.d/credentials.tfrc.json",
    ".config/opentofu",
    ".local/share/opentofu/plugins",
    ".local/share/terraform/plugins",
];
const OWN_ELSEWHERE: [&str; 5] = [
    "terraform.d/plugins",
    "/usr/share/terraform/plugins",
    "/usr/share/opentofu/plugins",
    "/usr/local/share/terraform/plugins",
    "/usr/local/share/opentofu/plugins",
];

pub(super) struct Mirror {
    /// What makes `init` use it.
    pub environment: [(&'static str, String); 2],
    /// The first thing that the manager could not supply.
    pub complaint: Arc<OnceLock<String>>,
    _files: TempDir,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Mirror {
    /// `None` if the user says in any way where providers come from.
    pub async fn start(
        run: &Arc<Run>,
        job: &Job,
        module: &Path,
        variable: impl Fn(&str) -> Option<String>,
    ) -> io::Result<Option<Self>> {
        // Elsewhere, the engine cannot be told to trust a further certificate.
        if job.cached_registries.is_empty()
            || env::consts::OS != "linux"
            || is_configured(module, &variable)
        {
            return Ok(None);
        }
        let authority = Authority::generate_named("Nigari provider mirror", Timestamp::now())
            .map_err(io::Error::other)?;
        let identity = authority
            .issue_server(&["127.0.0.1"], Timestamp::now(), VALIDITY)
            .map_err(io::Error::other)?;
        let tls = https_config(&identity.certificate, &identity.key).map_err(io::Error::other)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;

        let files = super::private_temp_dir()?;
        let providers =
            Vec::from_iter(job.cached_registries.iter().map(|host| format!("{host}/*/*")));
        let config = format!(
            "provider_installation {{\n  network_mirror {{\n    url = \"https://{}/\"\n    include = {providers:?}\n  }}\n  \
             direct {{\n    exclude = {providers:?}\n  }}\n}}\n",
            listener.local_addr()?
        );
        let config_file = files.path().join("cli.tfrc");
        std::fs::write(&config_file, config)?;
        std::fs::write(files.path().join("mirror.pem"), authority.certificate())?;
        let trusted = variable("SSL_CERT_DIR").unwrap_or(SYSTEM_CERTIFICATES.to_owned());

        let complaint = Arc::<OnceLock<String>>::default();
        let (run, noted) = (run.clone(), complaint.clone());
        let relay = async move |uri: Uri| {
            let path = uri.path().trim_start_matches('/');
            let file = run.want(path).await.map_err(|why| {
                let _ = noted.set(format!("{path}: {why}"));
                StatusCode::NOT_FOUND
            })?;
            let kind = if path.ends_with(".json") { "application/json" } else { "application/zip" };
            let body = Body::from_stream(ReaderStream::with_capacity(
                tokio::fs::File::from_std(file),
                CHUNK_BYTES,
            ));
            Ok::<_, StatusCode>(([(CONTENT_TYPE, kind)], body))
        };
        let tls = Arc::new(tls);
        let server = nigari_operator::https::serve(
            listener,
            move || tls.clone(),
            Router::new().fallback(relay),
        );
        Ok(Some(Self {
            environment: [
                ("TF_CLI_CONFIG_FILE", config_file.display().to_string()),
                ("SSL_CERT_DIR", format!("{}:{trusted}", files.path().display())),
            ],
            complaint,
            _files: files,
            _server: AbortOnDropHandle::new(tokio::spawn(server)),
        }))
    }
}

fn is_configured(module: &Path, variable: &impl Fn(&str) -> Option<String>) -> bool {
    let place = |name| variable(name).map(PathBuf::from);
    let home = place("HOME").unwrap_or_default();
    let mut fragments =
        std::fs::read_dir(home.join(".terraform.d")).into_iter().flatten().flatten();
    let named = ["TF_CLI_CONFIG_FILE", "TERRAFORM_CONFIG"].into_iter().filter_map(place);
    let standard = ["XDG_CONFIG_HOME", "XDG_DATA_HOME"]
        .into_iter()
        .filter_map(place)
        .map(|dir| dir.join("opentofu"));
    let usual = OWN_IN_HOME
        .iter()
        .map(|path| home.join(path))
        .chain(OWN_ELSEWHERE.iter().map(|path| module.join(path)));
    named.chain(standard).chain(usual).any(|path| path.exists())
        || fragments.any(|file| file.file_name().to_string_lossy().contains(".tfrc"))
}
