//! A provider registry on loopback, which passes each request on to the manager.
//!
//! The runner thus needs no network path to the manager. It acts as the registry and not as a
//! network mirror, since the engine checks no signature of a mirror's files.

use std::{
    io::{self, Read},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{
    Router,
    body::Body,
    http::{StatusCode, Uri, header::LOCATION},
    response::{IntoResponse, Response},
};
use nigari_protocol::{CHUNK_BYTES, Job};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::{io::ReaderStream, task::AbortOnDropHandle};

use crate::journal::Journal;

/// The user's CLI configuration under `HOME`, which our `TF_CLI_CONFIG_FILE` would hide.
const USER_CONFIG_PATHS: [&str; 3] = [".tofurc", ".terraformrc", ".config/opentofu"];

/// Where a runner's image may have unpacked providers, which then reach each node once.
const BUNDLED: &str = "/usr/share/nigari/providers";
/// The variable that names another place.
const BUNDLED_VARIABLE: &str = "NIGARI_PROVIDERS";

pub(super) struct Mirror {
    /// The environment variable that makes `init` use it.
    pub environment: [(&'static str, String); 1],
    /// Whether it also offers the providers in the image.
    pub has_bundled: bool,
    relay: Arc<Relay>,
    _files: TempDir,
    _server: AbortOnDropHandle<io::Result<()>>,
}

struct Relay {
    journal: Arc<Journal>,
    was_asked: AtomicBool,
    complaint: OnceLock<String>,
}

impl Mirror {
    /// `None` if the user has a CLI configuration.
    pub async fn start(
        journal: &Arc<Journal>,
        job: &Job,
        uses_bundled: bool,
        variable: impl Fn(&str) -> Option<String>,
    ) -> io::Result<Option<Self>> {
        if job.cached_registries.is_empty() || is_configured(&variable) {
            return Ok(None);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        // A `host` block replaces all of a host's services, so modules need an address too.
        let mut config = String::from_iter(job.cached_registries.iter().map(|host| {
            format!(
                "host \"{host}\" {{\n  services = {{\n    \
                 \"providers.v1\" = \"http://{address}/{host}/providers/\"\n    \
                 \"modules.v1\" = \"http://{address}/{host}/modules/\"\n  }}\n}}\n"
            )
        }));
        let bundled = variable(BUNDLED_VARIABLE).unwrap_or_else(|| BUNDLED.to_owned());
        let is_bundled = uses_bundled && Path::new(&bundled).is_dir();
        if is_bundled {
            let path = hcl::format::to_string(&hcl::Expression::from(bundled));
            config += &format!(
                "provider_installation {{\n  filesystem_mirror {{\n    path = {}\n  }}\n  direct {{}}\n}}\n",
                path.map_err(io::Error::other)?
            );
        }
        let files = nigari_base::files::private_temp_dir()?;
        let config_file = files.path().join("cli.tfrc");
        std::fs::write(&config_file, config)?;

        let relay = Arc::new(Relay {
            journal: journal.clone(),
            was_asked: false.into(),
            complaint: OnceLock::new(),
        });
        let serving = relay.clone();
        let routes = Router::new().fallback(async move |uri: Uri| serving.answer(&uri).await);
        Ok(Some(Self {
            environment: [("TF_CLI_CONFIG_FILE", config_file.display().to_string())],
            has_bundled: is_bundled,
            relay,
            _files: files,
            _server: AbortOnDropHandle::new(tokio::spawn(
                axum::serve(listener, routes).into_future(),
            )),
        }))
    }

    pub fn was_asked(&self) -> bool {
        self.relay.was_asked.load(Ordering::Relaxed)
    }

    /// The first path that the manager could not supply, and why.
    pub fn complaint(&self) -> Option<&String> {
        self.relay.complaint.get()
    }
}

impl Relay {
    async fn answer(&self, uri: &Uri) -> Response {
        self.was_asked.store(true, Ordering::Relaxed);
        let path = uri.path().trim_start_matches('/');
        let answer = match Vec::from_iter(path.splitn(3, '/'))[..] {
            [host, "modules", rest] => self.redirect_to_module(host, rest).await,
            _ => self.journal.want(path).await.map(|file| {
                let file = tokio::fs::File::from_std(file);
                Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES)).into_response()
            }),
        };
        answer.unwrap_or_else(|why| {
            let _ = self.complaint.set(format!("{path}: {why}"));
            StatusCode::NOT_FOUND.into_response()
        })
    }

    /// Modules are not cached: the manager only says where the registry has them.
    async fn redirect_to_module(&self, host: &str, rest: &str) -> Result<Response, String> {
        let file = self.journal.want(&format!("{host}/modules")).await?;
        let home =
            io::read_to_string(file.take(CHUNK_BYTES as u64)).map_err(|it| it.to_string())?;
        let location = format!("{}/{rest}", home.trim_end_matches('/'));
        Ok((StatusCode::TEMPORARY_REDIRECT, [(LOCATION, location)]).into_response())
    }
}

fn is_configured(variable: &impl Fn(&str) -> Option<String>) -> bool {
    let place = |name| variable(name).map(PathBuf::from);
    let home = place("HOME").unwrap_or_default();
    let mut fragments =
        std::fs::read_dir(home.join(".terraform.d")).into_iter().flatten().flatten();
    let named = ["TF_CLI_CONFIG_FILE", "TERRAFORM_CONFIG"].into_iter().filter_map(place);
    let standard = place("XDG_CONFIG_HOME").map(|dir| dir.join("opentofu"));
    let usual = USER_CONFIG_PATHS.iter().map(|path| home.join(path));
    named.chain(standard).chain(usual).any(|path| path.exists())
        || fragments.any(|file| file.file_name().to_string_lossy().contains(".tfrc"))
}
