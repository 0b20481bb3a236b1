//! Git over SSH, against OpenSSH's server.

use std::{
    net::TcpListener,
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    path::Path,
    process::{Command, Stdio},
};

use nigari_source::GitRef;

use crate::{
    lfs::{self, Store},
    support::{Cache, Files, origin, run, with_secret},
};

const SSHD: &str = "/usr/sbin/sshd";
const PASSPHRASE: &str = "open $esame";

/// Lets the keys `plain` and `locked` in, but not `stranger`.
struct Sshd {
    keys: Files,
    /// On the server's `PATH`.
    programs: tempfile::TempDir,
    repository: Files,
    port: u16,
}

impl Sshd {
    fn start() -> Option<Self> {
        if !Path::new(SSHD).exists() {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "CI needs openssh-server");
            eprintln!("skipped: install openssh-server to test Git over SSH");
            return None;
        }
        // Only a server run by root needs this directory, and only root can make it.
        let _ = std::fs::create_dir_all("/run/sshd");
        let keys = Files::new(&[]);
        for name in ["host", "plain", "locked", "stranger"] {
            let passphrase = if name == "locked" { PASSPHRASE } else { "" };
            let args = ["-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", name];
            run(Command::new("ssh-keygen").args(args).current_dir(&keys.root));
        }
        keys.write("authorized", &(keys.read("plain.pub") + &keys.read("locked.pub")));
        let authorized = keys.at("authorized").display().to_string().replace('%', "%%");
        let programs = tempfile::tempdir().unwrap();
        let config = format!(
            "AuthorizedKeysFile \"{authorized}\"\nStrictModes no\nUsePAM no\n\
             ForceCommand PATH={}:$PATH; eval \"$SSH_ORIGINAL_COMMAND\"\n",
            programs.path().display()
        );
        keys.write("config", &config);

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, root) = (listener.local_addr().unwrap().port(), keys.root.clone());
        // One short-lived server for each connection: nothing is left to stop.
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut sshd = Command::new(SSHD);
                sshd.args(["-i", "-e", "-f"])
                    .arg(root.join("config"))
                    .arg("-h")
                    .arg(root.join("host"));
                sshd.stdin(OwnedFd::from(socket.try_clone().unwrap()))
                    .stdout(OwnedFd::from(socket));
                sshd.stderr(Stdio::null()).status().unwrap();
            }
        });
        Some(Self { keys, programs, repository: Files::repository(&[("main.tf", "")]), port })
    }

    fn url(&self) -> String {
        let server =
            format!("ssh://{}@127.0.0.1:{}", run(Command::new("id").arg("-un")), self.port);
        self.repository.url().replace("file://", &server)
    }

    fn known_hosts(&self, key: &str) -> String {
        format!("[127.0.0.1]:{} {}", self.port, self.keys.read(&format!("{key}.pub")))
    }
}

#[tokio::test]
async fn a_key_opens_the_repository_however_it_was_saved() {
    let (Some(sshd), cache) = (Sshd::start(), Cache::new()) else { return };
    let (plain, known_hosts) = (sshd.keys.read("plain"), sshd.known_hosts("host"));
    for (identity, passphrase) in [
        (plain.trim().replace('\n', "\r\n"), ""),
        (plain, ""),
        (sshd.keys.read("locked"), PASSPHRASE),
    ] {
        let keys =
            [("identity", &*identity), ("password", passphrase), ("known_hosts", &known_hosts)];
        let snapshot = cache.ready(&with_secret(&sshd.url(), &keys)).await;
        assert_eq!(snapshot.revision(), format!("trunk@sha1:{}", sshd.repository.head()));
    }
}

#[tokio::test]
async fn a_host_on_another_port_is_known_by_its_plain_name_too_whatever_else_is_listed() {
    let (Some(sshd), cache) = (Sshd::start(), Cache::new()) else { return };
    let key = sshd.keys.read("host.pub");
    let known_hosts = format!("[elsewhere.example]:{} {key}\n127.0.0.1 {key}", sshd.port);
    let keys = [("identity", &*sshd.keys.read("plain")), ("known_hosts", &known_hosts)];
    let snapshot = cache.ready(&with_secret(&sshd.url(), &keys)).await;
    assert_eq!(snapshot.revision(), format!("trunk@sha1:{}", sshd.repository.head()));
}

#[tokio::test]
async fn a_wrong_key_on_either_side_is_named() {
    let (Some(sshd), cache) = (Sshd::start(), Cache::new()) else { return };
    for (identity, passphrase, host_key, why) in [
        ("stranger", "", "host", "authentication failed"),
        ("locked", "", "host", "authentication failed"),
        ("locked", "wrong", "host", "authentication failed"),
        ("plain", "", "stranger", "host key is unknown or has changed"),
    ] {
        let (identity, known_hosts) = (sshd.keys.read(identity), sshd.known_hosts(host_key));
        let keys =
            [("identity", &*identity), ("password", passphrase), ("known_hosts", &known_hosts)];
        cache.refuses(&with_secret(&sshd.url(), &keys), why).await;
    }
    let unlisted = [("identity", &*sshd.keys.read("plain")), ("known_hosts", "# nobody")];
    cache.refuses(&with_secret(&sshd.url(), &unlisted), "host key is unknown").await;
    cache.refuses(&origin(&sshd.url(), GitRef::Head), "identity and known_hosts").await;
}

#[tokio::test]
async fn lfs_content_and_a_submodule_come_with_the_same_key() {
    let (Some(sshd), cache) = (Sshd::start(), Cache::new()) else { return };
    let store = Store::start(None, "RemoteAuth granted", &["large"], None);
    let grant = serde_json::json!({
        "href": format!("{}/repo.git/info/lfs", store.server.url),
        "header": { "Authorization": "RemoteAuth granted" },
    });
    let program = sshd.programs.path().join("git-lfs-authenticate");
    let script =
        format!("#!/bin/sh\ntest -d \"$1/.git\" && test $2 = download && echo '{grant}'\n");
    std::fs::write(&program, script).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    lfs::track(&sshd.repository, "payload.bin", "large");
    let library = Files::repository(&[("file", "shared")]);
    let name = library.url().rsplit('/').next().unwrap().to_owned();
    sshd.repository.add_submodule("library", &format!("../{name}"), &library.head());

    let keys =
        [("identity", &*sshd.keys.read("plain")), ("known_hosts", &sshd.known_hosts("host"))];
    let files = Files::unpacked(&*cache.ready(&with_secret(&sshd.url(), &keys)).await);
    assert_eq!([files.read("payload.bin"), files.read("library/file")], ["large", "shared"]);
}
