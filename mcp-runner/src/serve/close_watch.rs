//! Notices that a client of HTTP/1.1 has gone, at the times when hyper does not.
//!
//! A client cancels its call by closing the connection. hyper reads during a response in order to see that, but
//! stops once it holds any byte that follows the request, such as a stray line break. [`CloseWatch`] then reads
//! in hyper's place. It keeps every byte for hyper, in order, and never looks at them.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::Opened;

/// Reading stops once this many bytes are kept for hyper. A close behind them is noticed only when a write fails.
const MAX_READ_AHEAD: usize = 16 * 1024;

/// A stream whose flush fails once the client has closed the connection.
///
/// hyper flushes each time that it is polled, after any reads. So a flush is the moment to see whether hyper is
/// still reading.
pub(super) struct CloseWatch {
    stream: Opened,
    last_read: LastRead,
}

/// How hyper's last read since the previous flush has ended.
#[derive(Clone, Copy)]
enum LastRead {
    /// hyper has not tried to read.
    None,
    /// hyper waits for bytes, and will see a close by itself.
    Pending,
    /// hyper got bytes, and may or may not read on.
    Bytes,
    /// hyper has seen the end of the stream, or an error. A flush does not reset this.
    End,
}

impl CloseWatch {
    pub(super) fn new(stream: Opened) -> Self {
        Self { stream, last_read: LastRead::None }
    }

    /// Fails if the client has gone. Otherwise it sees to it that a close will wake the task.
    fn check_open(&mut self, cx: &mut Context) -> io::Result<()> {
        match self.last_read {
            LastRead::End => return Ok(()),
            LastRead::Pending => {}
            // The next poll shows whether hyper reads on. To read now would copy much of each large body.
            LastRead::Bytes => cx.waker().wake_by_ref(),
            LastRead::None => self.read_ahead(cx)?,
        }
        self.last_read = LastRead::None;
        Ok(())
    }

    /// Reads once in hyper's place, and fails at the end of the stream.
    fn read_ahead(&mut self, cx: &mut Context) -> io::Result<()> {
        if self.stream.bytes_ahead() >= MAX_READ_AHEAD {
            return Ok(());
        }
        match self.stream.poll_read_ahead(cx)? {
            Poll::Pending => {}
            Poll::Ready(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            // hyper may want these bytes, and a close may follow them.
            Poll::Ready(_) => cx.waker().wake_by_ref(),
        }
        Ok(())
    }
}

impl AsyncRead for CloseWatch {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let filled_before = buf.filled().len();
        let polled = Pin::new(&mut self.stream).poll_read(cx, buf);
        self.last_read = match polled {
            Poll::Pending => LastRead::Pending,
            Poll::Ready(Ok(())) if buf.filled().len() > filled_before => LastRead::Bytes,
            Poll::Ready(_) => LastRead::End,
        };
        polled
    }
}

impl AsyncWrite for CloseWatch {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        Poll::Ready(self.check_open(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
