//! HTTP requests for LFS, which send credentials only to the server that they are for.
//!
//! LFS servers return URLs on other hosts, and redirect to them.

use std::collections::HashMap;

use nigari_base::egress::Route;
use parking_lot::Mutex;
use reqwest::{
    Certificate, Client, Identity, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, LOCATION},
};
use url::Url;

use super::batch::Action;
use crate::{
    Error,
    artifact::{owner_of_artifact, patient},
    git::{Access, Login, Remote, is_loopback, one_line},
};

const MAX_REDIRECTS: usize = 5;
const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

pub(super) struct Web<'a> {
    access: &'a Access,
    /// The source's own remote.
    root: &'a Remote,
    /// Keyed by whether they send the client certificate, and by their route.
    clients: Mutex<HashMap<(bool, Route), Client>>,
}

impl<'a> Web<'a> {
    pub fn new(access: &'a Access, root: &'a Remote) -> Self {
        Self { access, root, clients: Mutex::default() }
    }

    /// Posts `body`, or gets if there is none. Any answer but a success is an error.
    pub async fn send(&self, action: &Action, body: Option<String>) -> Result<Response, Error> {
        let unusable = || self.blame("named an address that is no http or https URL");
        let first = Url::parse(&action.href).map_err(|_| unusable())?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_own = self.access.server() == Some(url.origin().ascii_serialization().as_str());
            let may_send_headers = match url.scheme() {
                "https" => true,
                "http" if !self.root.may_name_plain(url.host_str().unwrap_or_default()) => {
                    return Err(self.blame("named another host over plain HTTP; have it use HTTPS"));
                }
                // A plain HTTP remote has no credentials that a header could leak.
                "http" => is_loopback(&url) || is_own,
                _ => return Err(unusable()),
            };
            if owner_of_artifact(&url).is_some() && !is_own {
                return Err(self.blame("named an artifact of Flux"));
            }
            let route = self.access.egress.route(&url).await.map_err(|source| Error::Egress {
                url: format!("the LFS server of {}", self.access.remote().url()),
                source,
            })?;
            let client = self.client(is_own, route)?;
            let mut request = match &body {
                Some(body) => {
                    let post = client.post(url.clone()).body(body.clone());
                    post.header(ACCEPT, MEDIA_TYPE).header(CONTENT_TYPE, MEDIA_TYPE)
                }
                None => client.get(url.clone()),
            };
            let mut is_authorised = false;
            if may_send_headers && url.origin() == first.origin() {
                for (name, value) in action.header.iter().flatten() {
                    is_authorised |= name.eq_ignore_ascii_case("authorization");
                    request = request.header(name, value);
                }
            }
            request = match self.access.login().filter(|_| is_own && !is_authorised) {
                Some(Login::Bearer(token)) => request.bearer_auth(token),
                Some(Login::Basic(name, password)) => request.basic_auth(name, Some(password)),
                None => request,
            };
            let response = request.send().await.map_err(|error| self.broken(error))?;
            let status = response.status();
            match response.headers().get(LOCATION).and_then(|location| location.to_str().ok()) {
                _ if status.is_success() => return Ok(response),
                Some(next) if status.is_redirection() => {
                    url = url.join(next).map_err(|_| unusable())?
                }
                _ => return Err(self.refusal(status)),
            }
        }
        Err(self.blame("redirects without end"))
    }

    /// An error about the LFS server. `problem` is redacted, so it may quote the server.
    pub fn blame(&self, problem: &str) -> Error {
        let problem = one_line(&self.access.redact(problem.to_owned()));
        Error::Lfs { url: self.access.remote().url().to_owned(), problem }
    }

    pub fn broken(&self, error: reqwest::Error) -> Error {
        let url = format!("LFS content of {}", self.access.remote().url());
        Error::Download { url, source: error.without_url() }
    }

    fn refusal(&self, status: StatusCode) -> Error {
        let remedy = match status.as_u16() {
            401 | 403 => {
                "check that the credentials may read it, and that it is on the repository's host"
            }
            404 => {
                "check that LFS is enabled for the repository, and that the credentials may read it"
            }
            _ => "see its log or its quota",
        };
        self.blame(&format!("answered {status}; {remedy}"))
    }

    fn client(&self, is_own: bool, route: Route) -> Result<Client, Error> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&(is_own, route)) {
            return Ok(client.clone());
        }
        let keys = self.access.keys();
        let build = |has_system_roots: bool| {
            let agent = concat!("git-lfs/3 (nigari ", env!("CARGO_PKG_VERSION"), ")");
            let builder = patient(Client::builder()).user_agent(agent);
            let mut builder = self.access.egress.confine(builder, route);
            if let Some(keys) = keys.filter(|_| is_own)
                && let (Some(certificate), Some(key)) = (&keys.client_certificate, &keys.client_key)
            {
                builder = builder
                    .identity(Identity::from_pem(format!("{certificate}\n{key}\n").as_bytes())?);
            }
            let roots = match keys.and_then(|keys| keys.authority.as_ref()) {
                Some(authority) => Certificate::from_pem_bundle(authority.as_bytes())?,
                None => Vec::new(),
            };
            if has_system_roots {
                builder.tls_certs_merge(roots)
            } else {
                builder.tls_certs_only(roots)
            }
            .build()
        };
        let client = build(true).or_else(|_| build(false)).map_err(|error| self.broken(error))?;
        clients.insert((is_own, route), client.clone());
        Ok(client)
    }
}
