//! The web console.

use std::{net::Ipv4Addr, path::Path};

use anyhow::Result;
use nigari_client::Connected;
use nigari_console::{Audience, Console, OBSTACLE};
use nigari_kube_ext::cluster::{client, configure};

use crate::{
    Options,
    directory::{CONSOLE_URL, Directory},
};

/// Returns `None` in a build without the console.
pub async fn start(
    options: &Options,
    directory: &Directory,
    kubeconfig: &Path,
    user: &dyn crate::Console,
) -> Result<Option<Console>> {
    if !OBSTACLE.is_empty() {
        user.say(&format!("This nigari was built without its console, because {OBSTACLE}."));
        return Ok(None);
    }
    let config = configure(Some(kubeconfig)).await?;
    let cluster = Connected {
        client: client(config.clone())?,
        namespace: None,
        context_namespace: None,
        cluster_name: "nigari dev".to_owned(),
        config,
        egress: None,
    };
    let console =
        Console::bind((Ipv4Addr::LOCALHOST, 0).into(), Audience::One(cluster), None).await?;
    let file = directory.publish(CONSOLE_URL, format!("{}\n", console.url).as_bytes())?;
    if !options.source.as_ref().is_some_and(|source| source.once) {
        // The token must not end up in a log.
        let is_terminal_output = std::io::IsTerminal::is_terminal(&std::io::stderr());
        user.say(&if is_terminal_output {
            format!("The console: {}", console.url)
        } else {
            format!("The console's address is in {}", file.display())
        });
    }
    Ok(Some(console))
}
