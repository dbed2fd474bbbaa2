//! A bare receiver of webhooks, with TLS on loopback. It shows what was posted, and answers as it is told to.

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::{Certified, certify, eventually, request};

/// 24 bytes of `a`.
pub const SECRET: &str = "whsec_YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh";

#[derive(Clone, Debug)]
pub struct Post {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    bytes: Bytes,
}

impl Post {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// The `type` of its body, or `event` if that has none.
    pub fn kind(&self) -> &str {
        self.body["type"].as_str().unwrap_or("event")
    }

    pub fn is_signed_with(&self, secret: &str) -> bool {
        let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap()).unwrap();
        let prefix = format!("{}.{}.", self.header("webhook-id"), self.header("webhook-timestamp"));
        let signed = [prefix.as_bytes(), &self.bytes].concat();
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), &signed);
        let wanted = format!("v1,{}", STANDARD.encode(tag));
        self.header("webhook-signature").split(' ').any(|signature| signature == wanted)
    }
}

pub enum Reaction {
    /// 200, with the challenge if there is one.
    Accept,
    /// This status and this body.
    Answer(u16, &'static str),
    Redirect(String),
    Hang,
}

type React = dyn Fn(&Post) -> Reaction + Send;

struct Log {
    posts: Mutex<Vec<Post>>,
    react: Mutex<Box<React>>,
}

pub struct Hook {
    pub port: u16,
    pub certified: Certified,
    log: Arc<Log>,
    connections: Arc<AtomicUsize>,
    /// How many posts `next` has given.
    taken: AtomicUsize,
    _folder: TempDir,
}

impl Hook {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certified = certify(folder.path());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let log = Arc::new(Log {
            posts: Mutex::default(),
            react: Mutex::new(Box::new(|_| Reaction::Accept)),
        });
        let answering = log.clone();
        let connections =
            serve_https(listener, &certified, move |request| answer(answering.clone(), request));
        Self { port, certified, log, connections, taken: AtomicUsize::new(0), _folder: folder }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }

    /// The variables with which a program may post here.
    pub fn environment(&self) -> [(&str, &str); 2] {
        [("MCP_WEBHOOK_NETWORKS", "127.0.0.1"), ("MCP_WEBHOOK_CA_FILE", &self.certified.files[0])]
    }

    /// An `events/subscribe` of the event type `name` for `path` here, with `more` params.
    pub fn subscribe(&self, name: &str, path: &str, more: Value) -> Value {
        let delivery = json!({"mode": "webhook", "url": self.url(path), "secret": SECRET});
        let mut params = json!({"name": name, "delivery": delivery});
        params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        request(1, "events/subscribe", params)
    }

    pub fn unsubscribe(&self, name: &str, path: &str) -> Value {
        request(1, "events/unsubscribe", json!({"name": name, "delivery": {"url": self.url(path)}}))
    }

    pub fn react(&self, react: impl Fn(&Post) -> Reaction + Send + 'static) {
        *self.log.react.lock().unwrap() = Box::new(react);
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub fn verifications(&self) -> Vec<Post> {
        self.posts_that(|post| post.kind() == "verification")
    }

    /// All posts so far, apart from verifications.
    pub fn posts(&self) -> Vec<Post> {
        self.posts_that(|post| post.kind() != "verification")
    }

    fn posts_that(&self, is_meant: impl Fn(&Post) -> bool) -> Vec<Post> {
        self.log.posts.lock().unwrap().iter().filter(|post| is_meant(post)).cloned().collect()
    }

    /// Waits for the next of [`Self::posts`].
    pub async fn next(&self) -> Post {
        let index = self.taken.fetch_add(1, SeqCst);
        eventually(|| self.posts().len() > index).await;
        self.posts().swap_remove(index)
    }

    /// The posts that `next` has not given. It goes on after them.
    pub fn rest(&self) -> Vec<Post> {
        let mut posts = self.posts();
        let taken = self.taken.swap(posts.len(), SeqCst);
        posts.split_off(taken)
    }
}

/// Has `answer` answer each request that comes to `listener` over TLS, and returns the count of connections.
pub fn serve_https<F>(
    listener: TcpListener,
    certified: &Certified,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) -> Arc<AtomicUsize>
where
    F: Future<Output = Response<String>> + Send + 'static,
{
    let acceptor = acceptor(certified);
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            count.fetch_add(1, SeqCst);
            // A small write that waits for an acknowledgement waits for ages of paused time.
            socket.set_nodelay(true).unwrap();
            let handshake = acceptor.accept(socket);
            let answer = answer.clone();
            tokio::spawn(async move {
                let Ok(stream) = handshake.await else { return };
                let service = service_fn(|request| answer(request).map(Ok::<_, Infallible>));
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            });
        }
    });
    connections
}

fn acceptor(certified: &Certified) -> TlsAcceptor {
    let [_, certificate, key] = &certified.files;
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(certificate).unwrap()],
            PrivateKeyDer::from_pem_file(key).unwrap(),
        );
    Arc::new(config.unwrap()).into()
}

async fn answer(log: Arc<Log>, request: Request<Incoming>) -> Response<String> {
    let (head, body) = request.into_parts();
    let Ok(body) = body.collect().await else { return Response::default() };
    let bytes = body.to_bytes();
    let body = serde_json::from_slice(&bytes).unwrap_or_default();
    let post = Post { path: head.uri.path().into(), headers: head.headers, body, bytes };
    let reaction = log.react.lock().unwrap()(&post);
    let echo = json!({"challenge": post.body["challenge"]}).to_string();
    log.posts.lock().unwrap().push(post);
    let response = match reaction {
        Reaction::Accept => Response::builder().body(echo),
        Reaction::Answer(status, body) => Response::builder().status(status).body(body.into()),
        Reaction::Redirect(url) => {
            Response::builder().status(307).header("location", url).body(echo)
        }
        Reaction::Hang => std::future::pending().await,
    };
    response.unwrap()
}
