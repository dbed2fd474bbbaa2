//! Logging to stderr.

use mcp_core::Error;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{
    LogWriter,
    json_log::{self, JsonLog},
    options::Setting,
};

/// Does nothing if the program has set a subscriber of its own.
pub(super) fn start() -> Result<(), Error> {
    if tracing::dispatcher::has_been_set() {
        return Ok(());
    }
    let filter = match (Setting::from_env(&["RUST_LOG"]), Setting::from_env(&["LOG_LEVEL"])) {
        (Some(list), _) => {
            let directives: Vec<_> =
                list.items().map(|item| level_name(item).unwrap_or(item)).collect();
            directives.join(",").parse().map_err(|error| list.bad(error))?
        }
        (None, Some(name)) => level_name(&name.value)
            .and_then(|level| level.parse().ok())
            .ok_or_else(|| name.bad("expected off, error, warn, info, debug or trace"))?,
        (None, None) => Targets::new().with_default(LevelFilter::INFO),
    };
    let is_json = match Setting::from_env(&["MCP_LOG_FORMAT"]) {
        Some(format) if format.value.eq_ignore_ascii_case("json") => true,
        Some(format) if !format.value.eq_ignore_ascii_case("text") => {
            return Err(format.bad("expected text or json"));
        }
        _ => false,
    };
    if is_json {
        LogWriter::write_notes_with(|note| json_log::line("WARN", note));
        let _ = tracing_subscriber::registry().with(JsonLog).with::<Targets>(filter).try_init();
        std::panic::set_hook(Box::new(|panic| {
            let _ = std::io::Write::write_all(
                &mut LogWriter,
                json_log::line("ERROR", &panic.to_string()).as_bytes(),
            );
        }));
        return Ok(());
    }
    let format =
        tracing_subscriber::fmt().with_max_level(LevelFilter::TRACE).with_writer(|| LogWriter);
    // Any crate in the program can turn colours on, which would end up in files.
    let format = format.with_ansi(false);
    // This fails only if another thread has just set a subscriber, which will do as well.
    let _ = format.finish().with::<Targets>(filter).try_init();
    #[cfg(unix)]
    report_panics_without_waiting();
    Ok(())
}

/// The panic hook writes to stderr itself, so a tool that panics could hold up a thread for ever.
#[cfg(unix)]
fn report_panics_without_waiting() {
    use std::io::{Write, stderr};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let stderr = stderr();
        if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0) {
            let _ = writeln!(LogWriter, "{panic}");
        } else {
            hook(panic);
        }
    }));
}

/// Also knows the names that Python, Node and syslog use, since `LOG_LEVEL` is shared with them.
fn level_name(name: &str) -> Option<&'static str> {
    Some(match name.to_ascii_lowercase().as_str() {
        "off" | "none" | "silent" => "off",
        "error" | "critical" | "fatal" => "error",
        "warn" | "warning" => "warn",
        "info" | "notice" => "info",
        "debug" => "debug",
        "trace" => "trace",
        _ => return None,
    })
}
