//! What asks a server to stop: the system's signals, or a future that the program gives in their place.

use std::io;

use futures::{
    Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, poll_fn},
};

/// The requests to stop. The first begins a gentle stop, and a second one cuts that short.
pub(super) struct Signals(BoxStream<'static, ()>);

impl Signals {
    /// Listens for the system's signals, unless the program has its `own` request, which comes only once.
    pub(super) fn new(own: Option<BoxFuture<'static, ()>>) -> io::Result<Self> {
        let requests = match own {
            Some(own) => stream::once(own).chain(stream::pending()).boxed(),
            None => system_signals()?.boxed(),
        };
        Ok(Self(requests))
    }

    /// Waits for the next request. None is lost if this future is dropped.
    pub(super) async fn next(&mut self) {
        self.0.next().await;
    }
}

/// SIGINT and SIGTERM.
#[cfg(unix)]
fn system_signals() -> io::Result<impl Stream<Item = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(stream::select(
        poll_fn(move |cx| interrupt.poll_recv(cx)),
        poll_fn(move |cx| terminate.poll_recv(cx)),
    ))
}

/// Ctrl-C, Ctrl-Break, the closing of the console, and the end of a container. The last two leave a few seconds.
#[cfg(windows)]
fn system_signals() -> io::Result<impl Stream<Item = ()>> {
    use tokio::signal::windows;

    let mut ctrl_c = windows::ctrl_c()?;
    let mut ctrl_break = windows::ctrl_break()?;
    let mut close = windows::ctrl_close()?;
    let mut shutdown = windows::ctrl_shutdown()?;
    Ok(stream::select_all([
        poll_fn(move |cx| ctrl_c.poll_recv(cx)).boxed(),
        poll_fn(move |cx| ctrl_break.poll_recv(cx)).boxed(),
        poll_fn(move |cx| close.poll_recv(cx)).boxed(),
        poll_fn(move |cx| shutdown.poll_recv(cx)).boxed(),
    ]))
}
