//! Draining a child's stderr, which would otherwise fill up and block it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use mcp_core::secrets::Secrets;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader},
    process::ChildStderr,
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::{io::InspectReader, task::AbortOnDropHandle};

use super::{OnStderr, probe_noise};

const MAX_LINE: usize = 8 * 1024;
const KEPT: usize = 2048;
/// A report that may be about the probe is held back until stderr has been quiet for this long,
const QUIET: Duration = Duration::from_millis(200);
/// and for no longer than this, or for more lines than these.
const MAX_HOLD: Duration = Duration::from_secs(1);
const MAX_HELD: usize = 1024;

/// The end of stderr so far.
pub(super) struct Tail {
    bytes: watch::Receiver<VecDeque<u8>>,
    hidden: Secrets,
}

pub(super) struct Reader(AbortOnDropHandle<()>);

pub(super) fn drain(
    stderr: ChildStderr,
    callback: Option<OnStderr>,
    hidden: Secrets,
) -> (Reader, Tail) {
    let (kept, last) = watch::channel(VecDeque::new());
    let tail = kept.clone();
    let keep = move |bytes: &[u8]| {
        kept.send_modify(|kept| {
            kept.extend(&bytes[bytes.len().saturating_sub(KEPT)..]);
            kept.drain(..kept.len().saturating_sub(KEPT));
        })
    };
    let lines = Pieces { from: BufReader::new(InspectReader::new(stderr, keep)), line: Vec::new() };
    let reading = tokio::spawn(pass_on(lines, callback, hidden.clone(), tail));
    (Reader(AbortOnDropHandle::new(reading)), Tail { bytes: last, hidden })
}

async fn pass_on(
    mut lines: Pieces<impl AsyncBufRead + Unpin>,
    callback: Option<OnStderr>,
    hidden: Secrets,
    tail: watch::Sender<VecDeque<u8>>,
) {
    let log = |line: &str| tracing::debug!("the server says {line:?}");
    let callback = callback.unwrap_or(Arc::new(log));
    while let Some(line) = lines.next().await {
        if !probe_noise::may_begin(&line) {
            callback(&hidden.hide_in(&line));
            continue;
        }
        let (mut held, limit) = (vec![line], Instant::now() + MAX_HOLD);
        while held.len() < MAX_HELD
            && let Ok(Some(line)) =
                timeout_at(limit.min(Instant::now() + QUIET), lines.next()).await
        {
            held.push(line);
        }
        let (noise, rest) = held.split_at(probe_noise::length(&held));
        noise.iter().for_each(|line| log(&hidden.hide_in(line)));
        if !noise.is_empty() {
            // Or it would look like the cause of a later death.
            let after =
                rest.iter().flat_map(|line| line.bytes().chain([b'\n'])).chain(lines.line.clone());
            let mut after: VecDeque<_> = after.collect();
            after.drain(..after.len().saturating_sub(KEPT));
            tail.send_replace(after);
        }
        rest.iter().for_each(|line| callback(&hidden.hide_in(line)));
    }
}

struct Pieces<R> {
    from: R,
    /// What has come of the next, so that nothing is lost when a wait for it ends.
    line: Vec<u8>,
}

impl<R: AsyncBufRead + Unpin> Pieces<R> {
    async fn next(&mut self) -> Option<String> {
        let room = (MAX_LINE - self.line.len()) as u64;
        (&mut self.from).take(room).read_until(b'\n', &mut self.line).await.ok()?;
        let line = Some(std::mem::take(&mut self.line)).filter(|line| !line.is_empty())?;
        Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
    }
}

impl Reader {
    /// Reads what a child that has ended has left, unless another process holds the pipe open.
    pub(super) async fn finish(self) {
        let _ = timeout(2 * QUIET, self.0).await;
    }
}

impl Tail {
    /// As a clause for an error message.
    pub(super) fn clause(&self) -> Option<String> {
        let mut bytes = Vec::from(self.bytes.borrow().clone());
        // Its first word may be the rest of a key, which a log would not know to hide.
        if bytes.len() == KEPT {
            let word = bytes.iter().take(KEPT / 2).take_while(|byte| !byte.is_ascii_whitespace());
            bytes.drain(..word.count());
        }
        let text = self.hidden.hide_in(&String::from_utf8_lossy(bytes.trim_ascii()));
        (!text.is_empty()).then(|| format!("its stderr ends with {text:?}"))
    }
}
