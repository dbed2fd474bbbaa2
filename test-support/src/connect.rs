//! Our own client in front of a handler, in each era and over each kind of transport.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use mcp_core::{Endpoint, Handler, Transport, memory::InMemory};
use mcp_transport_http::{
    HttpConfig, StreamableHttp,
    client::{HttpClientConfig, Remote, StreamableHttpClient},
};
use mcp_transports::{Client, ClientConfig};

use crate::{Http, LEGACY, MODERN};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Memory,
    Http,
}

pub const WAYS: [(&str, Via); 4] =
    [(MODERN, Via::Memory), (MODERN, Via::Http), (LEGACY, Via::Memory), (LEGACY, Via::Http)];

impl Via {
    pub async fn transport(self, endpoint: Endpoint) -> Box<dyn Transport> {
        match self {
            Self::Memory => Box::new(InMemory::new(endpoint)),
            Self::Http => {
                let address = serve_http(endpoint, HttpConfig::new()).await;
                Box::new(http_transport(address, HttpClientConfig::new()))
            }
        }
    }
}

pub async fn serve_http(endpoint: Endpoint, config: HttpConfig) -> SocketAddr {
    let service = StreamableHttp::new(endpoint, config).unwrap();
    Http::to_app(axum::Router::new().route_service("/mcp", service)).await.address()
}

/// One address at which the endpoints take turns, request by request, as behind a plain load balancer.
pub async fn serve_in_turns(endpoints: Vec<Endpoint>) -> SocketAddr {
    let serve = |endpoint| StreamableHttp::new(endpoint, HttpConfig::new()).unwrap();
    let replicas: Vec<_> = endpoints.into_iter().map(serve).collect();
    let turns = Arc::new(AtomicUsize::new(0));
    let balance = move |request: axum::extract::Request| {
        let replica = replicas[turns.fetch_add(1, SeqCst) % replicas.len()].clone();
        async move { replica.handle(request).await }
    };
    Http::to_app(axum::Router::new().route("/mcp", axum::routing::any(balance))).await.address()
}

pub fn http_transport(address: SocketAddr, config: HttpClientConfig) -> StreamableHttpClient {
    let remote = Remote::new(&format!("http://{address}/mcp"), config.proxy(None));
    StreamableHttpClient::new(remote.unwrap())
}

pub async fn client_of(
    handler: impl Handler,
    (revision, via): (&str, Via),
    config: ClientConfig,
) -> Client {
    let transport = via.transport(Endpoint::new(handler).unwrap()).await;
    Client::connect_with(vec![transport], config.protocol(revision.parse().unwrap())).await.unwrap()
}
