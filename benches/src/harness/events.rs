//! One event at a time, to many subscribers. Each has a stream of its own, and every delivery is checked.

use std::{net::SocketAddr, time::Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::{
    http::{Connection, Events, last_data},
    messages::{self, Era, META, TEXT_SIZE, Text},
    run::{Load, Tally},
    stdio::Pipes,
};

/// A message on a stream, or the response to `publish`, which has no method.
#[derive(Deserialize)]
struct Message<'a> {
    method: Option<&'a str>,
    #[serde(borrow)]
    params: Option<Params<'a>>,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    data: Option<Payload<'a>>,
    #[serde(rename = "_meta")]
    meta: Meta,
}

#[derive(Deserialize)]
struct Payload<'a> {
    text: &'a str,
}

#[derive(Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/subscriptionId")]
    subscription: usize,
}

/// What a message means to the load.
#[derive(PartialEq)]
enum Heard {
    Active,
    /// The awaited event, on the stream with this id.
    Event(usize),
    Heartbeat,
    Published,
}

fn read(json: &[u8], awaited_text: &str) -> Result<Heard> {
    let wrong = || messages::wrong(json);
    let Message { method, params } = serde_json::from_slice(json).with_context(wrong)?;
    match (method, params) {
        (Some("notifications/events/active"), _) => Ok(Heard::Active),
        (Some("notifications/events/heartbeat"), _) => Ok(Heard::Heartbeat),
        (Some("notifications/events/event"), Some(Params { data: Some(data), meta })) => {
            ensure!(data.text == awaited_text, wrong());
            Ok(Heard::Event(meta.subscription))
        }
        _ => {
            ensure!(messages::read(json)?.1 == "published", wrong());
            Ok(Heard::Published)
        }
    }
}

fn subscription(id: usize) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"events/stream","params":{{"name":"message","arguments":{{"topic":"news"}}{META}}}}}"#
    )
}

/// The calls of `publish`, each with another text.
struct Publisher {
    filler: Text,
    /// It counts on from the ids of the streams.
    last_id: u64,
}

impl Publisher {
    fn beside(subscribers: usize) -> Self {
        Self { filler: Text::new(TEXT_SIZE), last_id: subscribers as u64 }
    }

    /// The next call, and its text.
    fn next(&mut self) -> (String, String) {
        self.last_id += 1;
        let id = self.last_id;
        let text = self.filler.numbered(id);
        let call = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"publish","arguments":{{"topic":"news","text":"{text}"}}{META}}}}}"#
        );
        (call, text)
    }
}

/// Subscribers that each have a connection.
pub struct OverHttp {
    address: SocketAddr,
    publisher: Publisher,
    streams: Vec<Events>,
}

impl OverHttp {
    pub async fn subscribe(address: SocketAddr, subscribers: usize) -> Result<Self> {
        let open = async |id| {
            let connection = Connection::new(address, "/mcp", Era::Modern).await?;
            let mut events =
                connection.post_for_stream("events/stream", "message", &subscription(id)).await?;
            ensure!(
                read(events.data().await?.as_bytes(), "")? == Heard::Active,
                "a stream did not begin"
            );
            Ok(events)
        };
        let streams = stream::iter(0..subscribers).map(open).buffered(16).try_collect().await?;
        Ok(Self { address, publisher: Publisher::beside(subscribers), streams })
    }
}

impl Load for OverHttp {
    async fn run(&mut self, deadline: Instant) -> Result<Tally> {
        let mut tally = Tally::default();
        while tally.units == 0 || Instant::now() < deadline {
            let began = Instant::now();
            let (call, text) = self.publisher.next();
            // A slow round would outlast an idle connection.
            let mut connection = Connection::new(self.address, "/mcp", Era::Modern).await?;
            let response = connection.post_modern("tools/call", "publish", &call).await?;
            ensure!(
                read(last_data(&response), "")? == Heard::Published,
                messages::wrong(&response)
            );
            for (id, events) in self.streams.iter_mut().enumerate() {
                let mut heard = Heard::Heartbeat;
                while heard == Heard::Heartbeat {
                    heard = read(events.data().await?.as_bytes(), &text)?;
                }
                ensure!(heard == Heard::Event(id), "the stream {id} did not get its event");
            }
            tally.note(self.streams.len() as u64, began);
        }
        Ok(tally)
    }
}

/// Subscribers that share the pipes of one process, as behind a gateway.
pub struct OverPipes {
    pipes: Pipes,
    publisher: Publisher,
    subscribers: usize,
}

impl OverPipes {
    pub async fn subscribe(mut pipes: Pipes, subscribers: usize) -> Result<Self> {
        for id in 0..subscribers {
            pipes.send(&subscription(id)).await?;
            while read(pipes.read().await?, "")? != Heard::Active {}
        }
        Ok(Self { pipes, publisher: Publisher::beside(subscribers), subscribers })
    }
}

impl Load for OverPipes {
    async fn run(&mut self, deadline: Instant) -> Result<Tally> {
        let mut tally = Tally::default();
        while tally.units == 0 || Instant::now() < deadline {
            let began = Instant::now();
            let (call, text) = self.publisher.next();
            self.pipes.send(&call).await?;
            let mut has_event = vec![false; self.subscribers];
            // An event for each subscriber, and the response.
            let mut awaited = self.subscribers + 1;
            while awaited > 0 {
                match read(self.pipes.read().await?, &text)? {
                    Heard::Event(id) => {
                        ensure!(
                            has_event.get(id) == Some(&false),
                            "the stream {id} got an event too many"
                        );
                        has_event[id] = true;
                        awaited -= 1;
                    }
                    Heard::Published => awaited -= 1,
                    Heard::Active | Heard::Heartbeat => {}
                }
            }
            tally.note(self.subscribers as u64, began);
        }
        Ok(tally)
    }
}
