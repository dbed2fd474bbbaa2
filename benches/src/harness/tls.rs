//! A certificate for the measured server, and connections that trust it.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs::default_provider},
};

pub struct Tls {
    folder: TempDir,
    connector: TlsConnector,
}

impl Tls {
    pub fn new() -> Result<Self> {
        let (folder, mut roots) = (tempfile::tempdir()?, RootCertStore::empty());
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        std::fs::write(folder.path().join("cert"), made.cert.pem())?;
        std::fs::write(folder.path().join("key"), made.signing_key.serialize_pem())?;
        roots.add(made.cert.der().clone())?;
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { folder, connector: Arc::new(config).into() })
    }

    /// The server's flags.
    pub fn flags(&self) -> [String; 4] {
        let path = |name| self.folder.path().join(name).display().to_string();
        ["--tls-cert".into(), path("cert"), "--tls-key".into(), path("key")]
    }

    pub async fn begin(&self, to: SocketAddr, stream: TcpStream) -> Result<TlsStream<TcpStream>> {
        Ok(self.connector.connect(to.ip().into(), stream).await?)
    }
}
