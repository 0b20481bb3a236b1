use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustls::{ClientConnection, Connection, ServerConnection};

use super::*;

const DAY: Duration = Duration::from_hours(24);
const A: RunnerNames = RunnerNames { namespace: "a", domain: "cluster.local" };
const B: RunnerNames = RunnerNames { namespace: "b", domain: "cluster.local" };

fn authority() -> Authority {
    Authority::generate(Timestamp::now()).unwrap()
}

fn runner(authority: &Authority, names: RunnerNames) -> Identity {
    authority.issue_runner(names, Timestamp::now(), DAY).unwrap()
}

fn manager(authority: &Authority) -> Identity {
    authority.issue_manager(Timestamp::now(), DAY).unwrap()
}

fn handshake(client: &Identity, server: &Identity, name: String) -> Result<(), String> {
    let config = Arc::new(client.client_config().unwrap());
    let mut from =
        Connection::from(ClientConnection::new(config, name.try_into().unwrap()).unwrap());
    let mut to =
        Connection::from(ServerConnection::new(Arc::new(server.server_config().unwrap())).unwrap());
    while from.is_handshaking() || to.is_handshaking() {
        let mut wire = Vec::new();
        from.write_tls(&mut wire).unwrap();
        to.read_tls(&mut wire.as_slice()).unwrap();
        to.process_new_packets().map_err(|error| format!("{error:?}"))?;
        std::mem::swap(&mut from, &mut to);
    }
    Ok(())
}

#[test]
fn a_reloaded_authority_reaches_runners_under_every_name() {
    let first = authority();
    let reloaded = Authority::load(first.certificate(), &first.key()).unwrap();
    let addresses =
        ["10.1.2.3", "fd00:10:244::"].map(|address| A.by_address(address.parse().unwrap()));
    assert_eq!(
        addresses,
        ["10-1-2-3.a.pod.cluster.local", "fd00-10-244-0-0-0-0-0.a.pod.cluster.local"]
    );
    for name in addresses.into_iter().chain([A.by_hostname("net")]) {
        assert_eq!(handshake(&manager(&reloaded), &runner(&first, A), name), Ok(()));
    }
}

#[test]
fn a_runner_certificate_is_refused_as_a_client_certificate() {
    let authority = authority();
    let refusal =
        handshake(&runner(&authority, A), &runner(&authority, B), B.by_hostname("x")).unwrap_err();
    assert!(refusal.contains("InvalidPurpose"), "{refusal}");
}

#[test]
fn a_runner_certificate_is_refused_for_another_namespace() {
    let authority = authority();
    let refusal =
        handshake(&manager(&authority), &runner(&authority, A), B.by_hostname("x")).unwrap_err();
    assert!(refusal.contains("NotValidForName"), "{refusal}");
}

#[test]
fn an_identity_is_invalid_once_expired_or_with_another_domain_authority_or_key() {
    let (authority, now) = (authority(), Timestamp::now());
    let identity = runner(&authority, A);
    assert!(identity.serves(&authority, A, now + DAY / 2));
    assert!(!identity.serves(&authority, A, now + DAY * 2));
    assert!(!identity.serves(&authority, RunnerNames { domain: "other.test", ..A }, now));
    assert!(!identity.serves(&self::authority(), A, now));
    assert!(!Identity { key: runner(&authority, A).key, ..identity }.serves(&authority, A, now));
}
