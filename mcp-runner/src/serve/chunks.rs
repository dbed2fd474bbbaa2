//! Writing the rest of a response in the chunks of HTTP/1.1, with no buffer while there is nothing to write.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use http_body::Body as _;
use mcp_transport_http::Body;
use tokio::io::AsyncWrite;

use super::stream::Opened;

/// The body is asked for no more while this much is unsent.
const MAX_UNSENT: usize = 64 * 1024;

struct Chunks {
    /// Present until it ends.
    body: Option<Body>,
    unsent: BytesMut,
}

/// Writes `body` up to its last chunk. It fails as soon as the client has gone.
pub(super) async fn write(stream: &mut Opened, body: Body) -> io::Result<()> {
    let mut chunks = Chunks { body: Some(body), unsent: BytesMut::new() };
    poll_fn(move |task| {
        if let Poll::Ready(error) = stream.poll_closed(task) {
            return Poll::Ready(Err(error));
        }
        while chunks.body.is_some() || !chunks.unsent.is_empty() {
            let filled = chunks.poll_fill(task);
            ready!(chunks.poll_send(stream, task))?;
            ready!(filled);
        }
        Pin::new(&mut *stream).poll_flush(task)
    })
    .await
}

impl Chunks {
    fn poll_fill(&mut self, task: &mut Context) -> Poll<()> {
        while self.unsent.len() < MAX_UNSENT
            && let Some(body) = &mut self.body
        {
            match ready!(Pin::new(body).poll_frame(task)) {
                // An empty chunk would be the last.
                Some(Ok(frame)) => {
                    frame.data_ref().filter(|it| !it.is_empty()).inspect(|data| self.push(data));
                }
                None => {
                    self.body = None;
                    self.push(b"");
                }
            }
        }
        Poll::Ready(())
    }

    fn push(&mut self, data: &[u8]) {
        let size = format!("{:X}\r\n", data.len());
        self.unsent.reserve(size.len() + data.len() + 2);
        for part in [size.as_bytes(), data, b"\r\n"] {
            self.unsent.extend_from_slice(part);
        }
    }

    fn poll_send(&mut self, stream: &mut Opened, task: &mut Context) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut *stream).poll_write(task, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.unsent.advance(written),
            }
        }
        self.unsent = BytesMut::new();
        Pin::new(stream).poll_flush(task)
    }
}
