//! The process's log, on standard error.

use jiff::Timestamp;
use tracing::Level;
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{self, format::Writer, time::FormatTime},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

/// How a line's time is written.
#[derive(Clone, Copy)]
pub enum TimeFormat {
    /// RFC 3339, with this many digits of a second.
    Calendar(usize),
    /// Seconds since the Unix epoch.
    Seconds,
    /// Milliseconds since the Unix epoch.
    Milliseconds,
    /// Nanoseconds since the Unix epoch.
    Nanoseconds,
}

impl Default for TimeFormat {
    fn default() -> Self {
        Self::Calendar(6)
    }
}

impl FormatTime for TimeFormat {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        let now = Timestamp::now();
        match *self {
            Self::Calendar(digits) => write!(out, "{now:.digits$}"),
            Self::Seconds => write!(out, "{}.{:06}", now.as_second(), now.subsec_microsecond()),
            Self::Milliseconds => write!(out, "{}", now.as_millisecond()),
            Self::Nanoseconds => write!(out, "{}", now.as_nanosecond()),
        }
    }
}

/// Starts logging Nigari's own messages from `level` up, as JSON lines or as text.
///
/// Libraries log only warnings at any level, because their debug output can hold request bodies.
pub fn start(level: Level, json: bool, time: TimeFormat) {
    let targets = Targets::new().with_default(level.min(Level::WARN)).with_target("nigari", level);
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false).with_timer(time);
    let layer = if json {
        layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
    } else {
        layer.boxed()
    };
    tracing_subscriber::registry().with(layer.with_filter(targets)).init();
}
