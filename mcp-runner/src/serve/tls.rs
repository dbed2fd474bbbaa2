//! TLS from a certificate and a key in files, which may be renewed while the server runs.

use std::{
    io,
    sync::{Arc, PoisonError, RwLock, Weak},
    time::Duration,
};

use mcp_core::Error;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self,
        CertificateError::{ExpiredContext, NotValidYetContext},
        RootCertStore, ServerConfig,
        client::verify_server_cert_signed_by_trust_anchor,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
        server::{ClientHello, ParsedCertificate, ResolvesServerCert},
        sign::CertifiedKey,
    },
};

use super::{
    options::{Setting, TlsFiles},
    socket::Socket,
    stream::Stream,
};

/// How often the files are read. That also sees through a link that is swapped, as Kubernetes does.
const INTERVAL: Duration = Duration::from_secs(1);
/// The first byte of a handshake.
const HANDSHAKE: u8 = 22;
const NOT_TLS: &str = "HTTP/1.1 400 Bad Request\r\ncontent-length: 32\r\nconnection: close\r\n\r\n\
    This port has TLS; use https://\n";

pub(super) struct Tls(TlsAcceptor);

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

/// The contents of both.
type Pems = [Vec<u8>; 2];

impl TlsFiles {
    fn read(&self) -> Result<Pems, Error> {
        let read = |file: &Setting| std::fs::read(&file.value).map_err(|error| file.bad(error));
        Ok([read(&self.certificate)?, read(&self.key)?])
    }

    /// The parser's errors are left out, since they may show a part of the key.
    fn parse(&self, pems: &Pems) -> Result<Arc<CertifiedKey>, Error> {
        // `cat` joins the lines of files that do not end theirs.
        let [chain, key] = pems.each_ref().map(|pem| {
            let text = String::from_utf8_lossy(pem).replace('\u{feff}', "");
            text.replace("----------", "-----\n-----").into_bytes()
        });
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&chain).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| {
            self.certificate.bad("expected certificates in PEM, the server's first")
        })?;
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| self.key.bad("expected a private key in PEM, with no passphrase"))?;
        self.check_dates(&chain[0]);
        CertifiedKey::from_der(chain, key, &default_provider()).map(Arc::new).map_err(|error| {
            match error {
                rustls::Error::InconsistentKeys(_) => self.key.bad(format!(
                    "it is not the key of the first certificate in {:?}",
                    self.certificate.value
                )),
                rustls::Error::InvalidCertificate(_) => self.certificate.bad(
                    "it is malformed, or of X.509 version 1, as openssl makes one with no extensions",
                ),
                _ => self.key.bad("expected RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519"),
            }
        })
    }

    /// Only a warning, since it may be our clock that is wrong. The dates are checked before any issuer.
    fn check_dates(&self, certificate: &CertificateDer) {
        let Ok(parsed) = ParsedCertificate::try_from(certificate) else { return };
        let (nobody, now) = (RootCertStore::empty(), UnixTime::now());
        if let Err(rustls::Error::InvalidCertificate(
            error @ (ExpiredContext { .. } | NotValidYetContext { .. }),
        )) = verify_server_cert_signed_by_trust_anchor(&parsed, &nobody, &[], now, &[])
        {
            tracing::warn!("clients will refuse {:?}: {error}", self.certificate.value);
        }
    }

    async fn follow(self, first: Pems, current: Weak<Current>) {
        let (mut last, mut mistake) = (Some(first), None);
        loop {
            tokio::time::sleep(INTERVAL).await;
            let (pems, Some(current)) = (self.read(), current.upgrade()) else { return };
            if pems.as_ref().ok() == last.as_ref() {
                // Only now, since the two files are seldom replaced at the same moment.
                if let Some(error) = mistake.take() {
                    tracing::error!("the last good certificate stays in use: {error}");
                }
                continue;
            }
            last = pems.clone().ok();
            mistake = match pems.and_then(|pems| self.parse(&pems)) {
                Ok(renewed) => {
                    *current.0.write().unwrap_or_else(PoisonError::into_inner) = renewed;
                    tracing::info!("the certificate is renewed");
                    None
                }
                Err(error) => Some(error),
            };
        }
    }
}

impl Tls {
    pub(super) fn new(files: TlsFiles) -> Result<Self, Error> {
        let pems = files.read()?;
        let current = Arc::new(Current(RwLock::new(files.parse(&pems)?)));
        tokio::spawn(files.follow(pems, Arc::downgrade(&current)));
        let config = ServerConfig::builder_with_provider(default_provider().into());
        let config = config.with_safe_default_protocol_versions().map_err(Error::other)?;
        let mut config = config.with_no_client_auth().with_cert_resolver(current);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn accept(
        &self,
        mut stream: TcpStream,
        write_timeout: Duration,
    ) -> io::Result<Stream> {
        let mut first = [HANDSHAKE];
        stream.peek(&mut first).await?;
        if first != [HANDSHAKE] {
            stream.write_all(NOT_TLS.as_bytes()).await?;
            stream.shutdown().await?;
            // Closing with its request unread would reset the connection.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            return Err(io::Error::other("the client has not begun with TLS"));
        }
        Ok(Stream::Tls(Box::pin(self.0.accept(Socket::new(stream, write_timeout)).await?)))
    }
}
