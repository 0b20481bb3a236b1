//! Which addresses the manager calls on a tenant's behalf.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use nigari_base::http::http_client;
use reqwest::{Client, ClientBuilder, redirect};
use tokio::net::lookup_host;
use url::Url;

use crate::settings::Settings;

/// Cloud metadata services outside the link-local ranges: AWS over IPv6, Google, Alibaba, Azure.
const METADATA: [&str; 4] = ["fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16"];

fn is_allowed(address: IpAddr, networks: &[IpNet], allow_loopback: bool) -> bool {
    let address = address.to_canonical();
    if !networks.is_empty() {
        return networks.iter().any(|network| network.contains(&address));
    }
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !is_link_local
        && !address.is_unspecified()
        && (allow_loopback || !address.is_loopback())
        && !METADATA.contains(&address.to_string().as_str())
}

/// The addresses of `HOST:PORT` that may be called. Errors never quote it: it may hold a secret.
pub(super) async fn resolve(
    settings: &Settings,
    authority: &str,
) -> Result<Vec<SocketAddr>, String> {
    let found = lookup_host(authority)
        .await
        .map_err(|error| format!("cannot resolve its host and port: {error}"))?;
    // A runner process can reach this machine anyway.
    let (networks, allow_loopback) =
        (&settings.behaviour.check_networks, settings.process().is_some());
    let allowed = Vec::from_iter(found.filter(|it| is_allowed(it.ip(), networks, allow_loopback)));
    Some(allowed)
        .filter(|it| !it.is_empty())
        .ok_or("its address is one that the manager may not call (--check-networks)".to_owned())
}

/// A client that reaches only what `url` resolves to now, and follows no redirect.
pub(super) async fn client_for(
    settings: &Settings,
    url: &Url,
    limit: Duration,
    adjust: impl Fn(ClientBuilder) -> ClientBuilder,
) -> Result<Client, String> {
    let place = url
        .host_str()
        .zip(url.port_or_known_default())
        .filter(|_| matches!(url.scheme(), "http" | "https"));
    let (host, port) = place.ok_or("its URL must start with http:// or https://")?;
    let addresses = resolve(settings, &format!("{host}:{port}")).await?;
    let client = http_client(|builder| {
        let builder = adjust(builder)
            .redirect(redirect::Policy::none())
            .timeout(limit)
            .resolve_to_addrs(host, &addresses);
        if addresses[0].ip().is_loopback() { builder.no_proxy() } else { builder }
    });
    client.map_err(complaint)
}

pub(super) fn complaint(error: reqwest::Error) -> String {
    nigari_base::errors::error_chain(&error.without_url())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_and_the_manager_itself_are_out_of_reach_unless_listed() {
        let allowed =
            |text: &str, networks: &[IpNet]| is_allowed(text.parse().unwrap(), networks, false);
        for text in ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "127.0.0.2", "::1", "0.0.0.0"]
            .iter()
            .chain(&METADATA)
        {
            assert!(!allowed(text, &[]), "{text}");
        }
        let listed = ["127.0.0.0/8".parse().unwrap()];
        assert!(
            allowed("10.0.0.1", &[])
                && !allowed("10.0.0.1", &listed)
                && allowed("127.0.0.2", &listed)
        );
    }
}
