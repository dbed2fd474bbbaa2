//! Reading event streams as the HTML standard says.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

/// An event that has data.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Its name, which is `message` if it has none.
    pub name: String,
    /// Its lines of data, joined by line feeds.
    pub data: Bytes,
}

/// What outlasts a connection.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Position {
    pub(super) last_id: Bytes,
    pub(super) retry: Duration,
}

impl Position {
    /// The wait that the server asked for, but never so short that reconnecting would be a flood.
    pub(super) fn retry(&self) -> Option<Duration> {
        (!self.retry.is_zero()).then(|| self.retry.max(Duration::from_millis(20)))
    }
}

#[derive(Debug, Default)]
pub(super) struct Parser {
    unread: BytesMut,
    /// How much of `unread` is known to hold no line end.
    searched: usize,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_cr: bool,
    has_begun: bool,
    name: String,
    data: BytesMut,
    id: Option<Bytes>,
    pub(super) position: Position,
}

impl Parser {
    pub(super) fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// The least that the event which is arriving will come to.
    pub(super) fn held(&self) -> usize {
        (self.unread.len() + self.data.len()).saturating_sub("data: \r\n".len())
    }

    pub(super) fn next(&mut self) -> Option<Event> {
        loop {
            let mut line = self.line()?;
            if !std::mem::replace(&mut self.has_begun, true)
                && line.starts_with("\u{feff}".as_bytes())
            {
                line.advance(3);
            }
            if !line.is_empty() {
                self.field(&line);
                continue;
            }
            if let Some(id) = self.id.take() {
                self.position.last_id = id;
            }
            let (name, mut data) = (std::mem::take(&mut self.name), std::mem::take(&mut self.data));
            // An event with empty data only gives its id.
            if !data.trim_ascii().is_empty() {
                data.truncate(data.len() - 1);
                return Some(Event {
                    name: if name.is_empty() { "message".into() } else { name },
                    data: data.freeze(),
                });
            }
        }
    }

    fn line(&mut self) -> Option<BytesMut> {
        if !self.unread.is_empty() && std::mem::take(&mut self.after_cr) && self.unread[0] == b'\n'
        {
            self.unread.advance(1);
        }
        let start = std::mem::replace(&mut self.searched, self.unread.len());
        let length = start + memchr::memchr2(b'\n', b'\r', &self.unread[start..])?;
        let line = self.unread.split_to(length);
        (self.after_cr, self.searched) = (self.unread.get_u8() == b'\r', 0);
        Some(line)
    }

    fn field(&mut self, line: &[u8]) {
        let mut parts = line.splitn(2, |byte| *byte == b':');
        let (name, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match name {
            b"data" => [value, b"\n"].iter().for_each(|part| self.data.extend_from_slice(part)),
            b"event" => self.name = String::from_utf8_lossy(value).into_owned(),
            b"id" if !value.contains(&0) => self.id = Some(Bytes::copy_from_slice(value)),
            b"retry" if value.iter().all(u8::is_ascii_digit) => {
                if let Ok(millis) = String::from_utf8_lossy(value).parse() {
                    self.position.retry = Duration::from_millis(millis);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use mcp_test_support::{cuts, seeded, split};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn any_line_ending_and_any_split_give_the_same_events() {
        let stream = "\u{feff}id: 1\n: comment\nretry: 250\ndata:\n\ndata:a\ndata:  b\ndata\nother: x\n\n\
                      event: endpoint\nretry: soon\nid: 2\ndata: é\n\nid: 3\ndata: unfinished\n";
        for end in ["\n", "\r\n", "\r"] {
            let bytes = stream.replace('\n', end).into_bytes();
            for size in 1..=bytes.len() {
                let (mut parser, mut events) = (Parser::default(), Vec::new());
                for chunk in bytes.chunks(size) {
                    parser.feed(chunk);
                    events.extend(
                        std::iter::from_fn(|| parser.next()).map(|event| (event.name, event.data)),
                    );
                }
                assert_eq!(
                    events,
                    [("message".into(), "a\n b\n".into()), ("endpoint".into(), "é".into())]
                );
                assert_eq!(
                    parser.position,
                    Position { last_id: "2".into(), retry: Duration::from_millis(250) }
                );
            }
        }
    }

    fn read(chunks: &[&[u8]]) -> (Vec<Event>, Position) {
        let (mut parser, mut events) = (Parser::default(), Vec::new());
        for chunk in chunks {
            parser.feed(chunk);
            events.extend(std::iter::from_fn(|| parser.next()));
        }
        (events, parser.position)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_split_of_any_stream_gives_the_same_events(
            text in "(\u{feff}|data|id|event|retry|: ?|[a1é ]|\r|\n|\r\n|\n\n|\ndata: x){0,60}",
            cuts in cuts(),
        ) {
            prop_assert_eq!(read(&split(text.as_bytes(), &cuts)), read(&[text.as_bytes()]));
        }
    }
}
