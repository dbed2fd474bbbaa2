//! Taking over the standard streams on Unix.
//!
//! Pipes and sockets are made non-blocking and polled, which needs no thread. They get their old flags back.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::FileTypeExt,
    },
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::unix::pipe::{Receiver, Sender},
};

use super::{Reader, Writer, thread};

/// Keeps the real input and output for the session, and points the process's own at `/dev/null` and stderr.
pub(super) fn take() -> io::Result<(Reader, Writer)> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(io::stderr())?;

    let mut flags = Flags(Vec::new());
    let can_poll_input = flags.unblock(&input)?;
    let can_poll_output = flags.unblock(&output)?;
    let flags = Arc::new(flags);
    let reader: Reader = if can_poll_input {
        Box::pin(Polled { pipe: Receiver::from_file_unchecked(input)?, _flags: flags.clone() })
    } else {
        thread::reader(input)?
    };
    let writer: Writer = if can_poll_output {
        Box::pin(Polled { pipe: Sender::from_file_unchecked(output)?, _flags: flags })
    } else {
        thread::writer(output)
    };
    Ok((reader, writer))
}

/// The flags to put back at the end. Whoever started us shares them, and may go on using the pipe.
struct Flags(Vec<(OwnedFd, OFlags)>);

impl Flags {
    /// Makes `file` non-blocking if it is a pipe, or a socket as Node hands its children. Says whether it was.
    fn unblock(&mut self, file: &File) -> io::Result<bool> {
        let kind = file.metadata()?.file_type();
        let pollable = kind.is_fifo() || kind.is_socket();
        if pollable {
            let before = fcntl_getfl(file)?;
            self.0.push((file.try_clone()?.into(), before));
            fcntl_setfl(file, before | OFlags::NONBLOCK)?;
        }
        Ok(pollable)
    }
}

impl Drop for Flags {
    fn drop(&mut self) {
        // In reverse, because input and output can be one socket.
        for (descriptor, flags) in self.0.iter().rev() {
            let _ = fcntl_setfl(descriptor, *flags);
        }
    }
}

/// One of the two streams. The flags are put back when both are gone.
struct Polled<T> {
    pipe: T,
    _flags: Arc<Flags>,
}

impl AsyncRead for Polled<Receiver> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_read(cx, buf)
    }
}

impl AsyncWrite for Polled<Sender> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.pipe).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(cx)
    }
}
