//! A caching proxy for a provider registry, which speaks the registry protocol.
//!
//! The keys, the checksums and their signature are passed on as published, so the engine verifies
//! each provider as it would without the cache.

use std::{io::Cursor, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use url::Url;

use super::{Content, NO_SUCH_FILE, SETTLED_FRESH_FOR, is_segment, join, store::Store, streamed};

/// How soon a new version, or a change of a version's keys, is seen.
const FRESH_FOR: Duration = Duration::from_mins(5);
/// A download's URL may be signed, and expire.
const LINK_FRESH_FOR: Duration = Duration::from_secs(30);
const DISCOVERY: &str = ".well-known/terraform.json";

// A package's files, as they are named below its description.
const ARCHIVE: &str = "package.zip";
const SUMS: &str = "SHA256SUMS";
const SIGNATURE: &str = "SHA256SUMS.sig";

pub(super) struct Registry<'a> {
    pub store: &'a Store<'a>,
    pub host: &'a str,
    /// Where the manager reaches it.
    pub url: &'a Url,
}

#[derive(Deserialize)]
struct Services {
    #[serde(rename = "providers.v1")]
    providers: String,
    #[serde(rename = "modules.v1")]
    modules: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Versions {
    versions: Vec<Release>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
struct Release {
    version: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
struct Package {
    download_url: String,
    shasums_url: String,
    shasums_signature_url: String,
    shasum: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Registry<'_> {
    /// `path` is `modules`, or `providers` and then a path of the registry protocol.
    pub async fn answer(&self, path: &[&str], platform: &str) -> Result<Content, String> {
        let discovery = join(self.url, DISCOVERY)?;
        let (services, _) = self.json::<Services>(&discovery, SETTLED_FRESH_FOR).await?;
        let (namespace, kind, path) = match path {
            ["modules"] => return self.address_of_modules(services).map(in_memory),
            ["providers", namespace, kind, path @ ..] => (namespace, kind, path),
            _ => return Err(NO_SUCH_FILE.to_owned()),
        };
        let providers = services.providers.trim_end_matches('/');
        let base = join(&discovery, &format!("{providers}/{namespace}/{kind}/"))?;
        match path {
            ["versions"] => self.versions(&base, platform).await,
            [version, "download", system, architecture, file @ ..] => {
                let package_url =
                    join(&base, &format!("./{version}/download/{system}/{architecture}"))?;
                match file {
                    [] => self.description(&package_url, architecture).await,
                    [file] => self.file(&package_url, file).await,
                    _ => Err(NO_SUCH_FILE.to_owned()),
                }
            }
            _ => Err(NO_SUCH_FILE.to_owned()),
        }
    }

    /// Runners fetch modules themselves, so this is relative to the registry's public name.
    fn address_of_modules(&self, services: Services) -> Result<String, String> {
        let public = join(self.url, &format!("https://{}/{DISCOVERY}", self.host))?;
        Ok(join(&public, &services.modules.ok_or("its registry has no modules")?)?.into())
    }

    async fn versions(&self, base: &Url, platform: &str) -> Result<Content, String> {
        let (mut listed, is_stale) =
            self.json::<Versions>(&join(base, "versions")?, FRESH_FOR).await?;
        // While the registry is down, list only the versions that are cached.
        if is_stale && is_segment(platform) {
            let platform = platform.replacen('_', "/", 1);
            listed.versions.retain(|it| {
                join(base, &format!("./{}/download/{platform}", it.version))
                    .is_ok_and(|package_url| self.is_cached(&package_url))
            });
        }
        Ok(in_memory(json!(listed).to_string()))
    }

    /// The registry's description of a package, with its links rewritten to point at this cache.
    async fn description(&self, package_url: &Url, architecture: &str) -> Result<Content, String> {
        let fresh_for = if self.is_cached(package_url) { FRESH_FOR } else { LINK_FRESH_FOR };
        let package = Package {
            download_url: format!("{architecture}/{ARCHIVE}"),
            shasums_url: format!("{architecture}/{SUMS}"),
            shasums_signature_url: format!("{architecture}/{SIGNATURE}"),
            ..self.json(package_url, fresh_for).await?.0
        };
        Ok(in_memory(json!(package).to_string()))
    }

    async fn file(&self, package_url: &Url, file: &str) -> Result<Content, String> {
        let package = match self.known(package_url) {
            Some(package) => package,
            None => self.json(package_url, LINK_FRESH_FOR).await?.0,
        };
        let link = match file {
            ARCHIVE => {
                let url = join(package_url, &package.download_url)?;
                return self.store.archive(&url, &package.shasum).await.map(streamed);
            }
            SUMS => &package.shasums_url,
            SIGNATURE => &package.shasums_signature_url,
            _ => return Err(NO_SUCH_FILE.to_owned()),
        };
        let (key, url) = (package.key_of(package_url, file), join(package_url, link)?);
        Ok(in_memory(self.store.document_under(&key, &url, FRESH_FOR).await?.bytes))
    }

    fn known(&self, package_url: &Url) -> Option<Package> {
        serde_json::from_slice(&self.store.known(package_url.as_str())?).ok()
    }

    fn is_cached(&self, package_url: &Url) -> bool {
        self.known(package_url).is_some_and(|package| {
            let is_known = |file| self.store.known(&package.key_of(package_url, file)).is_some();
            self.store.has_archive(&package.shasum) && is_known(SUMS) && is_known(SIGNATURE)
        })
    }

    /// Also returns whether the copy is stale.
    async fn json<T: DeserializeOwned>(
        &self,
        url: &Url,
        fresh_for: Duration,
    ) -> Result<(T, bool), String> {
        let document = self.store.document(url, fresh_for).await?;
        let parsed = serde_json::from_slice(&document.bytes);
        Ok((
            parsed.map_err(|_| format!("{} is not what a registry serves", url.path()))?,
            document.is_stale,
        ))
    }
}

impl Package {
    /// A cache key that changes with the release's checksum or signing keys, but not with its URL.
    fn key_of(&self, package_url: &Url, file: &str) -> String {
        json!([package_url.as_str(), file, self.shasum, self.rest.get("signing_keys")]).to_string()
    }
}

fn in_memory(bytes: impl Into<Vec<u8>>) -> Content {
    Box::new(Cursor::new(bytes.into()))
}
