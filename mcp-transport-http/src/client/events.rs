//! The events of a response, with a limit on an event's size.

use std::time::Duration;

use mcp_core::Error;

use super::{
    Download, Event,
    event_parser::{Parser, Position},
};

/// The events of a response.
#[derive(Debug)]
pub struct Events {
    download: Download,
    parser: Parser,
}

impl Events {
    pub(super) fn new(download: Download) -> Self {
        Self { download, parser: Parser::default() }
    }

    pub(super) fn position(&mut self) -> &mut Position {
        &mut self.parser.position
    }

    /// How long the server has asked us to wait before we connect again.
    pub fn retry(&self) -> Option<Duration> {
        self.parser.position.retry()
    }

    /// The event that the stream ended in, before the blank line that would have closed it.
    pub(super) fn unfinished(&mut self) -> Option<Event> {
        let position = self.parser.position.clone();
        self.parser.feed(b"\n\n");
        let event = self.parser.next();
        self.parser.position = position;
        event
    }

    /// Reads to the end, after which the connection can take another request.
    pub(super) async fn drain(mut self) {
        while let Ok(Some(_)) = self.download.chunk().await {}
    }

    /// The next event, or `None` at the end of the stream, where an unfinished one is dropped.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        let limit = self.download.from.max_message_size();
        loop {
            let event = self.parser.next();
            let size = event.as_ref().map_or_else(|| self.parser.held(), |event| event.data.len());
            if size > limit {
                return Err(too_large(limit));
            }
            if event.is_some() {
                return Ok(event);
            }
            match self.download.chunk().await? {
                Some(chunk) => self.parser.feed(&chunk),
                None => return Ok(None),
            }
        }
    }
}

pub(super) fn too_large(limit: usize) -> Error {
    Error::other(format!("The server sent a message of over {limit} bytes; raise max_message_size"))
}
