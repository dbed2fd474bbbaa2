//! From a request's key to its token.

use std::sync::Arc;

use mcp_core::BoxError;
use mcp_transport_http::auth::Key;

use super::{
    Token, dpop::Proofs, keys::Keys, kind, opaque::Opaque, scopes::Scopes, signature::Header,
    token::Rules,
};
use crate::jwt;

pub(super) struct Checker {
    pub(super) keys: Arc<Keys>,
    pub(super) opaque: Option<Opaque>,
    pub(super) proofs: Proofs,
    pub(super) rules: Rules,
    pub(super) scopes: Scopes,
    pub(super) requires_dpop: bool,
}

impl Checker {
    /// An error means that the issuer could not be asked, or that a proof is refused.
    pub(super) async fn check(&self, key: &Key) -> Result<Option<Token>, BoxError> {
        let header =
            jwt::part::<Header>(key.expose(), 0).filter(|_| key.expose().matches('.').count() == 2);
        let claims = match (header, &self.opaque) {
            (Some(header), _)
                if header.typ.as_deref().is_some_and(|kind| !kind::may_be_access(kind)) =>
            {
                Err("its header says that it is no access token")
            }
            (Some(header), _) => self.keys.verify(key.expose(), &header).await?,
            (None, Some(opaque)) => opaque.verify(key).await?,
            (None, None) => {
                Err("it is not a signed JWT, and neither introspection nor opaque_tokens is set")
            }
        };
        let reason = match claims.and_then(|claims| self.rules.accept(claims, &self.scopes)) {
            Ok(token) => match (&token.key, key.proof()) {
                (None, None) if self.requires_dpop => {
                    "it is a bearer token, and require_dpop is set"
                }
                (None, None) => return Ok(Some(token)),
                (Some(thumbprint), Some(proof)) => {
                    self.proofs.verify(proof, key.expose(), thumbprint)?;
                    return Ok(Some(token));
                }
                (Some(_), None) => "it is bound to a key, and so is no bearer token",
                (None, Some(_)) => "it came with a proof, but is bound to no key",
            },
            Err(reason) => reason,
        };
        tracing::debug!("refused a token: {reason}");
        Ok(None)
    }
}
