//! Holds `git` and `ssh` to the egress rule, whatever a server redirects to or a name resolves to.

use std::{ffi::OsString, path::Path, process::Command};

use nigari_base::{
    egress::{Refusal, Route},
    relay::{Failure, Relay},
};
use url::Url;

use super::{
    Access, process,
    remote::{Ssh, Transport},
};
use crate::Error;

const SSH_PORT: u16 = 22;

impl Access {
    /// Checks the remote's address, and sets `command` up to reach no other. A relay that is
    /// returned must outlive the command.
    pub(super) async fn confine(&self, command: &mut Command) -> Result<Option<Relay>, Error> {
        let refused = |refusal| self.unconnected(Failure::Refused(refusal));
        match &self.remote.transport {
            Transport::File(_) => Ok(None),
            Transport::Ssh(ssh) => self.pin(ssh, command).await.map(|()| None).map_err(refused),
            Transport::Http(http) => {
                let server = Url::parse(&http.server).map_err(|_| refused(Refusal::NotHttp))?;
                let route = self.egress.route(&server).await.map_err(refused)?;
                // Without exceptions, a redirect cannot get around the proxy or the relay.
                command.env("no_proxy", "").env("NO_PROXY", "");
                if route == Route::Proxied {
                    return Ok(None);
                }
                let relay = Relay::start(self.egress.clone()).await;
                let relay = relay.map_err(Error::io("start a relay for", Path::new("git")))?;
                for name in ["http_proxy", "https_proxy", "HTTPS_PROXY"] {
                    command.env(name, relay.url());
                }
                Ok(Some(relay))
            }
        }
    }

    /// Has `ssh` connect to a checked address, and still look for the host's key under its name.
    async fn pin(&self, ssh: &Ssh, command: &mut Command) -> Result<(), Refusal> {
        let port = ssh.port.unwrap_or(SSH_PORT);
        let address = self.egress.resolve_one(&format!("{}:{port}", ssh.host)).await?.ip();
        let host = ssh.host.trim_matches(['[', ']']).to_ascii_lowercase();
        // By itself `ssh` tries the name with the port, and then without. An alias is only one.
        let with_port = format!("[{host}]:{port}");
        let alias =
            if port != SSH_PORT && self.has_key_of(&with_port).await { with_port } else { host };
        let given = command.get_envs().find(|(name, _)| *name == "GIT_SSH_COMMAND");
        let mut line = given.and_then(|(_, line)| line).map(OsString::from).unwrap_or_default();
        // The host's name was checked to hold no quote.
        line.push(format!(" -o HostName={address} -o 'HostKeyAlias={alias}' -o CheckHostIP=no"));
        command.env("GIT_SSH_COMMAND", line);
        Ok(())
    }

    /// Asks `ssh-keygen`, since `known_hosts` may have hashed names and patterns.
    async fn has_key_of(&self, host: &str) -> bool {
        let Some(home) = &self.home else { return false };
        let mut search = process::isolated_program("ssh-keygen", home.path());
        search.args(["-f", "known_hosts", "-F", host]);
        tokio::process::Command::from(search).output().await.is_ok_and(|it| it.status.success())
    }

    pub(super) fn unconnected(&self, failure: Failure) -> Error {
        match failure {
            Failure::Refused(Refusal::Unresolved(error)) => {
                self.explain(format!("Could not resolve host: {error}"))
            }
            Failure::Refused(source) => Error::Egress { url: self.remote.url.clone(), source },
            Failure::Unreachable(error) => self.explain(format!("Failed to connect: {error}")),
        }
    }
}
