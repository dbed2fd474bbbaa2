//! Middleware that ends what it is part of.

use mcp_core::Session;

use crate::*;

/// A deadlock would block the runtime's threads, so the test watches from one of its own.
#[test]
fn middleware_can_close_the_session_during_a_listen() {
    let (done, finished) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            for way in WAYS {
                close_during_listen(way).await;
            }
        });
        done.send(()).unwrap();
    });
    finished.recv_timeout(std::time::Duration::from_secs(90)).unwrap();
}

async fn close_during_listen((revision, via): (&str, Via)) {
    // A modern call names no session, but in memory it has come over one.
    let latest = Arc::new(Mutex::new(None::<Arc<dyn Session>>));
    let opened = latest.clone();
    let handler = sample::server().around(move |request, cx, next| {
        let latest = latest.lock().unwrap().clone();
        async move {
            if *request.method() != Method::LISTEN {
                return next.call(request, cx).await;
            }
            if let Some(session) = cx.session().or(latest) {
                session.close().await?;
            }
            Err(Error::invalid_request("No listening"))
        }
    });
    let (report, mut closed) = tokio::sync::mpsc::unbounded_channel();
    let config = EndpointConfig::new()
        .on_session_open(move |session| *opened.lock().unwrap() = Some(session.clone()))
        .on_session_close(move |_| _ = report.send(()));
    let transport = via.transport(Endpoint::with_config(handler, config).unwrap()).await;
    // A legacy session listens from its start, and so may end before the handshake has.
    let config = ClientConfig::new().protocol(revision.parse().unwrap());
    let client = Client::connect_with(vec![transport], config).await;
    if revision == MODERN {
        assert!(client.as_ref().unwrap().changes().await.is_err());
    }
    if (revision, via) != (MODERN, Via::Http) {
        closed.recv().await.unwrap();
    }
}
