//! Parses Git URLs, and refuses those that would make `git` do anything but fetch.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::{Error, origin::redact_url};

const OTHER_TRANSPORT: &str = "only https://, http://, ssh:// and user@host:path are supported";
const OPTION: &str = "it looks like a command-line option";

/// How a repository is reached.
#[derive(Clone)]
pub(super) enum Transport {
    Http(Http),
    Ssh(Ssh),
    File(PathBuf),
}

#[derive(Clone)]
pub(super) struct Ssh {
    /// Empty if the URL names none.
    pub user: String,
    pub host: String,
    pub port: Option<u16>,
    /// The path that is sent to the server.
    pub path: String,
}

#[derive(Clone)]
pub(super) struct Http {
    /// `scheme://host:port`, the only place that credentials go.
    pub server: String,
    pub encrypted: bool,
    pub loopback: bool,
    /// Taken out of the URL, which would show them in the process list.
    pub username: Option<String>,
    pub password: Option<String>,
}

/// A checked Git URL.
#[derive(Clone)]
pub(crate) struct Remote {
    /// Holds no secret, so it may go on a command line and into messages.
    pub(super) url: String,
    pub(super) transport: Transport,
    /// Host and path, the same for each spelling of one repository.
    pub(super) location: String,
}

impl Remote {
    pub fn parse(url: &str, allow_files: bool) -> Result<Self, Error> {
        let refuse = |problem| Error::BadUrl { url: redact_url(url), problem };
        let remote = Self::read(url.trim()).map_err(refuse)?;
        if remote.local_path().is_some() && !allow_files {
            return Err(refuse("repositories on the manager's disk work in process mode only"));
        }
        Ok(remote)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn local_path(&self) -> Option<&Path> {
        match &self.transport {
            Transport::File(path) => Some(path),
            _ => None,
        }
    }

    /// Names the repository whatever the transport, user or `.git` suffix.
    pub fn identity(&self) -> &str {
        let location = self.location.trim_end_matches('/');
        location.strip_suffix(".git").unwrap_or(location).trim_end_matches('/')
    }

    fn read(text: &str) -> Result<Self, &'static str> {
        if text.starts_with('-') {
            return Err(OPTION);
        }
        if text.contains(char::is_control) {
            return Err("it holds a control character");
        }
        if text.starts_with('/') {
            return Self::file(text.into());
        }
        let Some((scheme, _)) = text.split_once("://") else { return Self::scp_like(text) };
        let scheme = scheme.to_ascii_lowercase();
        if !["https", "http", "ssh", "git+ssh", "ssh+git", "file"].contains(&scheme.as_str()) {
            return Err(OTHER_TRANSPORT);
        }
        let url = Url::parse(text).map_err(|_| "it is not a valid URL")?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err("it has a ?query or #fragment; give the ref and the path separately");
        }
        match scheme.as_str() {
            "file" => Self::file(url.to_file_path().map_err(|()| "it is not an absolute path")?),
            "http" | "https" => Self::http(url),
            _ => Self::ssh(&url),
        }
    }

    fn file(path: PathBuf) -> Result<Self, &'static str> {
        let url = Url::from_file_path(&path).map_err(|()| "it is not an absolute path")?;
        let location =
            format!("file://{}", path.canonicalize().as_ref().unwrap_or(&path).display());
        Ok(Self { url: url.into(), transport: Transport::File(path), location })
    }

    fn http(mut url: Url) -> Result<Self, &'static str> {
        let username = Some(decode(url.username())?).filter(|name| !name.is_empty());
        let password = url.password().map(decode).transpose()?;
        url.set_password(None)
            .and_then(|()| url.set_username(""))
            .map_err(|()| "it has no host")?;
        let loopback = is_loopback(&url);
        let server = url.origin().ascii_serialization();
        let http =
            Http { server, encrypted: url.scheme() == "https", loopback, username, password };
        let location = location(url.host_str().unwrap_or_default(), url.port(), url.path());
        Ok(Self { url: url.into(), transport: Transport::Http(http), location })
    }

    fn ssh(url: &Url) -> Result<Self, &'static str> {
        if url.password().is_some() {
            return Err("SSH takes a key, not a password in the URL");
        }
        let (user, host) = (decode(url.username())?, url.host_str().unwrap_or_default());
        check_ssh_destination(&user, host)?;
        let rest = &url[url::Position::BeforeUsername..];
        let (port, path) = (url.port().filter(|port| *port != 22), decode(url.path())?);
        Ok(Self {
            url: format!("ssh://{rest}"),
            transport: Transport::Ssh(Ssh { user, host: host.to_owned(), port, path }),
            location: location(host, port, url.path()),
        })
    }

    fn scp_like(text: &str) -> Result<Self, &'static str> {
        let colon = text.find("]:").map(|bracket| bracket + 1).or_else(|| text.find(':'));
        let (destination, path) = text.split_at(colon.ok_or(OTHER_TRANSPORT)?);
        let path = &path[1..];
        // `ext::command` names a remote helper, and `https:/host` is a typo.
        if path.starts_with(':') || ["http", "https", "ssh", "file"].contains(&destination) {
            return Err(OTHER_TRANSPORT);
        }
        if path.starts_with('-') {
            return Err(OPTION);
        }
        if path.split('/').next().is_some_and(|first| first.contains('@')) {
            return Err("a user and password need an https:// URL");
        }
        let (user, host) = destination.rsplit_once('@').unwrap_or(("", destination));
        check_ssh_destination(user, host)?;
        let ssh = Ssh { user: user.into(), host: host.into(), port: None, path: path.into() };
        Ok(Self {
            url: text.to_owned(),
            transport: Transport::Ssh(ssh),
            location: location(host, None, path),
        })
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn check_ssh_destination(user: &str, host: &str) -> Result<(), &'static str> {
    let made_of = |text: &str, marks: &str| {
        text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let valid_host = match address {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !host.is_empty() && made_of(host, "._-"),
    };
    if user.starts_with('-') || host.starts_with('-') {
        Err(OPTION)
    } else if valid_host && made_of(user, "._-+@") {
        Ok(())
    } else {
        Err("its SSH user or host is not a valid name")
    }
}

fn location(host: &str, port: Option<u16>, path: &str) -> String {
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}/{}", host.to_ascii_lowercase(), path.trim_start_matches('/'))
}

fn decode(text: &str) -> Result<String, &'static str> {
    let decoded = percent_decode_str(text).decode_utf8().ok();
    let decoded = decoded.filter(|text| !text.contains(char::is_control));
    Ok(decoded.ok_or("its user, password or path is not a line of text")?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_urls_never_parse_as_an_option_or_an_unsupported_transport() {
        let samples =
            ["https://u:p@host:1/a.git", "ssh://git@[::1]:22/a", "git@host:a/b.git", "file:///a"];
        nigari_testing::text(&samples, |text| {
            if let Ok(remote) = Remote::parse(text, false) {
                let url = remote.url();
                assert!(!url.starts_with('-') && !url.contains(char::is_control), "{url}");
                let scheme = url
                    .split_once(':')
                    .filter(|(_, rest)| rest.starts_with("//") || rest.starts_with(':'));
                assert!(
                    scheme
                        .is_none_or(|(it, _)| it.contains(['@', '['])
                            || ["http", "https", "ssh"].contains(&it)),
                    "{url}"
                );
            }
        });
    }
}
