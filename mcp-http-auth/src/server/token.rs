//! The claims that make a token good for this server, however they were vouched for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::SystemTime,
};

use mcp_core::{Caller, Error, RawJson};
use serde::{Deserialize, de::DeserializeOwned};

use super::scopes::Scopes;
use crate::issuer::{TENANT, template, tenant};

/// Why a token is not accepted.
pub(super) type Verdict<T> = Result<T, &'static str>;

/// Claims that the issuer has vouched for.
pub(super) enum Vouched {
    /// With the issuer that the key belongs to, if it names one.
    Signed(RawJson, Option<String>),
    /// These may leave out the issuer, which is who answered, and the expiry.
    Asked(RawJson),
}

/// An accepted access token, without the secret itself. Tools get it from
/// [`Caller::data`](mcp_core::Caller::data). Needs the feature `oauth-server`.
pub struct Token {
    issuer: String,
    subject: String,
    scopes: BTreeSet<String>,
    claims: RawJson,
    /// The thumbprint of the key that it is bound to.
    pub(super) key: Option<String>,
}

#[derive(Deserialize)]
struct Claims {
    iss: Option<String>,
    /// A string, or for some a number.
    sub: Option<RawJson>,
    client_id: Option<String>,
    exp: Option<f64>,
    nbf: Option<f64>,
    aud: Option<RawJson>,
    cnf: Option<BTreeMap<String, RawJson>>,
    /// Entra ID's tenant.
    tid: Option<RawJson>,
    /// How Cognito tells its access tokens from its ID tokens.
    token_use: Option<RawJson>,
}

/// The string that a claim is, or those in its list.
fn strings(claim: Option<&RawJson>) -> Vec<String> {
    let list = claim.map(|it| it.parse().unwrap_or_else(|_| vec![it.clone()]));
    list.iter().flatten().filter_map(|it: &RawJson| it.parse().ok()).collect()
}

pub(super) fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

#[derive(Default)]
pub(super) struct Rules {
    pub(super) issuer: String,
    pub(super) other_names: Vec<String>,
    pub(super) tenants: Vec<String>,
    pub(super) audiences: Vec<String>,
    /// The clients whose tokens need no audience.
    pub(super) clients: Vec<String>,
    pub(super) scope_claims: Vec<String>,
    pub(super) leeway: f64,
}

impl Rules {
    pub(super) fn accept(&self, vouched: Vouched, scopes: &Scopes) -> Verdict<Token> {
        let (json, is_signed, signer) = match vouched {
            Vouched::Signed(json, signer) => (json, true, signer),
            Vouched::Asked(json) => (json, false, None),
        };
        let malformed = |_| "its claims are malformed";
        let (claims, all): (Claims, BTreeMap<String, RawJson>) =
            (json.parse().map_err(malformed)?, json.parse().map_err(malformed)?);
        let issuer = match &claims.iss {
            Some(named) => {
                self.issuer_of(named, strings(claims.tid.as_ref()).first(), signer.as_deref())?
            }
            None if is_signed => return Err("it has no issuer"),
            None => self.issuer.trim_end_matches('/').to_owned(),
        };
        let faults = [
            (!self.is_for_us(&claims), "its audience is not this resource"),
            (
                claims.exp.map_or(is_signed, |expiry| expiry + self.leeway <= now()),
                "it has expired, or never does",
            ),
            (claims.nbf.is_some_and(|start| start - self.leeway > now()), "it is not valid yet"),
        ];
        if let Some((_, reason)) = faults.into_iter().find(|(is_faulty, _)| *is_faulty) {
            return Err(reason);
        }
        let thumbprint = |bound: &BTreeMap<_, RawJson>| {
            bound.get("jkt").filter(|_| bound.len() == 1)?.parse().ok()
        };
        let key = claims
            .cnf
            .as_ref()
            .map(|bound| thumbprint(bound).ok_or("it is bound in a way that we cannot check"));
        let subject = match claims.sub {
            Some(number) if number.as_str().bytes().all(|it| it.is_ascii_digit()) => {
                Some(number.as_str().to_owned())
            }
            Some(text) => text.parse().ok(),
            // Marked, so that a client cannot pass for the user who has the same id.
            None => claims.client_id.map(|client| format!("client {client}")),
        };
        let names =
            ["scope", "scp"].into_iter().chain(self.scope_claims.iter().map(String::as_str));
        let granted: Vec<_> = names.flat_map(|name| strings(all.get(name))).collect();
        Ok(Token {
            issuer,
            subject: subject.filter(|subject| !subject.is_empty()).ok_or("it has no subject")?,
            scopes: scopes.expand(granted.iter().flat_map(|it| it.split_whitespace())),
            claims: json,
            key: key.transpose()?,
        })
    }

    /// The issuer that a token is from, under its main name.
    fn issuer_of(
        &self,
        named: &str,
        tenant_id: Option<&String>,
        signer: Option<&str>,
    ) -> Verdict<String> {
        let main = template(&self.issuer).unwrap_or(self.issuer.trim_end_matches('/').to_owned());
        let mut names = [&main].into_iter().chain(&self.other_names);
        let is_named = |name: &&String| name.trim_end_matches('/') == named.trim_end_matches('/');
        if named.contains(TENANT) {
            return Err("its issuer is another");
        }
        if is_named(&&self.issuer) || names.clone().any(|name| is_named(&name)) {
            return Ok(self.issuer.trim_end_matches('/').to_owned());
        }
        let tenant = names.find_map(|name| tenant(name, named)).ok_or("its issuer is another")?;
        let is_own_key = signer.is_none_or(|it| it.contains(TENANT) || it.contains(tenant));
        if tenant_id.is_none_or(|it| it != tenant) || !is_own_key {
            return Err("its issuer, its tenant and its key do not agree");
        }
        if !self.tenants.iter().any(|it| it == "*" || it.eq_ignore_ascii_case(tenant)) {
            return Err("its tenant is not among the tenants");
        }
        // Subjects of different tenants must never meet.
        Ok(if main.contains(TENANT) { main.replace(TENANT, tenant) } else { named.to_owned() })
    }

    fn is_for_us(&self, claims: &Claims) -> bool {
        match &claims.aud {
            Some(named) => strings(Some(named)).iter().any(|it| self.audiences.contains(it)),
            None => {
                claims.client_id.as_ref().is_some_and(|it| self.clients.contains(it))
                    && strings(claims.token_use.as_ref()).iter().all(|it| it == "access")
            }
        }
    }
}

impl Token {
    /// Whose it is: its `sub`, or for a client that acts for itself and has none, `client CLIENT_ID`.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Whether it has this scope, or one that implies it.
    pub fn has_scope(&self, scope: &str) -> bool {
        self.scopes.contains(scope)
    }

    /// Parses its claims.
    pub fn claims<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.claims.parse()
    }

    pub(super) fn into_caller(self) -> Caller {
        // An issuer has no fragment, so no two pairs give one identity.
        Caller::new(format!("{}#{}", self.issuer, self.subject)).with(self)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("subject", &self.subject)
            .field("scopes", &self.scopes)
            .finish_non_exhaustive()
    }
}
