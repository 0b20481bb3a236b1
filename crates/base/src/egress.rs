//! The one rule for which addresses the manager may call on a tenant's word.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use hyper_util::client::proxy::matcher::Matcher;
use ipnet::IpNet;
use reqwest::{
    Client, ClientBuilder, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect,
};
use tokio::net::{TcpStream, lookup_host};

use crate::http::http_client;

/// Cloud metadata services outside the link-local ranges: AWS over IPv6, Google, Alibaba, Azure.
const METADATA: [&str; 4] = ["fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16"];

/// By default, every address but loopback, link-local and cloud metadata ones.
#[derive(Clone, Debug, Default)]
pub struct Egress {
    /// If not empty, the only networks that may be reached.
    pub networks: Vec<IpNet>,
    /// Whether the default also allows this machine.
    pub allows_loopback: bool,
    /// Hosts that an administrator has named, which may have any address.
    pub trusted_hosts: Vec<String>,
}

/// Why an address is not called. No message quotes it, since it may come from a secret.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The lookup failed.
    #[error("cannot resolve its host and port: {0}")]
    Unresolved(io::Error),
    /// The rule allows none of the host's addresses.
    #[error("its address is one that the manager may not call (--check-networks)")]
    Forbidden,
    /// The URL is not for HTTP.
    #[error("its URL must start with http:// or https://")]
    NotHttp,
}

/// How an allowed URL is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// On this machine, and so never through a proxy.
    Loopback,
    /// Without a proxy.
    Direct,
    /// Through the proxy that the environment names.
    Proxied,
}

impl Egress {
    fn allows(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        if !self.networks.is_empty() {
            return self.networks.iter().any(|network| network.contains(&address));
        }
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        !is_link_local
            && !address.is_unspecified()
            && (self.allows_loopback || !address.is_loopback())
            && !METADATA.contains(&address.to_string().as_str())
    }

    /// The allowed addresses of `HOST:PORT`. Connect to these, since a second lookup may differ.
    pub async fn resolve(&self, authority: &str) -> Result<Vec<SocketAddr>, Refusal> {
        let host = authority.rsplit_once(':').map_or(authority, |(host, _)| host);
        let is_trusted = self.trusted_hosts.iter().any(|it| it == host);
        let found = lookup_host(authority).await.map_err(Refusal::Unresolved)?;
        let allowed = Vec::from_iter(found.filter(|it| is_trusted || self.allows(it.ip())));
        Some(allowed).filter(|it| !it.is_empty()).ok_or(Refusal::Forbidden)
    }

    /// One allowed address, for a program that takes only one. Of several, one that answers.
    pub async fn resolve_one(&self, authority: &str) -> Result<SocketAddr, Refusal> {
        let all = self.resolve(authority).await?;
        let answering = match all.len() {
            1 => None,
            _ => TcpStream::connect(&all[..]).await.and_then(|it| it.peer_addr()).ok(),
        };
        Ok(answering.unwrap_or(all[0]))
    }

    /// Checks `url`. Call this before each request of a [`Self::client`], and each redirect.
    pub async fn route(&self, url: &Url) -> Result<Route, Refusal> {
        let place = url.host_str().zip(url.port_or_known_default());
        let (host, port) =
            place.filter(|_| matches!(url.scheme(), "http" | "https")).ok_or(Refusal::NotHttp)?;
        let is_proxied = (url.origin().ascii_serialization().parse())
            .is_ok_and(|origin| Matcher::from_env().intercept(&origin).is_some());
        let needs_address = !self.networks.is_empty() && !self.trusted_hosts.contains(&host.into());
        match self.resolve(&format!("{host}:{port}")).await {
            Ok(addresses) if addresses[0].ip().is_loopback() => Ok(Route::Loopback),
            Ok(_) if !is_proxied => Ok(Route::Direct),
            Ok(_) => Ok(Route::Proxied),
            // Behind a proxy, outside names often resolve only there.
            Err(Refusal::Unresolved(_)) if is_proxied && !needs_address => Ok(Route::Proxied),
            Err(refusal) => Err(refusal),
        }
    }

    /// Makes a client follow no redirect, and check each address as it connects.
    pub fn confine(&self, builder: ClientBuilder, route: Route) -> ClientBuilder {
        let builder = builder.redirect(redirect::Policy::none());
        match route {
            // It looks up only the proxy's name.
            Route::Proxied => builder,
            _ => builder.no_proxy().dns_resolver(Arc::new(Resolver(self.clone()))),
        }
    }

    /// A confined client for `route`.
    pub fn client(
        &self,
        route: Route,
        adjust: impl Fn(ClientBuilder) -> ClientBuilder,
    ) -> reqwest::Result<Client> {
        http_client(|builder| self.confine(adjust(builder), route))
    }
}

struct Resolver(Egress);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let egress = self.0.clone();
        Box::pin(async move {
            let allowed = egress.resolve(&format!("{}:0", name.as_str())).await?;
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_and_the_manager_itself_are_out_of_reach_unless_listed() {
        let allows = |egress: &Egress, text: &str| egress.allows(text.parse().unwrap());
        let usual = Egress::default();
        for text in ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "127.0.0.2", "::1", "0.0.0.0"]
            .iter()
            .chain(&METADATA)
        {
            assert!(!allows(&usual, text), "{text}");
        }
        let listed = Egress { networks: vec!["127.0.0.0/8".parse().unwrap()], ..usual.clone() };
        assert!(allows(&usual, "10.0.0.1") && !allows(&listed, "10.0.0.1"));
        assert!(allows(&listed, "127.0.0.2"));
    }

    #[tokio::test]
    async fn a_name_whose_address_has_changed_since_its_check_is_refused_on_connecting() {
        #[expect(deprecated, reason = "ring is the one provider that is built in")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://localhost:{}/", listener.local_addr().unwrap().port());
        let client = Egress::default().client(Route::Direct, |it| it).unwrap();
        let error = client.get(url).send().await.unwrap_err();
        assert!(crate::errors::error_chain(&error).contains("may not call"));
    }
}
