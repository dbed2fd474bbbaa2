//! The signals of a terminal that would end the bridge but not its children, which are in process
//! groups of their own.

use std::io;

use rustix::process::{Signal, getpid, kill_process};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

/// Makes SIGHUP and SIGQUIT do what SIGTERM does, unless they are ignored, as under `nohup`.
pub async fn stop_gently() -> io::Result<()> {
    for (name, kind) in [("HUP", SignalKind::hangup()), ("QUIT", SignalKind::quit())] {
        if is_ignored(name).await {
            continue;
        }
        let mut signals = signal(kind)?;
        tokio::spawn(async move {
            // Only once: a terminal that closes sends two, and a second SIGTERM would drop calls.
            signals.recv().await;
            let _ = kill_process(getpid(), Signal::TERM);
        });
    }
    Ok(())
}

/// Whether this process ignores the signal. Asking the system would take unsafe code, so a shell is asked: it cannot
/// trap a signal that it inherits as ignored.
async fn is_ignored(name: &str) -> bool {
    let script = format!("trap 'exit 1' {name}; kill -s {name} $$");
    let status = Command::new("/bin/sh").args(["-c", &script]).status().await;
    status.is_ok_and(|status| status.success())
}
