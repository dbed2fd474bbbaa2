//! Redirects, cookies, tokens, TLS and proxies.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use axum::response::{IntoResponse, Response};
use mcp_test_support::*;
use mcp_transports::{
    BoxError, ClientConfig, Connect, ErrorKind, Strategy, async_trait,
    http::client::{Challenge, HttpClientConfig, TokenSource},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{RootCertStore, ServerConfig, crypto::aws_lc_rs, server::WebPkiClientVerifier},
};

use crate::{connect, connect_with, detection::app, direct, script::*};

fn redirect(status: u16, to: &str) -> Response {
    ([("location", to)], plain(status, "")).into_response()
}

#[tokio::test]
async fn redirects_keep_the_body_and_never_take_credentials_to_another_origin() {
    let (other, keyed) = (Script::start(Seen::usual).await, || direct().header("X-Key", "secret"));
    for status in [307, 308] {
        let script = Script::start(move |seen| match seen.uri.path() {
            "/mcp" => redirect(status, "/mcp/"),
            _ => seen.usual(),
        })
        .await;
        let client = connect_with(&script.url, keyed()).await.unwrap();
        assert_eq!(client.call_tool("any", ()).await.unwrap().text(), "usual");
        assert_eq!(script.seen("tools/call")[1].header("x-key"), Some("secret"));
    }
    for (status, to, cause) in
        [(307, &*other.url, "another origin"), (301, "/new", "moved"), (308, "/mcp", "more than 5")]
    {
        let to = to.to_owned();
        let script = Script::start(move |_| redirect(status, &to)).await;
        assert_fails(connect_with(&script.url, keyed()).await, ErrorKind::Config, &[cause]);
    }
    assert!(other.seen("server/discover").is_empty());
}

#[tokio::test]
async fn cookies_are_sent_back_but_not_gathered_without_end() {
    let script = Script::on("tools/call", |seen| {
        ([("set-cookie", format!("node{}=a; Path=/; HttpOnly", seen.earlier))], seen.usual())
            .into_response()
    })
    .await;
    let client = connect(&script.url).await.unwrap();
    for _ in 0..100 {
        client.call_tool("any", ()).await.unwrap();
    }
    let calls = script.seen("tools/call");
    assert_eq!(calls[1].header("cookie"), Some("node0=a"));
    assert!(calls[1..].iter().all(|call| call.header("cookie").unwrap().split(';').count() <= 64));
}

#[tokio::test]
async fn a_token_source_is_asked_again_once_after_a_401() {
    struct Counter(AtomicU32);
    #[async_trait]
    impl TokenSource for Counter {
        async fn token(&self) -> Result<Option<String>, BoxError> {
            Ok(Some(format!("t{}", self.0.load(SeqCst))))
        }

        async fn refused(&self, _: &Challenge) -> Result<(), BoxError> {
            self.0.fetch_add(1, SeqCst);
            Ok(())
        }
    }
    let script = Script::on("tools/call", |seen| {
        let challenge = ([("www-authenticate", "Bearer")], plain(401, "expired"));
        if seen.earlier == 1 { seen.usual() } else { challenge.into_response() }
    })
    .await;
    let client = connect_with(&script.url, direct().tokens(Counter(0.into()))).await.unwrap();
    client.call_tool("any", ()).await.unwrap();
    assert_fails(client.call_tool("any", ()).await, ErrorKind::Other, &["401", "expired"]);
    let sent: Vec<_> = script
        .seen("tools/call")
        .iter()
        .map(|call| call.headers["authorization"].clone())
        .collect();
    assert_eq!(sent, ["Bearer t0", "Bearer t1", "Bearer t1", "Bearer t2"]);
}

#[tokio::test]
async fn a_bad_setting_is_named_and_its_value_is_not_shown() {
    let script = Script::start(Seen::usual).await;
    for (config, setting) in [
        (direct().header("X-Key", "secret\r\nInjected: 1"), "X-Key"),
        (direct().root_certificates("secret"), "root_certificates"),
        (direct().client_certificate("secret"), "client_certificate"),
        (direct().proxy(Some("http://me:secret@[")), "proxy"),
        (
            mcp_transports::http::client::HttpClientConfig::new().no_proxy("secret.example"),
            "NO_PROXY",
        ),
    ] {
        let error =
            assert_fails(connect_with(&script.url, config).await, ErrorKind::Config, &[setting]);
        assert!(!format!("{error:?}").contains("secret"));
    }
}

/// Runs `serve` for each connection to a free port.
async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = std::io::Result<(u64, u64)>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    address
}

/// The sample server behind TLS, with a certificate for 127.0.0.1 from an authority of its own.
struct Secure {
    address: SocketAddr,
    authority: String,
    identity: String,
}

async fn secure(asks_for_certificate: bool) -> Secure {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let [(certificate, key), (client_certificate, client_key)] =
        ["127.0.0.1", "client"].map(|name| {
            let key = KeyPair::generate().unwrap();
            (
                CertificateParams::new([name.into()]).unwrap().signed_by(&key, &authority).unwrap(),
                key,
            )
        });
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = if asks_for_certificate {
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(verifier);
    let config = config.with_single_cert(vec![certificate.der().clone()], key.into()).unwrap();
    let (acceptor, inner) =
        (TlsAcceptor::from(Arc::new(config)), Http::to_app(app(sample::server())).await.address());
    let address = listen(move |stream| {
        let accepting = acceptor.accept(stream);
        async move {
            copy_bidirectional(&mut accepting.await?, &mut TcpStream::connect(inner).await?).await
        }
    });
    Secure {
        address: address.await,
        authority: authority.pem(),
        identity: client_certificate.pem() + &client_key.serialize_pem(),
    }
}

#[tokio::test]
async fn a_certificate_needs_a_trusted_issuer_and_the_right_name() {
    let Secure { address, authority, .. } = secure(false).await;
    let trusting = || direct().root_certificates(authority.replace('\n', "\r\n"));
    for path in ["mcp", "sse"] {
        let url = format!("https://{address}/{path}");
        assert_fails(
            connect(&url).await,
            ErrorKind::Unsent,
            &["UnknownIssuer", "root_certificates"],
        );
        let client = connect_with(&url, trusting()).await.unwrap();
        assert_eq!(client.call_tool("echo", json!({"text": "a"})).await.unwrap().text(), "a");
    }
    let misnamed =
        connect_with(&format!("https://localhost:{}/mcp", address.port()), trusting()).await;
    assert_fails(misnamed, ErrorKind::Unsent, &["not valid for name"]);
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let Secure { address, authority, identity } = secure(true).await;
    let (url, trusting) = (format!("https://{address}/mcp"), direct().root_certificates(authority));
    connect_with(&url, trusting.clone()).await.unwrap_err();
    connect_with(&url, trusting.client_certificate(identity)).await.unwrap();
}

#[tokio::test]
async fn a_proxy_carries_http_and_tunnels_https_except_for_no_proxy() {
    let (secure, script) = (secure(false).await, Script::start(Seen::usual).await);
    let (tunnelled, target) = (Arc::new(Mutex::new(Vec::new())), secure.address);
    let heads = tunnelled.clone();
    let tunnel = listen(move |stream| {
        let heads = heads.clone();
        async move {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await? > 2 {}
            heads.lock().unwrap().push(head);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut stream, &mut TcpStream::connect(target).await?).await
        }
    });
    let config = direct()
        .root_certificates(secure.authority)
        .proxy(Some(&format!("http://me:pw@{}", tunnel.await)));
    let url = format!("https://{target}/mcp");
    connect_with(&url, config.clone().no_proxy("other.example, 127.0.0.1")).await.unwrap();
    assert!(tunnelled.lock().unwrap().is_empty());
    connect_with(&url, config.no_proxy("")).await.unwrap();
    let head = tunnelled.lock().unwrap().remove(0);
    assert!(
        head.starts_with(&format!("CONNECT {target} ")) && head.contains("Basic bWU6cHc="),
        "{head}"
    );

    let url = format!("http://{target}/behind");
    connect_with(&url, direct().proxy(Some(&script.url)).no_proxy("")).await.unwrap();
    assert_eq!(script.seen("initialize")[0].uri, *url);
}

#[tokio::test]
async fn a_socks_proxy_is_given_the_name_to_look_up() {
    use tokio::io::AsyncReadExt;
    let script = Script::start(Seen::usual).await;
    let target = script.url.split('/').nth(2).unwrap().to_owned();
    // RFC 1928, with no authentication.
    let proxy = listen(move |mut stream| {
        let target = target.clone();
        async move {
            let mut greeting = [0; 2];
            stream.read_exact(&mut greeting).await?;
            stream.read_exact(&mut vec![0; greeting[1].into()]).await?;
            stream.write_all(&[5, 0]).await?;
            let mut connect = [0; 18];
            stream.read_exact(&mut connect).await?;
            assert_eq!(&connect, b"\x05\x01\x00\x03\x0bmcp.invalid\x00\x50");
            stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            copy_bidirectional(&mut stream, &mut TcpStream::connect(target).await?).await
        }
    });
    let config = direct().proxy(Some(&format!("socks5h://{}", proxy.await))).no_proxy("");
    let client = connect_with("http://mcp.invalid/mcp", config).await.unwrap();
    assert_eq!(client.call_tool("any", ()).await.unwrap().text(), "usual");
}

#[tokio::test]
async fn the_connection_of_a_streamed_answer_is_used_again() {
    let script = Script::on("tools/call", |seen| {
        events(format!("data: {}\n\n", response(&seen.message, saying("ok"))))
    })
    .await;
    let (target, opened) =
        (script.url.split('/').nth(2).unwrap().to_owned(), Arc::new(AtomicU32::new(0)));
    let counter = opened.clone();
    let front = listen(move |mut stream| {
        counter.fetch_add(1, SeqCst);
        let target = target.clone();
        async move { copy_bidirectional(&mut stream, &mut TcpStream::connect(target).await?).await }
    });
    let client = connect(&format!("http://{}/mcp", front.await)).await.unwrap();
    for _ in 0..100 {
        client.call_tool("any", ()).await.unwrap();
    }
    assert!(opened.load(SeqCst) < 20, "{opened:?} connections");
}

#[test]
fn a_server_that_names_itself_as_it_is_behind_its_proxy_is_reached_where_it_was() {
    let join = |base, named| {
        let remote = mcp_transports::http::client::Remote::new(base, direct()).unwrap();
        remote.join(named).map(|it| it.to_string()).ok()
    };
    for named in [
        "http://0.0.0.0:3001/m?s=1",
        "http://localhost:81/m",
        "http://mcp.example/m",
        "http%3A//127.0.0.1%3A80/m",
    ] {
        assert_eq!(join("https://mcp.example/sse", named).unwrap(), "https://mcp.example/m");
    }
    assert_eq!(
        join("http://localhost:81/sse", "http://127.0.0.1:81/m").unwrap(),
        "http://localhost:81/m"
    );
    assert_eq!(join("http://localhost:81/sse", "http://localhost:82/m"), None);
    assert_eq!(join("https://mcp.example/sse", "https://other.example/m"), None);
}

fn through(mine: reqwest::Client) -> HttpClientConfig {
    direct().client(move |request| {
        let mine = mine.clone();
        async move { Ok(axum::http::Response::from(mine.execute(request.try_into()?).await?)) }
    })
}

#[tokio::test]
async fn the_users_own_client_does_mutual_tls_and_streams() {
    let Secure { address, authority, identity } = secure(true).await;
    let mine = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_pem(authority.as_bytes()).unwrap()])
        .identity(reqwest::Identity::from_pem(identity.as_bytes()).unwrap());
    let http = through(mine.build().unwrap());
    for path in ["mcp", "sse"] {
        let client =
            connect_with(&format!("https://{address}/{path}"), http.clone()).await.unwrap();
        let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
        let endless = client.call_tool("count", json!({"to": 1_000_000, "ms": 10}));
        tokio::spawn(endless.on_progress(move |it| drop(sender.send(it))).into_future());
        assert_eq!(within(reports.recv()).await.unwrap().progress, 1.0);
    }
    let nobody = format!("http://127.0.0.1:{}/mcp?key=secret", free_port());
    let error =
        assert_fails(connect_with(&nobody, http.clone()).await, ErrorKind::Unsent, &["refused"]);
    assert!(!error.to_string().contains("secret"), "{error}");
    let ignored = connect_with(&nobody, http.root_certificates(authority)).await;
    assert_fails(ignored, ErrorKind::Config, &["root_certificates"]);
}

#[cfg(unix)]
#[tokio::test]
async fn both_transports_go_through_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("my server.sock");
    let listener = tokio::net::UnixListener::bind(&socket).unwrap();
    tokio::spawn(axum::serve(listener, app(sample::server())).into_future());
    for (path, transport) in [("/mcp", "streamable_http"), ("sse?a=b", "sse")] {
        let unused = direct().proxy(Some(&format!("http://127.0.0.1:{}", free_port())));
        let client =
            connect_with(&format!("unix://{}#{path}", socket.display()), unused).await.unwrap();
        assert_eq!(client.server().transport, transport);
        assert_eq!(client.call_tool("echo", json!({"text": "a"})).await.unwrap().text(), "a");
    }
    let missing = format!("unix://{}/missing.sock#/mcp", folder.path().display());
    assert_fails(connect(&missing).await, ErrorKind::Unsent, &[&missing]);
    assert_fails(connect("unix://relative.sock").await, ErrorKind::Config, &["unix:///"]);
}

#[tokio::test]
async fn the_wire_log_shows_refusals_without_our_keys() {
    let script = Script::start(|seen| {
        let key = seen.header("x-key").unwrap().trim_start_matches("Key ");
        plain(403, &format!("{key} is not welcome at {}", seen.uri))
    })
    .await;
    for strategy in [Strategy::HttpOnly, Strategy::SseOnly] {
        let (sender, lines) = std::sync::mpsc::channel();
        let config = ClientConfig::new().wire_log(move |line| drop(sender.send(line.to_owned())));
        let connect =
            Connect::new().client(config).http(direct().header("X-Key", "Key first-value"));
        connect.strategy(strategy).to(&format!("{}?k=second-value", script.url)).await.unwrap_err();
        let last = lines.try_iter().last().unwrap();
        assert_eq!(last, "<- HTTP 403 [hidden] is not welcome at /mcp?k=[hidden]");
    }
}
