//! Which certificates the client trusts, and which one it presents.
//!
//! The system's verifier decides, with one addition: a server may show the very certificate that the user trusts.
//! `openssl req -x509` marks that as an authority's, and webpki takes no such certificate for a server's own. Its name,
//! its use and its dates are still checked, and the server must still prove that it has the key.

use std::{
    any::Any,
    sync::{Arc, OnceLock},
};

use mcp_core::BoxError;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use rustls_platform_verifier::Verifier;
use webpki::{EndEntityCert, InvalidNameContext, KeyUsage};

type Certificate = CertificateDer<'static>;
type Builder = ConfigBuilder<ClientConfig, WantsClientCert>;

/// The certificates that are trusted besides the system's, for a sibling crate whose own HTTP client is to trust as this
/// one does.
#[derive(Clone, Debug, Default)]
pub struct TrustedRoots(Vec<Certificate>);

impl TrustedRoots {
    /// Adds the certificates in a PEM text, or says what is wrong with it.
    pub fn add(&mut self, pem: &[u8]) -> Result<(), &'static str> {
        self.0.extend(certificates_in(pem).ok_or("expected certificates in PEM")?);
        Ok(())
    }

    /// The settings of rustls that trust them.
    pub fn tls_settings(&self) -> Result<impl Any + use<>, BoxError> {
        Ok(trusting(self.0.clone())?.with_no_client_auth())
    }
}

/// The certificates in a PEM text, unless it has none or a malformed one.
pub(super) fn certificates_in(pem: &[u8]) -> Option<Vec<Certificate>> {
    let certificates: Vec<_> = Certificate::pem_slice_iter(pem).collect::<Result<_, _>>().ok()?;
    (!certificates.is_empty()).then_some(certificates)
}

/// Settings that trust `roots` besides the system's.
pub(super) fn trusting(roots: Vec<Certificate>) -> Result<Builder, Error> {
    let provider = match CryptoProvider::get_default() {
        Some(chosen) => chosen.clone(),
        None => Arc::new(aws_lc_rs::default_provider()),
    };
    let verifier = TrustVerifier {
        system: system_verifier(&roots, provider.clone())?,
        roots,
        system_roots: OnceLock::new(),
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// Settings that present the certificate in `pem`, unless that lacks the certificate or its key.
pub(super) fn presenting(builder: Builder, pem: &[u8]) -> Option<ClientConfig> {
    let key = PrivateKeyDer::from_pem_slice(pem).ok()?;
    builder.with_client_auth_cert(certificates_in(pem)?, key).ok()
}

#[cfg(not(target_os = "android"))]
fn system_verifier(
    roots: &[Certificate],
    provider: Arc<CryptoProvider>,
) -> Result<Verifier, Error> {
    if roots.is_empty() {
        return Verifier::new(provider);
    }
    Verifier::new_with_extra_roots(roots.to_vec(), provider)
}

#[cfg(target_os = "android")]
fn system_verifier(
    roots: &[Certificate],
    provider: Arc<CryptoProvider>,
) -> Result<Verifier, Error> {
    if roots.is_empty() {
        return Verifier::new(provider);
    }
    Err(Error::General("this system takes no root_certificates".into()))
}

/// The certificates in the system's files of roots, or in those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
#[cfg(all(unix, not(target_os = "android"), not(target_vendor = "apple")))]
fn system_roots() -> Vec<Certificate> {
    rustls_native_certs::load_native_certs().certs
}

/// These systems keep their roots to themselves, and their own verifiers judge such a certificate.
#[cfg(not(all(unix, not(target_os = "android"), not(target_vendor = "apple"))))]
fn system_roots() -> Vec<Certificate> {
    Vec::new()
}

/// The system's verifier, and the certificates that the user has added to it.
#[derive(Debug)]
struct TrustVerifier {
    system: Verifier,
    roots: Vec<Certificate>,
    /// These are read only if a server shows the certificate of an authority.
    system_roots: OnceLock<Vec<Certificate>>,
}

impl TrustVerifier {
    /// Whether the user trusts this very certificate, and it is valid at the time `now`.
    fn is_trusted_itself(&self, certificate: &EndEntityCert<'_>, now: UnixTime) -> bool {
        let der = certificate.der();
        // With no roots this always fails. It comes to either of these faults only after it has checked the dates.
        let verified =
            certificate.verify_for_usage(&[], &[], &[], now, KeyUsage::server_auth(), None, None);
        match verified {
            Err(webpki::Error::CaUsedAsEndEntity) if may_be_a_servers(&der) => {
                self.roots.contains(&der)
                    || self.system_roots.get_or_init(system_roots).contains(&der)
            }
            Err(webpki::Error::UnknownIssuer) => self.roots.contains(&der),
            _ => false,
        }
    }
}

impl ServerCertVerifier for TrustVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Ok(certificate) = EndEntityCert::try_from(end_entity)
            && self.is_trusted_itself(&certificate, now)
        {
            return check_name(&certificate, name);
        }
        self.system.verify_server_cert(end_entity, intermediates, name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.system.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.system.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.system.supported_verify_schemes()
    }
}

/// Whether a certificate names no uses, or names that for servers. webpki stops before this check if it is an authority's.
fn may_be_a_servers(der: &[u8]) -> bool {
    /// The object identifiers of the extension that names uses, and of the use for servers, in DER.
    const EXTENDED_KEY_USAGE: &[u8] = &[0x06, 0x03, 0x55, 0x1D, 0x25];
    const SERVER_AUTH: &[u8] = &[0x06, 0x08, 0x2B, 0x06, 0x01, 0x05, 0x05, 0x07, 0x03, 0x01];

    !has_bytes(der, EXTENDED_KEY_USAGE) || has_bytes(der, SERVER_AUTH)
}

fn has_bytes(der: &[u8], bytes: &[u8]) -> bool {
    der.windows(bytes.len()).any(|window| window == bytes)
}

/// Fails unless a certificate that is trusted itself is for `name`.
fn check_name(
    certificate: &EndEntityCert<'_>,
    name: &ServerName<'_>,
) -> Result<ServerCertVerified, Error> {
    match certificate.verify_is_valid_for_subject_name(name) {
        Ok(()) => Ok(ServerCertVerified::assertion()),
        Err(_) if has_only_common_name(certificate, name) => Ok(ServerCertVerified::assertion()),
        Err(webpki::Error::CertNotValidForName(names)) => {
            let InvalidNameContext { expected, presented } = names;
            Err(CertificateError::NotValidForNameContext { expected, presented }.into())
        }
        Err(_) => Err(CertificateError::NotValidForName.into()),
    }
}

/// Whether a certificate lists no DNS names, and has the DNS name `name` as its common name. That is what
/// `openssl req -x509 -subj /CN=localhost` makes, and what Node and curl take.
fn has_only_common_name(certificate: &EndEntityCert<'_>, name: &ServerName<'_>) -> bool {
    /// The object identifier of a common name, in DER.
    const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];
    /// The tags of a UTF8String and of a PrintableString.
    const TEXT_TAGS: [u8; 2] = [0x0C, 0x13];

    let ServerName::DnsName(name) = name else { return false };
    let name = name.as_ref().as_bytes();
    // A length of one byte is enough, since a common name has at most 64 characters.
    let Ok(length @ ..=64) = u8::try_from(name.len()) else { return false };
    let is_the_name = |attribute: &[u8]| match attribute.strip_prefix(COMMON_NAME) {
        Some([tag, size, text @ ..]) => {
            TEXT_TAGS.contains(tag) && *size == length && text.eq_ignore_ascii_case(name)
        }
        _ => false,
    };
    certificate.valid_dns_names().next().is_none()
        && certificate.subject().windows(COMMON_NAME.len() + 2 + name.len()).any(is_the_name)
}
