//! The `Session` and `Transport` traits, from the side that sends requests.

use std::{sync::Arc, time::Duration};

use mcp_core::{
    CallOptions, Endpoint, Error, ErrorCode, ErrorKind, Request, Session, Transport,
    memory::{self, InMemory},
};
use mcp_test_support::*;

async fn send(
    session: &Arc<dyn Session>,
    message: Value,
    options: CallOptions,
) -> Result<Value, Error> {
    let message = modern(message);
    let request = Request::new(message["method"].as_str().unwrap(), &message["params"])?;
    session.request(request, options).await?.parse()
}

#[tokio::test]
async fn concurrent_large_requests_each_get_their_own_reply() {
    let transport = InMemory::new(Endpoint::new(sample::server()).unwrap());
    for _reconnect in 0..2 {
        let session = transport.connect(Endpoint::client(())).await.unwrap();
        let calls = (0..100).map(|number| {
            let session = &session;
            let sent = format!("{number}{}", "x".repeat(50_000));
            async move {
                let result = send(session, echo(0, &sent), CallOptions::new()).await.unwrap();
                assert_eq!(result["content"][0]["text"], sent);
            }
        });
        futures::future::join_all(calls).await;
        session.close().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_peers_error_differs_from_a_timeout_which_cancels_the_call() {
    let (server, probe) = sample::probed();
    let (client, _server) = memory::pair(Endpoint::client(()), Endpoint::new(server).unwrap());
    let error =
        send(&client, request(0, "no/such", json!({})), CallOptions::new()).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Peer, ErrorCode::METHOD_NOT_FOUND));

    let brief = CallOptions::new().with_timeout(Duration::from_secs(1));
    let error = send(&client, call(0, "sleep", json!({"ms": 3_600_000})), brief).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    probe.reaches(1, 0, 1).await;
}

#[tokio::test]
async fn a_client_skips_junk_answers_pings_and_fails_a_request_whose_response_is_broken() {
    let mut server = Wire::to_endpoint(Endpoint::client(())).await;
    let client = server.session.clone().unwrap();
    server.write("Starting up...\n{\"level\":\"info\",\"id\":3}\n").await;
    assert_eq!(
        server.call(request(1, "ping", json!({}))).await,
        json!({"jsonrpc": "2.0", "id": 1, "result": {}})
    );

    let (outcome, ()) = tokio::join!(send(&client, echo(0, ""), CallOptions::new()), async {
        let id = server.next().await["id"].take();
        server.send(json!({"jsonrpc": "2.0", "id": id, "result": 5})).await;
    });
    assert!(outcome.unwrap_err().to_string().contains("result must be an object"));
}

#[tokio::test]
async fn requests_fail_when_the_other_side_ends() {
    let mut server = Wire::to_endpoint(Endpoint::client(())).await;
    let client = server.session.clone().unwrap();
    let (outcome, ()) = tokio::join!(send(&client, echo(0, ""), CallOptions::new()), async {
        server.next().await;
        server.finish().await;
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(
        send(&client, echo(0, ""), CallOptions::new()).await.unwrap_err().kind(),
        ErrorKind::Unsent
    );
}
