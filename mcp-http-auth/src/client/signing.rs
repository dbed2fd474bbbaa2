//! The keys that a client signs with: its own, and the one that its tokens are bound to.

use std::fmt;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use mcp_core::{Error, exchange::Quoted};
use oauth2::CsrfToken;
use serde::{Deserialize, Serialize};

use super::credentials::now;
use crate::{fetch::misconfigured, jwt};

/// A private key with which a client proves who it is, in place of a secret (`private_key_jwt`).
///
/// Needs the feature `oauth-client`.
///
/// ```no_run
/// use mcp_transports::oauth::{Grant, OAuthConfig, SigningKey};
///
/// let key = SigningKey::from_pem(std::fs::read("key.pem")?)?;
/// let robot = OAuthConfig::new().issuer("https://login.example").client("robot", None);
/// let robot = robot.grant(Grant::ClientCredentials).signing_key(key);
/// # Ok::<_, mcp_transports::BoxError>(())
/// ```
#[doc(alias = "private_key_jwt")]
#[derive(Clone)]
#[must_use]
pub struct SigningKey {
    key: EncodingKey,
    header: Header,
    audience: Option<String>,
}

impl SigningKey {
    /// Reads an RSA, P-256, P-384 or Ed25519 key that has no password. If the text has the key's
    /// certificate too, assertions name that by its hash, as Entra ID needs.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self, Error> {
        jwt::choose_backend();
        let blocks = pem::parse_many(text).unwrap_or_default();
        let block = blocks
            .iter()
            .find(|it| it.tag().ends_with("PRIVATE KEY"))
            .map(pem::encode)
            .unwrap_or_default();
        let readings = [
            (Algorithm::RS256, EncodingKey::from_rsa_pem as fn(&[u8]) -> _),
            (Algorithm::ES256, EncodingKey::from_ec_pem),
            (Algorithm::ES384, EncodingKey::from_ec_pem),
            (Algorithm::EdDSA, EncodingKey::from_ed_pem),
        ];
        let certificate = blocks.iter().find(|it| it.tag() == "CERTIFICATE");
        let mut keys = readings.into_iter().filter_map(|(algorithm, read)| {
            let x5t_s256 = certificate.map(|it| jwt::hash(it.contents()));
            let header = Header { x5t_s256, ..Header::new(algorithm) };
            Some(Self { key: read(block.as_bytes()).ok()?, header, audience: None })
        });
        keys.find(|key| key.assertion("", "").is_ok()).ok_or_else(|| {
            misconfigured(
                format!("Bad signing key: expected a private key in PEM, as `openssl pkcs8 -topk8 -nocrypt` writes it: \
                 RSA of 2048 bits or more, P-256, P-384 or Ed25519. The text has the blocks {:?}", Vec::from_iter(blocks.iter().map(pem::Pem::tag))),
            )
        })
    }

    /// The id under which the issuer knows the key.
    pub fn id(mut self, id: &str) -> Self {
        self.header.kid = Some(id.trim().to_owned());
        self
    }

    /// Signs with this algorithm, such as `PS256`. An RSA key has `RS256` by default.
    pub fn algorithm(mut self, name: &str) -> Result<Self, Error> {
        let bad = || {
            misconfigured(format!(
                "The signing key cannot be used with {}; RSA has RS256 to PS512, P-256 has ES256, P-384 has ES384, and Ed25519 has EdDSA",
                Quoted(name)
            ))
        };
        self.header.alg =
            name.trim().to_uppercase().replace("EDDSA", "EdDSA").parse().map_err(|_| bad())?;
        self.assertion("", "").map_err(|_| bad()).map(|_| self)
    }

    /// Addresses assertions to this, for an issuer that wants its token endpoint there. By default they
    /// name the issuer, so that no other can replay them. Set [`OAuthConfig::issuer`](super::OAuthConfig::issuer) too.
    pub fn audience(mut self, audience: &str) -> Self {
        self.audience = Some(audience.trim().to_owned());
        self
    }

    pub(super) fn has_audience(&self) -> bool {
        self.audience.is_some()
    }

    pub(super) fn assertion(&self, client: &str, issuer: &str) -> Result<String, Error> {
        #[derive(Serialize)]
        struct Claims<'a> {
            iss: &'a str,
            sub: &'a str,
            aud: &'a str,
            jti: String,
            iat: u64,
            nbf: u64,
            exp: u64,
        }
        let (aud, iat) = (self.audience.as_deref().unwrap_or(issuer), now());
        let claims = Claims {
            iss: client,
            sub: client,
            aud,
            jti: unique(),
            iat,
            nbf: iat - 30,
            exp: iat + 120,
        };
        jsonwebtoken::encode(&self.header, &claims, &self.key).map_err(Error::other)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").field("algorithm", &self.header.alg).finish_non_exhaustive()
    }
}

fn unique() -> String {
    CsrfToken::new_random().into_secret()
}

/// The P-256 key for DPoP, as it is stored: PKCS #8 in URL-safe Base64.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ProofKey(String);

impl ProofKey {
    pub(super) fn random() -> Result<Self, Error> {
        let pair =
            EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).and_then(|it| it.to_pkcs8v1());
        Ok(Self(jwt::encode(pair.map_err(|_| Error::other("No key could be made for DPoP"))?)))
    }

    /// A proof for one request, which presents `token` unless it asks for one.
    pub(super) fn proof(
        &self,
        method: &str,
        url: &str,
        token: Option<&str>,
        nonce: Option<&str>,
    ) -> Result<String, Error> {
        #[derive(Serialize)]
        struct Claims<'a> {
            jti: String,
            htm: &'a str,
            htu: &'a str,
            iat: u64,
            #[serde(skip_serializing_if = "Option::is_none")]
            ath: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            nonce: Option<&'a str>,
        }
        jwt::choose_backend();
        let key = EncodingKey::from_ec_der(&jwt::decode(&self.0).unwrap_or_default());
        let jwk = Some(Jwk::from_encoding_key(&key, Algorithm::ES256).map_err(Error::other)?);
        let header = Header { typ: Some("dpop+jwt".into()), jwk, ..Header::new(Algorithm::ES256) };
        let htu = url.split(['?', '#']).next().unwrap_or(url);
        let claims = Claims {
            jti: unique(),
            htm: method,
            htu,
            iat: now(),
            ath: token.map(jwt::hash),
            nonce,
        };
        jsonwebtoken::encode(&header, &claims, &key).map_err(Error::other)
    }
}
