//! Writing to stderr without ever waiting for it.

use std::{
    collections::VecDeque,
    fmt,
    io::{self, ErrorKind, Write},
    sync::{Condvar, LazyLock, Mutex, MutexGuard, Once, PoisonError},
    thread,
    time::Duration,
};

use mcp_core::secrets::Secrets;

const MAX_BYTES: usize = 1 << 20;
/// What a line takes besides its text.
const OVERHEAD: usize = 64;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static NOTE_FORMAT: std::sync::OnceLock<fn(&str) -> String> = std::sync::OnceLock::new();
static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { lines: VecDeque::new(), bytes: 0, dropped: 0, is_exiting: false });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// Of those lines, and of the one that is being written.
    bytes: usize,
    dropped: u64,
    /// Whether each line is waited for, because the program may end right after it.
    is_exiting: bool,
}

/// Stderr, for a log that must never hold up a server. [`serve`](crate::serve()) logs through it, and a
/// subscriber of your own can, with `with_writer(|| LogWriter)`.
///
/// Each write is one line, which a thread passes on. Lines are dropped and counted while stderr is
/// closed or full, or 1 MiB behind. `flush` waits a second for the rest: call it before you exit,
/// unless `serve` has just returned.
#[derive(Clone, Copy, Debug)]
pub struct LogWriter;

impl LogWriter {
    /// The values that are hidden in every line, to which you can add.
    pub fn secrets() -> &'static Secrets {
        static SECRETS: LazyLock<Secrets> = LazyLock::new(Secrets::new);
        &SECRETS
    }

    /// Flushes, and goes on doing so for each line until stderr fails to keep up or a server starts.
    pub(super) fn prepare_for_exit() {
        let is_flushed = wait_until_written();
        queue().is_exiting = is_flushed;
    }

    pub(super) fn prepare_for_serving() {
        queue().is_exiting = false;
    }

    /// Sets how it words a line of its own.
    pub(super) fn write_notes_with(format: fn(&str) -> String) {
        NOTE_FORMAT.get_or_init(|| format);
    }

    pub(super) fn dropped() -> u64 {
        queue().dropped
    }
}

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| drop(thread::Builder::new().name("mcp-log".into()).spawn(pass_on)));
        let (shown, mut queue) = (Self::secrets().hide(line).into_owned(), queue());
        if queue.bytes < MAX_BYTES {
            queue.bytes += shown.len() + OVERHEAD;
            queue.lines.push_back(shown);
            CHANGED.notify_all();
        } else {
            queue.dropped += 1;
        }
        if queue.is_exiting {
            drop(queue);
            if !wait_until_written() {
                Self::prepare_for_serving();
            }
        }
        Ok(line.len())
    }

    /// As one line, and not one for each of its parts.
    fn write_fmt(&mut self, line: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(line.to_string().as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        wait_until_written();
        Ok(())
    }
}

fn wait_until_written() -> bool {
    let waited = CHANGED.wait_timeout_while(queue(), FLUSH_TIMEOUT, |queue| queue.bytes > 0);
    waited.is_ok_and(|(queue, _)| queue.bytes == 0)
}

fn pass_on() {
    let mut reported = 0;
    loop {
        let waited = CHANGED.wait_while(queue(), |queue| queue.lines.is_empty());
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let (line, dropped) = (state.lines.pop_front().unwrap_or_default(), state.dropped);
        let is_last = state.lines.is_empty();
        drop(state);

        let is_written = write_whole(&line).is_ok();
        if is_written && is_last && dropped > reported {
            let note = format!(
                "{} log lines were dropped, as stderr did not take them",
                dropped - reported
            );
            let note = NOTE_FORMAT.get().map_or(format!("{note}\n"), |format| format(&note));
            reported = write_whole(note.as_bytes()).map_or(reported, |()| dropped);
        }
        let mut state = queue();
        state.bytes -= line.len() + OVERHEAD;
        state.dropped += u64::from(!is_written);
        CHANGED.notify_all();
    }
}

/// A host may have made the pipe non-blocking, as Node does.
fn write_whole(mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match io::stderr().write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                thread::sleep(Duration::from_millis(10));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
