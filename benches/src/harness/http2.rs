//! Modern calls on the streams of one HTTP/2 connection, with no TLS.

use std::{net::SocketAddr, time::Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use h2::client::SendRequest;
use http::Request;

use super::{
    http::{connect, last_data},
    messages::{Era, TEXT_SIZE, Text},
    run::{Load, Tally},
};

pub struct Client {
    sender: SendRequest<Bytes>,
    head: Request<()>,
    streams: usize,
}

impl Client {
    pub async fn connect(address: SocketAddr, streams: usize) -> Result<Self> {
        let (sender, connection) = h2::client::handshake(connect(address).await?).await?;
        tokio::spawn(connection);
        let head = Request::post(format!("http://{address}/mcp"))
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", "tools/call")
            .header("mcp-name", "echo")
            .body(())?;
        Ok(Self { sender, head, streams })
    }

    async fn post(&self, body: String) -> Result<Vec<u8>> {
        let mut sender = self.sender.clone().ready().await?;
        let (response, mut stream) = sender.send_request(self.head.clone(), false)?;
        stream.send_data(body.into(), true)?;
        let (mut chunks, mut whole) = (response.await?.into_body(), Vec::new());
        while let Some(chunk) = chunks.data().await.transpose()? {
            chunks.flow_control().release_capacity(chunk.len())?;
            whole.extend(chunk);
        }
        Ok(whole)
    }

    async fn call_until(&self, deadline: Instant) -> Result<Tally> {
        let (text, mut tally) = (Text::new(TEXT_SIZE), Tally::default());
        while tally.units == 0 || Instant::now() < deadline {
            let (began, id) = (Instant::now(), tally.units);
            let body = self.post(text.call(Era::Modern, id)).await?;
            ensure!(text.check(last_data(&body))? == id, "a reply to another call");
            tally.note(1, began);
        }
        Ok(tally)
    }
}

impl Load for Client {
    async fn run(&mut self, deadline: Instant) -> Result<Tally> {
        try_join_all((0..self.streams).map(|_| self.call_until(deadline))).await.map(Tally::sum)
    }
}
