//! Calls over keep-alive connections. The client is bare, so that it can keep a server busy.

use std::{net::SocketAddr, time::Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use httparse::Status;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::{
    messages::{self, Era, TEXT_SIZE, Text},
    run::{Load, Tally},
    tls::Tls,
};

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct Client(Vec<Connection>);

pub struct Connection {
    stream: Stream,
    era: Era,
    /// The request line and every header but the length.
    head: String,
    buffer: Vec<u8>,
    last_id: u64,
    /// Where legacy SSE replies come.
    events: Option<Events>,
}

struct Response {
    session: Option<String>,
    body: Vec<u8>,
}

/// The servers write each event as one chunk, so its lines are whole.
pub struct Events(BufReader<Stream>, String);

impl Events {
    pub async fn data(&mut self) -> Result<&str> {
        self.1.clear();
        while !self.1.starts_with("data:") {
            self.1.clear();
            ensure!(self.0.read_line(&mut self.1).await? > 0, "the stream has ended");
        }
        Ok(self.1["data:".len()..].trim())
    }
}

impl Client {
    pub async fn connect(address: SocketAddr, era: Era, connections: usize) -> Result<Self> {
        Self::at(address, "/mcp", era, connections).await
    }

    pub async fn at(address: SocketAddr, path: &str, era: Era, connections: usize) -> Result<Self> {
        try_join_all((0..connections).map(|_| Connection::open(address, path, era))).await.map(Self)
    }

    /// Modern, and HTTP/1.1.
    pub async fn with_tls(address: SocketAddr, tls: &Tls, connections: usize) -> Result<Self> {
        let open = async |_| {
            let stream =
                Either::Right(Box::new(tls.begin(address, connect(address).await?).await?));
            Connection::on(stream, address, "/mcp", Era::Modern).greet().await
        };
        try_join_all((0..connections).map(open)).await.map(Self)
    }

    pub async fn sse(address: SocketAddr, streams: usize) -> Result<Self> {
        let open = async |_| {
            let mut stream = Connection::new(address, "/sse", Era::Legacy)
                .await?
                .get()
                .await
                .map(|it| Events(it, String::new()))?;
            let mut connection =
                Connection::new(address, stream.data().await?, Era::Legacy).await?;
            connection.post(messages::INITIALIZE).await?;
            stream.data().await?;
            Ok(Connection { events: Some(stream), ..connection })
        };
        try_join_all((0..streams).map(open)).await.map(Self)
    }
}

/// A session whose connection has gone on to carry its GET stream.
pub async fn idle_session(address: SocketAddr) -> Result<Stream> {
    let connection = Connection::open(address, "/mcp", Era::Legacy).await?;
    ensure!(connection.head.contains("Mcp-Session-Id"), "it has no sessions");
    Ok(connection.get().await?.into_inner())
}

impl Load for Client {
    async fn run(&mut self, deadline: Instant) -> Result<Tally> {
        let text = Text::new(TEXT_SIZE);
        try_join_all(self.0.iter_mut().map(|connection| connection.run(&text, deadline)))
            .await
            .map(Tally::sum)
    }
}

impl Connection {
    pub async fn new(address: SocketAddr, path: &str, era: Era) -> Result<Self> {
        Ok(Self::on(Either::Left(connect(address).await?), address, path, era))
    }

    fn on(stream: Stream, address: SocketAddr, path: &str, era: Era) -> Self {
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\n"
        );
        Self { stream, era, head, buffer: Vec::with_capacity(4096), last_id: 0, events: None }
    }

    async fn open(address: SocketAddr, path: &str, era: Era) -> Result<Self> {
        Self::new(address, path, era).await?.greet().await
    }

    async fn greet(mut self) -> Result<Self> {
        if self.era == Era::Modern {
            self.head +=
                "MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: echo\r\n";
        } else {
            let session = self.post(messages::INITIALIZE).await?.session;
            self.head += "MCP-Protocol-Version: 2025-11-25\r\n";
            self.head.extend(session.map(|id| format!("Mcp-Session-Id: {id}\r\n")));
            self.post(messages::INITIALIZED).await?;
        }
        Ok(self)
    }

    async fn get(mut self) -> Result<BufReader<Stream>> {
        self.stream.write_all((self.head.replacen("POST", "GET", 1) + "\r\n").as_bytes()).await?;
        self.into_stream().await
    }

    /// The event stream that answers a request with these routing headers.
    pub async fn post_for_stream(mut self, method: &str, name: &str, body: &str) -> Result<Events> {
        self.send(&routing_headers(method, name), body).await?;
        Ok(Events(self.into_stream().await?, String::new()))
    }

    /// The response to the request that has been sent, from its headers on.
    async fn into_stream(self) -> Result<BufReader<Stream>> {
        let mut reader = BufReader::new(self.stream);
        let mut status = String::new();
        reader.read_line(&mut status).await?;
        ensure!(status.contains(" 200"), "a stream got {}", status.trim());
        Ok(reader)
    }

    async fn run(&mut self, text: &Text, deadline: Instant) -> Result<Tally> {
        let (mut tally, mut began) = (Tally::default(), Instant::now());
        while tally.units == 0 || began < deadline {
            self.last_id += 1;
            let body = self.post(&text.call(self.era, self.last_id)).await?.body;
            let reply = match &mut self.events {
                Some(events) => events.data().await?.as_bytes(),
                None => last_data(&body),
            };
            ensure!(text.check(reply)? == self.last_id, "a reply to another call");
            tally.note(1, began);
            began = Instant::now();
        }
        Ok(tally)
    }

    /// The body of the response to a request with these routing headers.
    pub async fn post_modern(&mut self, method: &str, name: &str, body: &str) -> Result<Vec<u8>> {
        Ok(self.post_with(&routing_headers(method, name), body).await?.body)
    }

    async fn post(&mut self, body: &str) -> Result<Response> {
        self.post_with("", body).await
    }

    async fn send(&mut self, headers: &str, body: &str) -> Result<()> {
        let request = format!("{}{headers}Content-Length: {}\r\n\r\n{body}", self.head, body.len());
        self.stream.write_all(request.as_bytes()).await?;
        Ok(self.stream.flush().await?)
    }

    async fn post_with(&mut self, headers: &str, body: &str) -> Result<Response> {
        self.send(headers, body).await?;
        self.buffer.clear();
        loop {
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the server hung up");
            if let Some(response) = parse(&self.buffer)? {
                return Ok(response);
            }
        }
    }
}

fn routing_headers(method: &str, name: &str) -> String {
    format!("MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: {method}\r\nMcp-Name: {name}\r\n")
}

pub async fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// The response in a body, which is JSON or an event stream.
pub fn last_data(body: &[u8]) -> &[u8] {
    body.rsplit(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"data:")).unwrap_or(body)
}

/// `None` until the response is whole.
fn parse(bytes: &[u8]) -> Result<Option<Response>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut head = httparse::Response::new(&mut headers);
    let Status::Complete(start) = head.parse(bytes)? else { return Ok(None) };
    ensure!(matches!(head.code, Some(200 | 202)), messages::wrong(bytes));
    let header = |name: &str| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(found.value).ok()
    };
    let body = match header("content-length") {
        Some(length) => bytes[start..].get(..length.parse()?).map(<[u8]>::to_vec),
        None => unchunk(&bytes[start..]),
    };
    Ok(body.map(|body| Response { session: header("mcp-session-id").map(str::to_owned), body }))
}

fn unchunk(mut bytes: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let Ok(Status::Complete((start, size))) = httparse::parse_chunk_size(bytes) else {
            return None;
        };
        let (chunk, rest) = bytes[start..].split_at_checked(size as usize + 2)?;
        if size == 0 {
            return Some(body);
        }
        body.extend_from_slice(&chunk[..size as usize]);
        bytes = rest;
    }
}
