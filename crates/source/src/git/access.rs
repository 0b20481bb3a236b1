//! Gives `git` the credentials for one remote, and no others.
//!
//! Secrets travel in the environment and in private files, never as arguments.

use std::{
    ffi::OsString,
    fs::OpenOptions,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use nigari_base::egress::Egress;

use super::{
    Remote, diagnosis, process,
    remote::{Http, Transport},
};
use crate::{Credentials, Error, credentials::Keys, scratch::Scratch};

const CREDENTIAL_HELPER: &str = r#"!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$NIGARI_USERNAME" "$NIGARI_PASSWORD"; }; f"#;
const ASK_PASSPHRASE: &str = "#!/bin/sh\nprintf '%s\\n' \"$NIGARI_PASSWORD\"";

/// `ssh` finds `~` in the password database, so each default file is switched off by name. File
/// names are relative because `ssh` splits and expands paths in options.
const SSH: &str = "ssh -F /dev/null -i identity -o IdentitiesOnly=yes -o IdentityAgent=none \
    -o PreferredAuthentications=publickey -o NumberOfPasswordPrompts=1 \
    -o StrictHostKeyChecking=yes -o UserKnownHostsFile=known_hosts -o UpdateHostKeys=no \
    -o GlobalKnownHostsFile=/dev/null -o ConnectTimeout=15 -o ServerAliveInterval=20";

const GRANT_LIMIT: Duration = Duration::from_secs(60);

/// Shorter secrets are not redacted: they would mostly match ordinary words in Git's output.
const MIN_REDACTED_BYTES: usize = 6;

const CONFIG: &[(&str, &str)] = &[
    // Keep what arrives as one pack, whose size is cheap to watch.
    ("fetch.unpackLimit", "1"),
    ("core.bigFileThreshold", "16m"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("core.hooksPath", "/dev/null"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "60"),
];

/// HTTP credentials.
pub(crate) enum Login {
    Bearer(String),
    Basic(String, String),
}

/// A remote, with its credentials and Git configuration.
pub(crate) struct Access {
    pub(super) remote: Remote,
    pub(super) credentials: Option<Credentials>,
    /// The addresses that may be reached. It does not bind the user's own set-up.
    pub egress: Egress,
    login: Option<Login>,
    /// Holds key files; absent when the user's own set-up applies.
    pub(super) home: Option<Scratch>,
    config: Vec<(String, String)>,
    variables: Vec<(&'static str, OsString)>,
    /// Values to redact from a server's messages.
    secrets: Vec<String>,
}

impl Access {
    /// Uses only `credentials`, and none of this machine's. Key files go below `dir`.
    pub fn isolated(
        remote: Remote,
        credentials: Option<&Credentials>,
        dir: &Path,
        egress: &Egress,
    ) -> Result<Self, Error> {
        let none = Keys::default();
        let keys = credentials.map_or(&none, |credentials| &credentials.0);
        let home = Scratch::new(dir)?;
        let mut setup = Setup::default();
        match &remote.transport {
            Transport::Http(http) => {
                setup.certificates(keys, home.path())?;
                setup.login(http, keys)?;
                setup
                    .set("GIT_ALLOW_PROTOCOL", if http.encrypted { "https" } else { "http:https" });
            }
            Transport::Ssh(ssh) => setup.ssh(!ssh.user.is_empty(), keys, home.path())?,
            Transport::File(_) => setup.set("GIT_ALLOW_PROTOCOL", "file"),
        }
        let (credentials, egress) = (credentials.cloned(), egress.clone());
        Ok(Self { credentials, egress, ..setup.finish(remote, Some(home)) })
    }

    /// Uses the user's own configuration, agent and credential helpers.
    pub fn as_user(remote: Remote) -> Result<Self, Error> {
        let mut setup = Setup::default();
        if let Transport::Http(http) = &remote.transport {
            match (&http.username, &http.password) {
                (Some(name), None) => {
                    // A name without a password is an account for the user's helpers, or a token.
                    setup.configure(format!("credential.{}.username", http.server), name);
                    setup.basic(http, name, "");
                }
                _ => setup.login(http, &Keys::default())?,
            }
        }
        Ok(setup.finish(remote, None))
    }

    pub fn remote(&self) -> &Remote {
        &self.remote
    }

    /// For an HTTP remote: the one `scheme://host:port` that may see its login and certificate.
    pub fn server(&self) -> Option<&str> {
        match &self.remote.transport {
            Transport::Http(http) => Some(&http.server),
            _ => None,
        }
    }

    pub fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    pub fn keys(&self) -> Option<&Keys> {
        self.credentials.as_ref().map(|credentials| &*credentials.0)
    }

    pub fn redact(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "<redacted>"))
    }

    /// What `git-lfs-authenticate` prints on the server. `None` if this is no SSH remote, or the
    /// server has no such command.
    pub async fn lfs_grant(&self) -> Result<Option<String>, Error> {
        let (Transport::Ssh(ssh), Some(home)) = (&self.remote.transport, &self.home) else {
            return Ok(None);
        };
        let mut shell = process::isolated_program("/bin/sh", home.path());
        shell.envs(self.variables.iter().cloned());
        self.confine(&mut shell).await?;
        shell.args(["-c", r#"eval "exec $GIT_SSH_COMMAND \"\$@\"""#, "ssh"]);
        shell.args(ssh.port.map(|port| format!("-p{port}")));
        shell.args((!ssh.user.is_empty()).then(|| format!("-l{}", ssh.user)));
        // Quote only if needed: forges parse the command, while other servers use a shell.
        let is_plain = ssh.path.chars().all(|c| c.is_alphanumeric() || "/._-~".contains(c));
        let path = match is_plain {
            true => ssh.path.clone(),
            false => format!("'{}'", ssh.path.replace('\'', r"'\''")),
        };
        shell.arg(ssh.host.trim_matches(['[', ']']));
        shell.arg(format!("git-lfs-authenticate {path} download"));
        let is_unknown =
            |said: &str| said.contains("git-lfs-authenticate:") && said.contains("not found");
        match self.within(GRANT_LIMIT, process::run(shell)).await? {
            Ok(grant) => Ok(Some(grant)),
            Err(complaint) if is_unknown(&complaint) => Ok(None),
            Err(complaint) => Err(self.explain(complaint)),
        }
    }

    pub(super) fn explain(&self, complaint: String) -> Error {
        diagnosis::explain(&self.remote.url, &self.redact(complaint), self.home.is_some())
    }

    /// Runs a `git` command that talks to the remote, in `repository` or outside any.
    pub(super) async fn run(
        &self,
        repository: Option<&Path>,
        args: &[&str],
    ) -> Result<String, Error> {
        let mut git = self.command();
        // Without this, git would adopt the configuration of a repository around our directory.
        git.env("GIT_DIR", repository.unwrap_or(Path::new("/dev/null"))).args(args);
        let relay = if self.home.is_some() { self.confine(&mut git).await? } else { None };
        process::run(git).await?.map_err(|complaint| {
            match relay.and_then(|relay| relay.take_failure()) {
                Some(failure) => self.unconnected(failure),
                None => self.explain(complaint),
            }
        })
    }

    fn command(&self) -> Command {
        let (mut git, taken) = match &self.home {
            Some(home) => (process::isolated(home.path()), None),
            None => (process::as_user(), std::env::var("GIT_CONFIG_COUNT").ok()),
        };
        let mut count: usize = taken.and_then(|count| count.parse().ok()).unwrap_or(0);
        let ours = self.config.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in CONFIG.iter().copied().chain(ours) {
            git.env(format!("GIT_CONFIG_KEY_{count}"), key);
            git.env(format!("GIT_CONFIG_VALUE_{count}"), value);
            count += 1;
        }
        git.env("GIT_CONFIG_COUNT", count.to_string()).envs(self.variables.iter().cloned());
        git
    }
}

#[derive(Default)]
struct Setup {
    login: Option<Login>,
    config: Vec<(String, String)>,
    variables: Vec<(&'static str, OsString)>,
    secrets: Vec<String>,
}

impl Setup {
    fn finish(mut self, remote: Remote, home: Option<Scratch>) -> Access {
        self.secrets.retain(|secret| secret.len() >= MIN_REDACTED_BYTES);
        Access {
            remote,
            credentials: None,
            egress: Egress::default(),
            login: self.login,
            home,
            config: self.config,
            variables: self.variables,
            secrets: self.secrets,
        }
    }

    fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.variables.push((name, value.into()));
    }

    fn configure(&mut self, key: impl Into<String>, value: &str) {
        self.config.push((key.into(), value.to_owned()));
    }

    fn certificates(&mut self, keys: &Keys, home: &Path) -> Result<(), Error> {
        for (variable, name, content) in [
            ("GIT_SSL_CAINFO", "ca.crt", &keys.authority),
            ("GIT_SSL_CERT", "tls.crt", &keys.client_certificate),
            ("GIT_SSL_KEY", "tls.key", &keys.client_key),
        ] {
            if let Some(content) = content {
                self.set(variable, write_private(home, name, content, 0o600)?);
            }
        }
        Ok(())
    }

    fn login(&mut self, http: &Http, keys: &Keys) -> Result<(), Error> {
        // Git would send the token or client certificate to any host that a redirect names.
        if keys.bearer_token.is_some() || keys.client_key.is_some() {
            self.configure("http.followRedirects", "false");
        }
        let username = keys.username.as_ref().or(http.username.as_ref());
        // With `identity` and no `username`, the password is the key's passphrase.
        let is_passphrase = keys.identity.is_some() && keys.username.is_none();
        let password = keys.password.as_ref().filter(|_| !is_passphrase).or(http.password.as_ref());
        match (&keys.bearer_token, username, password) {
            (None, None, None) => return Ok(()),
            (Some(_), _, Some(_)) => {
                return Err(bad("set either bearerToken or password, not both"));
            }
            (Some(token), _, None) => {
                self.configure("http.extraHeader", &format!("Authorization: Bearer {token}"));
                self.secrets.push(token.clone());
                self.login = Some(Login::Bearer(token.clone()));
            }
            (None, username, password) => {
                // An empty value drops the helpers configured so far.
                self.configure("credential.helper", "");
                let username = username.map_or("git", String::as_str);
                self.basic(http, username, password.map_or("", String::as_str));
            }
        }
        if !http.encrypted {
            if !http.loopback {
                return Err(bad("they are not sent over plain http; use an https:// URL"));
            }
            // For the user's own set-up. Otherwise the relay takes the place of any proxy.
            self.set("no_proxy", "*");
        }
        Ok(())
    }

    /// Git asks this helper only about `http.server`, also after a redirect.
    fn basic(&mut self, http: &Http, username: &str, password: &str) {
        self.configure(format!("credential.{}.helper", http.server), CREDENTIAL_HELPER);
        self.login = Some(Login::Basic(username.to_owned(), password.to_owned()));
        self.set("NIGARI_USERNAME", username);
        self.set("NIGARI_PASSWORD", password);
        self.secrets.push(if password.is_empty() { username } else { password }.to_owned());
    }

    fn ssh(&mut self, has_user: bool, keys: &Keys, home: &Path) -> Result<(), Error> {
        let (Some(identity), Some(known_hosts)) = (&keys.identity, &keys.known_hosts) else {
            return Err(bad("an SSH URL needs a secretRef with the keys identity and known_hosts"));
        };
        write_private(home, "identity", identity, 0o600)?;
        write_private(home, "known_hosts", known_hosts, 0o600)?;
        let user = if has_user { "" } else { " -l git" };
        let batch = if keys.password.is_some() { "" } else { " -o BatchMode=yes" };
        if let Some(passphrase) = &keys.password {
            self.set("SSH_ASKPASS", write_private(home, "askpass", ASK_PASSPHRASE, 0o700)?);
            self.set("SSH_ASKPASS_REQUIRE", "force");
            self.set("NIGARI_PASSWORD", passphrase);
            self.secrets.push(passphrase.clone());
        }
        self.set("GIT_SSH_COMMAND", format!("{SSH}{user}{batch}"));
        self.set("GIT_SSH_VARIANT", "ssh");
        self.set("GIT_ALLOW_PROTOCOL", "ssh");
        Ok(())
    }
}

fn bad(problem: &str) -> Error {
    Error::BadCredentials(problem.to_owned())
}

fn write_private(home: &Path, name: &str, content: &str, mode: u32) -> Result<PathBuf, Error> {
    let path = home.join(name);
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
    file.and_then(|mut file| writeln!(file, "{content}")).map_err(Error::io("write", &path))?;
    Ok(path)
}
