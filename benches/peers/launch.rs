//! What the peers have in common: their command line, and their listener.
//!
//! `PEER (single|multi) [--port N [--as-tasks] [--tls-cert FILE --tls-key FILE] | --tools N | --call PROGRAM --tasks N]`: the first argument picks the runtime.
#![allow(dead_code, unexpected_cfgs)]

use hyper::{
    body::{Body, Incoming},
    service::Service,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, runtime::Builder};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Outcome = Result<(), BoxError>;

pub fn flag(name: &str) -> Option<String> {
    std::env::args().skip_while(|argument| argument != name).nth(1)
}

pub fn has(name: &str) -> bool {
    std::env::args().any(|argument| argument == name)
}

/// The listener, if a port is given.
pub async fn listener() -> std::io::Result<Option<TcpListener>> {
    let Some(port) = flag("--port") else { return Ok(None) };
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    eprintln!("listening on http://{}/mcp", listener.local_addr()?);
    Ok(Some(listener))
}

/// Bare hyper, because a router in front would only add to a peer's cost.
pub async fn serve<S, B>(listener: TcpListener, service: S) -> Outcome
where
    S: Service<
            hyper::Request<Incoming>,
            Response = hyper::Response<B>,
            Future: Send + 'static,
            Error: Into<BoxError>,
        >,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    // As ours does, they copy a small response, which is cheaper than to gather it.
    #[cfg(not(feature = "secure"))]
    let http = hyper::server::conn::http1::Builder::new().writev(false).clone();
    #[cfg(feature = "secure")]
    let (tls, http) = (tls()?, {
        let executor = hyper_util::rt::TokioExecutor::new();
        let mut http = hyper_util::server::conn::auto::Builder::new(executor);
        http.http1().writev(false);
        http
    });
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let service = service.clone();
        #[cfg(feature = "secure")]
        if let Some(tls) = &tls {
            let stream = TokioIo::new(tls.accept(stream).await?);
            tokio::spawn(http.serve_connection(stream, service).into_owned());
            continue;
        }
        let connection = http.serve_connection(TokioIo::new(stream), service);
        #[cfg(feature = "secure")]
        let connection = connection.into_owned();
        tokio::spawn(connection);
    }
}

#[cfg(feature = "secure")]
fn tls() -> Result<Option<tokio_rustls::TlsAcceptor>, BoxError> {
    use tokio_rustls::rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    };
    let Some((certificate, key)) = flag("--tls-cert").zip(flag("--tls-key")) else {
        return Ok(None);
    };
    let chain = vec![CertificateDer::from_pem_file(certificate)?];
    let config = ServerConfig::builder_with_provider(default_provider().into());
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
    let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    Ok(Some(std::sync::Arc::new(config).into()))
}

pub fn run(work: impl Future<Output = Outcome> + Send + 'static) -> Outcome {
    let mut runtime = match std::env::args().nth(1).as_deref() {
        Some("single") => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    // On a worker, which spares each message a hand-over between threads.
    runtime.enable_all().build()?.block_on(async { tokio::spawn(work).await? })
}
