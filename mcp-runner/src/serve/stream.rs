//! A connection's bytes, with or without TLS, and which HTTP they are.

use std::{
    io,
    mem::MaybeUninit,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::socket::Socket;

/// How the preface of HTTP/2 begins, and no method of HTTP/1.
const PREFACE: [u8; 4] = *b"PRI ";

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub(super) enum Stream {
    Plain(Socket),
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    Tls(Pin<Box<dyn Duplex>>),
}

/// A stream whose first bytes have been looked at.
pub(super) struct Opened {
    stream: Stream,
    /// What has been read already, and is read again.
    ahead: Bytes,
    /// Set by each flush, which a writer begins when its own buffer is empty.
    pub(super) is_flushed: Arc<AtomicBool>,
}

impl Stream {
    fn io(&mut self) -> Pin<&mut dyn Duplex> {
        match self {
            Self::Plain(socket) => Pin::<&mut Socket>::new(socket),
            Self::Tls(tls) => tls.as_mut(),
        }
    }

    pub(super) async fn open(mut self) -> io::Result<Opened> {
        let mut first = [0; PREFACE.len()];
        self.io().read_exact(&mut first).await?;
        Ok(Opened {
            stream: self,
            ahead: Bytes::copy_from_slice(&first),
            is_flushed: Arc::default(),
        })
    }
}

impl Opened {
    pub(super) fn is_http2(&self) -> bool {
        self.ahead.starts_with(&PREFACE)
    }

    pub(super) fn put_back(&mut self, bytes: &[u8]) {
        self.ahead = [bytes, &self.ahead].concat().into();
    }

    /// Notices that the peer has gone, unless it has begun to send its next request.
    pub(super) fn poll_closed(&mut self, cx: &mut Context) -> Poll<io::Error> {
        if !self.ahead.is_empty() {
            return Poll::Pending;
        }
        // As much as hyper would take. What is unread at the close makes that a reset, which loses the stream's end.
        let mut next = [MaybeUninit::uninit(); 8192];
        let mut next = ReadBuf::uninit(&mut next);
        match std::task::ready!(self.stream.io().poll_read(cx, &mut next)) {
            Err(error) => Poll::Ready(error),
            Ok(()) if next.filled().is_empty() => Poll::Ready(io::ErrorKind::UnexpectedEof.into()),
            Ok(()) => {
                self.put_back(next.filled());
                Poll::Pending
            }
        }
    }
}

impl AsyncRead for Opened {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            return self.stream.io().poll_read(cx, buf);
        }
        let count = self.ahead.len().min(buf.remaining());
        buf.put_slice(&self.ahead[..count]);
        self.ahead.advance(count);
        // With what follows, or hyper would take a second buffer for the rest of its first request.
        match (buf.remaining() > 0).then(|| self.stream.io().poll_read(cx, buf)) {
            Some(Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl AsyncWrite for Opened {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream.io().poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.is_flushed.store(true, Relaxed);
        self.stream.io().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.stream.io().poll_shutdown(cx)
    }
}
