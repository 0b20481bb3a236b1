//! Which forge a Git URL belongs to, and where that has its API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A forge's software.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// GitHub, and its Enterprise Server.
    Github,
    /// GitLab.
    Gitlab,
    /// Bitbucket Cloud.
    Bitbucket,
    /// Azure DevOps, and its Server.
    Azure,
    /// Gitea and Forgejo.
    #[serde(alias = "forgejo")]
    Gitea,
}

/// One installation of a forge.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Server {
    /// Its software.
    pub kind: Kind,
    /// The host in its Git URLs.
    pub host: String,
    /// The URL of its web pages, without a slash at the end.
    pub url: String,
}

/// A repository's path on its server, decoded. On Azure: the collection, the project and the name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repository(pub(super) Vec<String>);

/// `text` as one segment of a path, or as a query's value.
pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Server {
    pub(crate) const PUBLIC: [(&str, Kind); 5] = [
        ("github.com", Kind::Github),
        ("gitlab.com", Kind::Gitlab),
        ("bitbucket.org", Kind::Bitbucket),
        ("dev.azure.com", Kind::Azure),
        ("codeberg.org", Kind::Gitea),
    ];

    /// A public host needs no `kind`, and `url` defaults to HTTPS on the host.
    pub fn new(host: &str, kind: Option<Kind>, url: Option<&str>) -> Result<Self, String> {
        let host = host.trim().to_ascii_lowercase();
        if !nigari_api::names::is_name(&host) {
            return Err(format!(
                "{host:?} is no host's name; a scheme, port or path belongs in url"
            ));
        }
        let known = Self::PUBLIC.iter().find(|(public, _)| *public == host).map(|(_, kind)| *kind);
        let kind = kind
            .or(known)
            .ok_or(format!("{host} needs a kind: github, gitlab, bitbucket, azure or gitea"))?;
        let url = Url::parse(url.unwrap_or(&format!("https://{host}"))).ok();
        let url = url.filter(|it| {
            matches!(it.scheme(), "http" | "https")
                && it.username().is_empty()
                && it.query().is_none()
        });
        let url = url.ok_or(format!("the url of {host} must be like https://{host}:8443/git"))?;
        Ok(Self { kind, url: url.as_str().trim_end_matches('/').to_owned(), host })
    }

    pub(super) fn api(&self) -> String {
        let is_hosted = self.url == "https://github.com"
            || self.url.ends_with(".ghe.com")
            || self.url == "https://bitbucket.org";
        let root =
            if is_hosted { self.url.replacen("://", "://api.", 1) } else { self.url.clone() };
        root + match self.kind {
            Kind::Github if !is_hosted => "/api/v3",
            Kind::Gitlab => "/api/v4",
            Kind::Gitea => "/api/v1",
            Kind::Bitbucket => "/2.0",
            Kind::Github | Kind::Azure => "",
        }
    }

    /// The repository that `git_url` names, if it is on this server.
    pub fn repository(&self, git_url: &str) -> Option<Repository> {
        let location = nigari_source::location_of(git_url).ok()?;
        let (authority, path) = location.split_once('/')?;
        let host = authority.split(':').next()?;
        let is_azure_cloud = self.host == "dev.azure.com";
        let organisation = host.strip_suffix(".visualstudio.com").filter(|_| is_azure_cloud);
        let is_ours = ["", "ssh.", "altssh."]
            .iter()
            .any(|prefix| host.strip_prefix(prefix) == Some(&self.host));
        if !is_ours && organisation.is_none() {
            return None;
        }
        let mount = format!("{}/", Url::parse(&self.url).ok()?.path().trim_matches('/'));
        let segments = path.strip_prefix(&mount).unwrap_or(path).split('/');
        let decoded =
            segments.map(|it| Some(percent_decode_str(it).decode_utf8().ok()?.into_owned()));
        let mut path: Vec<String> = decoded.collect::<Option<_>>()?;
        if self.kind == Kind::Azure {
            path = azure_path(path, organisation)?;
        }
        let fits = match self.kind {
            Kind::Gitlab | Kind::Azure => path.len() >= 2,
            _ => path.len() == 2,
        };
        (fits && path.iter().all(|it| !["", ".", ".."].contains(&it.as_str())))
            .then_some(Repository(path))
    }
}

fn azure_path(mut path: Vec<String>, organisation: Option<&str>) -> Option<Vec<String>> {
    if path.first()? == "v3" {
        return Some(path.split_off(1)).filter(|rest| rest.len() == 3);
    }
    let name = path.pop()?;
    path.pop_if(|marker| marker == "_git")?;
    if let Some(organisation) = organisation {
        path.retain(|segment| segment != "DefaultCollection");
        path.insert(0, organisation.to_owned());
    }
    // A project that has its repository's name may be left out.
    path.extend((path.len() == 1).then(|| name.clone()));
    path.push(name);
    Some(path).filter(|path| path.len() >= 3)
}

impl Repository {
    pub(super) fn encoded(&self) -> String {
        Vec::from_iter(self.0.iter().map(|segment| encode(segment))).join("/")
    }
}

impl std::fmt::Display for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locate(url: &str) -> Option<String> {
        let public = Server::PUBLIC.map(|(host, _)| Server::new(host, None, None).unwrap());
        let own =
            Server::new("git.example", Some(Kind::Gitea), Some("https://git.example:8443/code/"))
                .unwrap();
        public
            .iter()
            .chain([&own])
            .find_map(|it| Some(format!("{} {}", it.api(), it.repository(url)?)))
    }

    #[test]
    fn each_spelling_of_a_url_finds_its_repository() {
        let azure = "https://dev.azure.com acme/My Infra/net";
        for (url, found) in [
            ("https://github.com/acme/net.git/", "https://api.github.com acme/net"),
            ("ssh://git@ssh.github.com:443/acme/net", "https://api.github.com acme/net"),
            ("git@gitlab.com:acme/infra/net.git", "https://gitlab.com/api/v4 acme/infra/net"),
            ("https://me@bitbucket.org/acme/net.git", "https://api.bitbucket.org/2.0 acme/net"),
            ("https://acme@dev.azure.com/acme/My%20Infra/_git/net", azure),
            ("git@ssh.dev.azure.com:v3/acme/My%20Infra/net", azure),
            ("https://acme.visualstudio.com/DefaultCollection/My%20Infra/_git/net", azure),
            ("https://dev.azure.com/acme/_git/net", "https://dev.azure.com acme/net/net"),
            (
                "https://git.example:8443/code/acme/net",
                "https://git.example:8443/code/api/v1 acme/net",
            ),
            (
                "ssh://git@git.example:2222/acme/net",
                "https://git.example:8443/code/api/v1 acme/net",
            ),
        ] {
            assert_eq!(locate(url).as_deref(), Some(found), "{url}");
        }
    }

    #[test]
    fn a_url_cannot_lead_the_credentials_elsewhere() {
        for url in [
            "https://github.com.example/acme/net",
            "https://github.example/a/b",
            "git@github.com:../user",
            "git@gitlab.com:a/%2e%2e/b",
        ] {
            assert_eq!(locate(url), None, "{url}");
        }
    }

    #[test]
    fn fuzzed_urls_give_a_path_that_stays_below_the_api() {
        let servers = Server::PUBLIC.map(|(host, _)| Server::new(host, None, None).unwrap());
        let samples = [
            "ssh://git@ssh.github.com:443/acme/net.git",
            "git@gitlab.com:acme/%2e/net",
            "https://acme.visualstudio.com/DefaultCollection/My%20Infra/_git/net",
        ];
        nigari_testing::text(&samples, |url| {
            for server in &servers {
                let Some(repository) = server.repository(url) else { continue };
                let address = format!("{}/{}", server.api(), repository.encoded());
                let parsed = Url::parse(&address).unwrap();
                assert_eq!((parsed.as_str(), parsed.query()), (&*address, None));
            }
        });
    }
}
