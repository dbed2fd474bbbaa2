//! Our client and our relay in memory, against a handler or against a server whose every message a test writes itself.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use mcp_transport_stdio::Lines;
use mcp_transports::{
    Client, ClientConfig, Endpoint, EndpointConfig, Error, Handler, Relay, Session, Transport,
    async_trait, memory::InMemory,
};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::*;

pub fn pinned(revision: &str) -> ClientConfig {
    ClientConfig::new().protocol(revision.parse().unwrap())
}

pub async fn connect(handler: impl Handler, config: ClientConfig) -> Client {
    let transport = InMemory::new(Endpoint::new(handler).unwrap());
    Client::connect_with(vec![Box::new(transport)], config).await.unwrap()
}

/// Hands the server's end of each connection to the test.
pub struct Scripted(pub mpsc::UnboundedSender<Wire>);

#[async_trait]
impl Transport for Scripted {
    async fn connect(&self, local: Endpoint) -> Result<Arc<dyn Session>, Error> {
        let ((ours_in, theirs_out), (theirs_in, ours_out)) =
            (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
        drop(self.0.send(Wire::new(theirs_in, theirs_out)));
        Lines::new(ours_in, ours_out).connect(local).await
    }
}

pub struct Script {
    pub connections: mpsc::UnboundedReceiver<Wire>,
    pub connecting: JoinHandle<Result<Client, Error>>,
}

impl Script {
    pub fn start(config: ClientConfig) -> Self {
        let (sender, connections) = mpsc::unbounded_channel();
        let connecting =
            tokio::spawn(Client::connect_with(vec![Box::new(Scripted(sender))], config));
        Self { connections, connecting }
    }

    /// A client that has shaken hands, and the server's end.
    pub async fn legacy(config: ClientConfig) -> (Self, Client, Wire) {
        let mut script = Self::start(config.protocol(LEGACY.parse().unwrap()));
        let mut wire = script.accept().await;
        welcome(&mut wire).await;
        let client = script.outcome().await.unwrap();
        (script, client, wire)
    }

    pub async fn accept(&mut self) -> Wire {
        within(self.connections.recv()).await.unwrap()
    }

    pub async fn outcome(&mut self) -> Result<Client, Error> {
        (&mut self.connecting).await.unwrap()
    }
}

pub async fn expect(wire: &mut Wire, method: &str) -> Value {
    let message = wire.next().await;
    assert_eq!(message["method"], method, "{message}");
    message
}

pub async fn answer(wire: &mut Wire, method: &str, result: Value) -> Value {
    let request = expect(wire, method).await;
    wire.send(response(&request, result)).await;
    request
}

pub async fn welcome(wire: &mut Wire) {
    answer(wire, "initialize", welcoming(LEGACY)).await;
    expect(wire, "notifications/initialized").await;
}

/// A relay to a server of one revision, and how many connections that has.
pub fn relay(handler: impl Handler, revision: &str) -> (Relay, impl Fn() -> u32) {
    let open = Arc::new(AtomicU32::new(0));
    let up = open.clone();
    let down = open.clone();
    let config = EndpointConfig::new()
        .protocols([revision.parse().unwrap()])
        .on_session_open(move |_| _ = up.fetch_add(1, SeqCst))
        .on_session_close(move |_| _ = down.fetch_sub(1, SeqCst));
    let transport = InMemory::new(Endpoint::with_config(handler, config).unwrap());
    (
        Relay::new(move |config| Client::connect_with(vec![Box::new(transport.clone())], config)),
        move || open.load(SeqCst),
    )
}
