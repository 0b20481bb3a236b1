//! A copy of a provider registry, which answers by the registry's own protocol.
//!
//! The keys, the checksums and their signature are passed on as published. So the engine verifies
//! each provider as it would without the cache, and nothing is trusted for being stored here.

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
    pub store: &'a Store,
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
            ["modules"] => return self.address_of_modules(services).map(whole),
            ["providers", namespace, kind, path @ ..] => (namespace, kind, path),
            _ => return Err(NO_SUCH_FILE.to_owned()),
        };
        let providers = services.providers.trim_end_matches('/');
        let home = join(&discovery, &format!("{providers}/{namespace}/{kind}/"))?;
        match path {
            ["versions"] => self.versions(&home, platform).await,
            [version, "download", system, architecture, file @ ..] => {
                let place = join(&home, &format!("./{version}/download/{system}/{architecture}"))?;
                match file {
                    [] => self.description(&place, architecture).await,
                    [file] => self.file(&place, file).await,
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

    async fn versions(&self, home: &Url, platform: &str) -> Result<Content, String> {
        let (mut listed, is_stale) =
            self.json::<Versions>(&join(home, "versions")?, FRESH_FOR).await?;
        // In an outage, the engine must choose among the versions that are here.
        if is_stale && is_segment(platform) {
            let platform = platform.replacen('_', "/", 1);
            listed.versions.retain(|it| {
                join(home, &format!("./{}/download/{platform}", it.version))
                    .is_ok_and(|place| self.has_all_of(&place))
            });
        }
        Ok(whole(json!(listed).to_string()))
    }

    /// The registry's description of a package, with its links leading back here.
    async fn description(&self, place: &Url, architecture: &str) -> Result<Content, String> {
        let fresh_for = if self.has_all_of(place) { FRESH_FOR } else { LINK_FRESH_FOR };
        let package = Package {
            download_url: format!("{architecture}/{ARCHIVE}"),
            shasums_url: format!("{architecture}/{SUMS}"),
            shasums_signature_url: format!("{architecture}/{SIGNATURE}"),
            ..self.json(place, fresh_for).await?.0
        };
        Ok(whole(json!(package).to_string()))
    }

    async fn file(&self, place: &Url, file: &str) -> Result<Content, String> {
        let package = match self.known(place) {
            Some(package) => package,
            None => self.json(place, LINK_FRESH_FOR).await?.0,
        };
        let link = match file {
            ARCHIVE => {
                let url = join(place, &package.download_url)?;
                return self.store.archive(&url, &package.shasum).await.map(streamed);
            }
            SUMS => &package.shasums_url,
            SIGNATURE => &package.shasums_signature_url,
            _ => return Err(NO_SUCH_FILE.to_owned()),
        };
        let (key, url) = (package.key_of(place, file), join(place, link)?);
        Ok(whole(self.store.document_under(&key, &url, FRESH_FOR).await?.bytes))
    }

    fn known(&self, place: &Url) -> Option<Package> {
        serde_json::from_slice(&self.store.known(place.as_str())?).ok()
    }

    fn has_all_of(&self, place: &Url) -> bool {
        self.known(place).is_some_and(|package| {
            let is_known = |file| self.store.known(&package.key_of(place, file)).is_some();
            self.store.has_archive(&package.shasum) && is_known(SUMS) && is_known(SIGNATURE)
        })
    }

    /// Also returns whether it is an old copy.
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
    /// Outlasts a link that expires, but not a release that is rebuilt or signed with another key.
    fn key_of(&self, place: &Url, file: &str) -> String {
        json!([place.as_str(), file, self.shasum, self.rest.get("signing_keys")]).to_string()
    }
}

fn whole(bytes: impl Into<Vec<u8>>) -> Content {
    Box::new(Cursor::new(bytes.into()))
}
