//! `nigari console`.

use std::{
    fs::File,
    io::Read,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nigari_base::{egress::Egress, shutdown::Shutdown};
use nigari_client::{Connected, Connection};
use nigari_console::{Audience, Certificate, Console, LogoutList, Oidc};
use url::{Host, Url};

use crate::flags::{Endpoint, endpoint};

const SECRET_VARIABLE: &str = "NIGARI_OIDC_CLIENT_SECRET";
const MAX_AUTHORITIES_BYTES: u64 = 1 << 20;
const OWN_PARAMETERS: [&str; 9] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "nonce",
    "redirect_uri",
    "response_mode",
    "response_type",
    "scope",
    "state",
];

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen [default: a free port on 127.0.0.1]
    #[arg(long, value_name = "[IP]:PORT", value_parser = endpoint)]
    listen: Option<Endpoint>,
    /// Have each person log in, and act only with their own token
    #[arg(long, conflicts_with = "namespace")]
    shared: bool,
    /// Where people reach a shared console. Only requests from there may act
    #[arg(long, requires = "shared", value_parser = origin)]
    url: Option<Url>,
    /// A ConfigMap through which replicas tell each other of logouts. It is the one use of the
    /// kubeconfig's credentials [default: each replica knows its own, until it stops]
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "shared", value_parser = logout_list)]
    logouts: Option<LogoutList>,
    /// The only networks of Terminals' clusters that a shared console calls [default: all but
    /// loopback, link-local and cloud metadata addresses]
    #[arg(long, value_name = "CIDR", value_delimiter = ',', requires = "shared")]
    check_networks: Vec<ipnet::IpNet>,
    /// An identity provider whose tokens the API server accepts
    #[arg(long, value_name = "URL", requires_all = ["url", "oidc_client_id"], value_parser = issuer)]
    oidc_issuer: Option<Url>,
    /// Its client. The client's secret, if it has one, is read from NIGARI_OIDC_CLIENT_SECRET
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// The scopes to ask for, besides openid
    #[arg(
        long,
        value_name = "SCOPE",
        value_delimiter = ',',
        default_value = "email,profile",
        requires = "oidc_issuer"
    )]
    oidc_scopes: Vec<String>,
    /// Further scopes, asked for only if the provider lists them
    #[arg(
        long,
        value_name = "SCOPE",
        value_delimiter = ',',
        default_value = "groups,offline_access",
        requires = "oidc_issuer"
    )]
    oidc_optional_scopes: Vec<String>,
    /// A further parameter of the request to log in, such as prompt=consent. May be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "oidc_issuer", value_parser = parameter)]
    oidc_parameter: Vec<(String, String)>,
    /// Give the API server the access token in place of the ID token, as AKS needs
    #[arg(long, requires = "oidc_issuer")]
    oidc_use_access_token: bool,
    /// Authorities in PEM to trust for the provider, besides the system's
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    oidc_ca_file: Option<PathBuf>,
    #[command(flatten)]
    archive: nigari_archive::flags::Location,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let address =
        args.listen.map_or(Some(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))), |given| given.0);
    let address = address.context("--listen needs a port; 127.0.0.1:0 takes a free one")?;
    let authorities = args.oidc_ca_file.as_deref().map(authorities).transpose()?;
    let (cluster, stop) = (args.connection.connect().await?, Shutdown::on_signals()?.requested);
    let oidc = args.oidc_issuer.zip(args.oidc_client_id).map(|(issuer, client_id)| {
        let client_secret = std::env::var(SECRET_VARIABLE).ok().map(|it| it.trim().to_owned());
        Oidc {
            issuer,
            client_id,
            client_secret: client_secret.filter(|it| !it.is_empty()),
            scopes: args.oidc_scopes,
            optional_scopes: args.oidc_optional_scopes,
            parameters: args.oidc_parameter,
            uses_access_token: args.oidc_use_access_token,
            authorities: authorities.unwrap_or_default(),
        }
    });
    let audience = if args.shared {
        let egress = Some(Egress { networks: args.check_networks, ..Egress::default() });
        Audience::Many {
            cluster: Connected { egress, ..cluster },
            url: args.url,
            oidc,
            logouts: args.logouts,
        }
    } else {
        Audience::One(cluster)
    };
    let console = Console::bind(address, audience, args.archive.open()?).await?;
    crate::say("The console is ready. Ctrl-C stops it.");
    crate::print(&format!("{}\n", console.url))?;
    stop.run_until_cancelled(console.serve()).await.transpose().map(drop).context("failed to serve")
}

fn authorities(path: &Path) -> Result<Vec<Certificate>> {
    let mut pem = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_AUTHORITIES_BYTES + 1).read_to_end(&mut pem))
        .with_context(|| format!("failed to read {}", path.display()))?;
    ensure!(pem.len() as u64 <= MAX_AUTHORITIES_BYTES, "{} is over 1 MiB", path.display());
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|it| !it.is_empty());
    found.with_context(|| format!("{} is not a list of certificates in PEM", path.display()))
}

fn logout_list(text: &str) -> Result<LogoutList> {
    let is_name = nigari_api::names::is_name;
    let parts = text.split_once('/').filter(|(one, other)| is_name(one) && is_name(other));
    let (namespace, name) = parts.context("write NAMESPACE/NAME")?;
    Ok(LogoutList { namespace: namespace.to_owned(), name: name.to_owned() })
}

fn parameter(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = pair.context("write it like prompt=consent")?;
    ensure!(!OWN_PARAMETERS.contains(&name), "the console sets {name} itself");
    Ok((name.to_owned(), value.to_owned()))
}

fn origin(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    ensure!(
        matches!(url.scheme(), "http" | "https") && url.path() == "/",
        "write it like https://nigari.example.com, without a path"
    );
    Ok(url)
}

fn issuer(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    let is_local = matches!(url.host(), Some(Host::Ipv4(address)) if address.is_loopback());
    ensure!(
        url.scheme() == "https" || (is_local && url.scheme() == "http"),
        "an issuer's URL starts with https://"
    );
    Ok(url)
}
