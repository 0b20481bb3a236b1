//! Flags and value syntax that several commands share.

use std::{
    ffi::OsString,
    net::{Ipv6Addr, SocketAddr},
    sync::OnceLock,
    time::Duration,
};

use clap::ValueEnum;
use nigari_base::logs::TimeFormat;
use tracing::Level;

const LONGEST_DURATION: Duration = Duration::from_hours(24 * 365 * 10);

static JSON_LOGS: OnceLock<bool> = OnceLock::new();

#[derive(clap::Args)]
pub struct Logging {
    /// The least severe messages to log: trace, debug, info, warn or error
    #[arg(long, default_value = "info")]
    log_level: Level,
    /// The log's format
    #[arg(long, default_value = "json")]
    log_encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Encoding {
    Json,
    Console,
}

impl Logging {
    pub fn start(&self) {
        start_logs(self.log_level, self.log_encoding == Encoding::Json, TimeFormat::default());
    }
}

pub fn start_logs(level: Level, json: bool, time: TimeFormat) {
    nigari_base::logs::start(level, *JSON_LOGS.get_or_init(|| json), time);
}

pub fn logs_are_json() -> bool {
    JSON_LOGS.get() == Some(&true)
}

/// Go's syntax, as in specs.
pub fn duration(text: &str) -> Result<Duration, String> {
    nigari_api::go_duration(text)
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST_DURATION)
        .ok_or_else(|| {
            "write a duration above zero and up to ten years, such as 30s, 10m or 1h30m".to_owned()
        })
}

/// Where to listen, if anywhere.
#[derive(Clone, Copy)]
pub struct Endpoint(pub Option<SocketAddr>);

pub fn endpoint(text: &str) -> Result<Endpoint, String> {
    let address = match text.strip_prefix(':') {
        _ if text == "0" => return Ok(Endpoint(None)),
        Some(port) => {
            port.parse().ok().map(|port| SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), port))
        }
        None => text.parse().ok(),
    };
    address
        .map(|address| Endpoint(Some(address)))
        .ok_or_else(|| "write IP:PORT, :PORT, or 0 for none".to_owned())
}

/// Makes a boolean flag work as Go's do: `--flag`, `--flag=true` or `--flag=false`.
pub trait GoBool {
    fn go_bool(self, default: &'static str) -> Self;
}

impl GoBool for clap::Arg {
    fn go_bool(self, default: &'static str) -> Self {
        let flag = self
            .action(clap::ArgAction::Set)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true);
        flag.required(false).default_missing_value("true").default_value(default)
    }
}

/// Go programs take `-flag` as well as `--flag`.
pub fn double_the_dash(argument: &mut OsString) {
    if let Some(name) = argument.to_str().and_then(|text| text.strip_prefix('-'))
        && name.len() > 1
        && !name.starts_with('-')
    {
        *argument = format!("--{name}").into();
    }
}
