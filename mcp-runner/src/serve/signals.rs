//! What asks a server to stop.

use std::io;

use futures::{
    Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, poll_fn},
};

pub(super) struct Signals(BoxStream<'static, ()>);

impl Signals {
    /// The program's own, if it has `given` one, comes once.
    pub(super) fn new(given: Option<BoxFuture<'static, ()>>) -> io::Result<Self> {
        Ok(Self(match given {
            Some(given) => stream::once(given).chain(stream::pending()).boxed(),
            None => of_the_system()?.boxed(),
        }))
    }

    pub(super) async fn next(&mut self) {
        self.0.next().await;
    }
}

#[cfg(unix)]
fn of_the_system() -> io::Result<impl Stream<Item = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let listen = |kind| signal(kind).map(|mut it| poll_fn(move |task| it.poll_recv(task)));
    Ok(stream::select(listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?))
}

/// The last two are a console's closing and the end of a container, which leave a few seconds.
#[cfg(windows)]
fn of_the_system() -> io::Result<impl Stream<Item = ()>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};

    let (mut c, mut pause, mut close, mut shutdown) =
        (ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?);
    Ok(stream::select_all([
        poll_fn(move |task| c.poll_recv(task)).boxed(),
        poll_fn(move |task| pause.poll_recv(task)).boxed(),
        poll_fn(move |task| close.poll_recv(task)).boxed(),
        poll_fn(move |task| shutdown.poll_recv(task)).boxed(),
    ]))
}
