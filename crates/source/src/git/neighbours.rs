//! Access to the URLs that a repository names: its submodules and its LFS server.
//!
//! Any committer can set these URLs, so credentials are sent only to the source's own host.

use std::path::Path;

use url::Url;

use super::{
    Access, Remote,
    remote::{Http, Transport, is_loopback},
};
use crate::{Error, origin::redact_url};

impl Remote {
    /// Resolves `url`, which may be relative to this repository's URL.
    pub fn neighbour(&self, url: &str) -> Result<Self, Error> {
        let refuse = |problem| Error::BadUrl { url: redact_url(url), problem };
        let absolute = match url.starts_with("./") || url.starts_with("../") {
            true => join(&self.url, url).ok_or_else(|| refuse("it climbs out of its server"))?,
            false => url.to_owned(),
        };
        let remote = Self::parse(&absolute, true)?;
        if remote.local_path().is_some() && self.local_path().is_none() {
            return Err(refuse("a repository on a server cannot name one on the manager's disk"));
        }
        Ok(remote)
    }

    /// The same host and path over HTTPS.
    pub fn over_https(&self) -> Result<Self, Error> {
        Self::parse(&format!("https://{}/{}", self.host(), self.path()), false)
    }

    /// Whether this repository may refer to `host` over plain HTTP. This is restricted to protect
    /// metadata services and other internal servers, which use plain HTTP.
    pub fn may_name_plain(&self, host: &str) -> bool {
        let is_local =
            |host| Url::parse(&format!("http://{host}")).is_ok_and(|it| is_loopback(&it));
        match &self.transport {
            Transport::Http(Http { encrypted: false, .. }) | Transport::File(_) => true,
            _ => self.host() == host || (is_local(self.host()) && is_local(host)),
        }
    }

    /// The host, with its port if that is not the usual one.
    pub(super) fn authority(&self) -> &str {
        self.location.split('/').next().unwrap_or_default()
    }

    fn host(&self) -> &str {
        let authority = self.authority();
        let port = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        port.map_or(authority, |(host, _)| host)
    }

    fn path(&self) -> &str {
        self.location.split_once('/').map_or("", |(_, path)| path)
    }

    /// The repository at `path`, on this server and by this transport.
    fn with_path(&self, path: &str) -> Result<Self, Error> {
        let server = self.url.strip_suffix(self.path()).unwrap_or(&self.url);
        Self::parse(&format!("{server}{path}"), false)
    }
}

impl Access {
    /// The ways to reach `remote`, to be tried in turn. Key files go below `dir`.
    pub fn ways_to(&self, remote: &Remote, dir: &Path) -> Vec<Result<Self, Error>> {
        let own = |mut remote: Remote| {
            // Reuse the login from the source's URL, which is for the same server.
            if let (Transport::Http(ours), Transport::Http(theirs)) =
                (&self.remote.transport, &mut remote.transport)
                && (theirs.username.is_none() || theirs.password.is_none())
            {
                theirs.username.clone_from(&ours.username);
                theirs.password.clone_from(&ours.password);
            }
            Self::isolated(remote, self.credentials.as_ref(), dir, &self.egress)
        };
        let is_same_host = self.remote.host() == remote.host();
        match (&self.remote.transport, &remote.transport) {
            (Transport::Http(ours), Transport::Http(theirs)) if ours.server == theirs.server => {
                vec![own(remote.clone())]
            }
            (Transport::Ssh(ours), Transport::Ssh(theirs))
                if is_same_host && ours.port == theirs.port =>
            {
                vec![own(remote.clone())]
            }
            // The URL may name a transport that our credentials are not for, so also try ours.
            (Transport::Http(_), Transport::Ssh(_)) | (Transport::Ssh(_), Transport::Http(_))
                if is_same_host =>
            {
                vec![own(remote.clone()), self.remote.with_path(remote.path()).and_then(own)]
            }
            (_, Transport::Ssh(_)) => vec![Err(Error::NotFetched(
                "it is on another SSH server, to which no credentials are sent; give it an https:// \
                 URL if it is public, or move it to this server",
            ))],
            (_, Transport::Http(Http { encrypted: false, .. }))
                if !self.remote.may_name_plain(remote.host()) =>
            {
                vec![Err(Error::NotFetched(
                    "it is on another host, over plain HTTP; give it an https:// URL",
                ))]
            }
            _ => {
                // A private CA replaces the system roots, so try without it first.
                let authority = self.credentials.as_ref().and_then(|it| it.authority_alone());
                let choices = [None].into_iter().chain(authority.as_ref().map(Some));
                choices
                    .map(|credentials| {
                        Self::isolated(remote.clone(), credentials, dir, &self.egress)
                    })
                    .collect()
            }
        }
    }
}

/// Applies `./` and `../` as Git does: `base` counts as a directory.
fn join(base: &str, mut relative: &str) -> Option<String> {
    let path_start = match base.split_once("://") {
        Some((scheme, rest)) => scheme.len() + "://".len() + rest.find('/').unwrap_or(rest.len()),
        None => base.find("]:").map(|bracket| bracket + 1).or_else(|| base.find(':'))? + 1,
    };
    let (server, path) = base.split_at(path_start);
    let root = if path.starts_with('/') || base.contains("://") { "/" } else { "" };
    let mut parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    loop {
        if let Some(rest) = relative.strip_prefix("../") {
            parts.pop()?;
            relative = rest;
        } else if let Some(rest) = relative.strip_prefix("./") {
            relative = rest;
        } else {
            parts.push(relative);
            return Some(format!("{server}{root}{}", parts.join("/")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_http_repository_may_refer_to_another_plain_http_host() {
        let dir = tempfile::tempdir().unwrap();
        for (root, named, is_reached) in [
            ("https://forge.example/a", "http://inner.example/b", false),
            ("https://forge.example/a", "https://inner.example/b", true),
            ("https://forge.example/a", "http://forge.example:3000/b", true),
            ("http://forge.example/a", "http://inner.example/b", true),
        ] {
            let root = Access::isolated(
                Remote::parse(root, false).unwrap(),
                None,
                dir.path(),
                &Default::default(),
            );
            let ways = root.unwrap().ways_to(&Remote::parse(named, false).unwrap(), dir.path());
            assert_eq!(ways.iter().any(Result::is_ok), is_reached, "{named}");
        }
    }

    #[test]
    fn a_relative_url_stays_on_its_server() {
        for (base, relative, expected) in [
            ("https://host/a/b.git", "../c.git", Some("https://host/a/c.git")),
            ("https://host/a/b/", "../../c/./d", Some("https://host/c/d")),
            ("ssh://git@host:2/a/b", "./c", Some("ssh://git@host:2/a/b/c")),
            ("git@host:a/b.git", "../../c/d.git", Some("git@host:c/d.git")),
            ("git@[::1]:/a/b", "../c", Some("git@[::1]:/a/c")),
            ("https://host/a", "../../other/b", None),
            ("git@host:a", "../../b", None),
            ("https://host/a", "file:///a", None),
        ] {
            let found = Remote::parse(base, false).unwrap().neighbour(relative).ok();
            assert_eq!(found.as_ref().map(Remote::url), expected, "{base} {relative}");
        }
    }

    #[test]
    fn fuzzed_relative_urls_never_lead_to_another_server() {
        let bases =
            ["https://host:8/a/b.git", "ssh://git@host:2/a/b", "git@host:a/b", "git@[::1]:/a"];
        let bases = bases.map(|it| Remote::parse(it, false).unwrap());
        nigari_testing::text(&["../c.git", "./../../c/d", "../me@other:1/c"], |url| {
            for base in bases.iter().filter(|_| url.starts_with("./") || url.starts_with("../")) {
                if let Ok(found) = base.neighbour(url) {
                    assert_eq!(found.authority(), base.authority(), "{}", base.url());
                }
            }
        });
    }
}
