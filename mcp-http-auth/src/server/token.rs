//! The claims that make a token good for this server, however they were vouched for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::{Duration, SystemTime},
};

use mcp_core::{Caller, Error, RawJson};
use serde::{Deserialize, de::DeserializeOwned};

use super::{kind, scopes::Scopes};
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
    /// With the leeway.
    expiry: Option<SystemTime>,
    /// The thumbprint of the key that it is bound to.
    pub(super) key: Option<String>,
}

#[derive(Deserialize)]
struct Claims {
    iss: Option<String>,
    client_id: Option<String>,
    exp: Option<f64>,
    nbf: Option<f64>,
    aud: Option<RawJson>,
    cnf: Option<BTreeMap<String, RawJson>>,
    /// Entra ID's tenant.
    tid: Option<RawJson>,
}

/// The string that a claim is, or those in its list.
fn strings(claim: Option<&RawJson>) -> Vec<String> {
    let list = claim.map(|it| it.parse().unwrap_or_else(|_| vec![it.clone()]));
    list.iter().flatten().filter_map(|it: &RawJson| it.parse().ok()).collect()
}

/// The claims that name a user where there is no `sub`, from the most lasting.
const USER_CLAIMS: [&str; 7] =
    ["user_id", "uid", "username", "user_name", "preferred_username", "upn", "email"];

/// Whose a token is. Any other name than a `sub` is marked with its claim, so that it cannot pass for the user
/// who has that id. It is the client's own only if it names no user in any way.
fn subject(claims: &BTreeMap<String, RawJson>) -> Option<String> {
    let given = |name: &str| claims.get(name).filter(|claim| claim.as_str() != "null");
    if let Some(sub) = given("sub") {
        return name_in(sub);
    }
    // Some issuers give a client's own token an empty user.
    let user = USER_CLAIMS
        .iter()
        .find_map(|claim| Some((claim, given(claim).filter(|name| name.as_str() != r#""""#)?)));
    match user {
        Some((claim, name)) => Some(format!("{claim} {}", name_in(name)?)),
        None => Some(format!("client {}", name_in(given("client_id")?)?)),
    }
}

/// A string that is not empty, or for some issuers a whole number.
fn name_in(claim: &RawJson) -> Option<String> {
    if claim.as_str().bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(claim.as_str().to_owned());
    }
    claim.parse().ok().filter(|name: &String| !name.is_empty())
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
            (kind::is_of_another(&all), "it says that it is no access token"),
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
        let names =
            ["scope", "scp"].into_iter().chain(self.scope_claims.iter().map(String::as_str));
        let granted: Vec<_> = names.flat_map(|name| strings(all.get(name))).collect();
        Ok(Token {
            issuer,
            subject: subject(&all).ok_or("it has no subject")?,
            scopes: scopes.expand(granted.iter().flat_map(|it| it.split_whitespace())),
            claims: json,
            expiry: claims.exp.and_then(|seconds| {
                let since_1970 = Duration::try_from_secs_f64(seconds + self.leeway).ok()?;
                SystemTime::UNIX_EPOCH.checked_add(since_1970)
            }),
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
            None => claims.client_id.as_ref().is_some_and(|it| self.clients.contains(it)),
        }
    }
}

impl Token {
    /// Whose it is: its `sub`. With none it is the claim that names a user and that name, as in `username ada`,
    /// or for a client that acts for itself `client CLIENT_ID`.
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
        let mut caller = Caller::new(format!("{}#{}", self.issuer, self.subject));
        if let Some(expiry) = self.expiry {
            caller = caller.expiring_at(expiry);
        }
        caller.with(self)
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
