//! Parsing a certificate chain and its key.
//!
//! No error repeats one of the PEM parser's, since that may show a part of the key.

use std::sync::Arc;

use mcp_core::Error;
use tokio_rustls::rustls::{
    self,
    CertificateError::{ExpiredContext, NotValidYetContext},
    RootCertStore,
    client::verify_server_cert_signed_by_trust_anchor,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};

use super::options::TlsFiles;

/// The contents of the two files.
#[derive(PartialEq)]
pub(super) struct Pems {
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
}

impl Pems {
    /// Checks that the key fits the first certificate. An error names the one of `files` that is at fault.
    pub(super) fn parse(&self, files: &TlsFiles) -> Result<Arc<CertifiedKey>, Error> {
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(&repaired(&self.certificate)).collect();
        let chain = match chain {
            Ok(chain) if !chain.is_empty() => chain,
            _ => {
                return Err(files
                    .certificate
                    .bad("expected certificates in PEM, the server's first"));
            }
        };
        let key = PrivateKeyDer::from_pem_slice(&repaired(&self.key))
            .map_err(|_| files.key.bad("expected a private key in PEM, with no passphrase"))?;
        warn_of_dates(&chain[0], &files.certificate.value);
        match CertifiedKey::from_der(chain, key, &default_provider()) {
            Ok(certified) => Ok(Arc::new(certified)),
            Err(error) => Err(explain(&error, files)),
        }
    }
}

/// Removes byte order marks, and parts the lines that `cat` joins when a file does not end its last line.
fn repaired(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "");
    text.replace("----------", "-----\n-----").into_bytes()
}

/// Says which file rustls has refused, and what would do in its place.
fn explain(error: &rustls::Error, files: &TlsFiles) -> Error {
    match error {
        rustls::Error::InconsistentKeys(_) => files.key.bad(format!(
            "it is not the key of the first certificate in {:?}",
            files.certificate.value
        )),
        rustls::Error::InvalidCertificate(_) => files
            .certificate
            .bad("it is malformed, or of X.509 version 1, as openssl makes one with no extensions"),
        _ => files.key.bad("expected RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519"),
    }
}

/// Warns of a certificate that has expired or is not valid yet. That is no error, since our clock may be wrong.
fn warn_of_dates(certificate: &CertificateDer, file_name: &str) {
    let Ok(parsed) = ParsedCertificate::try_from(certificate) else { return };
    // With no issuer to trust the check always fails, but it looks at the dates first.
    let no_issuers = RootCertStore::empty();
    let verdict =
        verify_server_cert_signed_by_trust_anchor(&parsed, &no_issuers, &[], UnixTime::now(), &[]);
    if let Err(rustls::Error::InvalidCertificate(error)) = verdict
        && matches!(error, ExpiredContext { .. } | NotValidYetContext { .. })
    {
        tracing::warn!("clients will refuse {file_name:?}: {error}");
    }
}
