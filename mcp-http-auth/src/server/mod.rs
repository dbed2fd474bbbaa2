//! The resource server: which tokens are accepted, and what they may do.
//!
//! `checker` takes each request's token through these steps, and any of them may refuse it:
//!
//! 1. The issuer must vouch for it: by its `signature` with one of the `keys`, by `introspection`, or as an `opaque` token.
//! 2. Its `kind` must be that of an access token, and its claims must meet the `rules`.
//! 3. If it is bound to a key, the request must have a `dpop` proof.
//!
//! `scopes` then says whether the `token` is enough for the request.

mod checker;
mod dpop;
mod introspection;
mod keys;
mod kind;
mod opaque;
mod rules;
mod scopes;
mod signature;
mod token;

use std::{fmt, sync::Arc, time::Duration};

use mcp_core::{BoxError, Error, RawJson, exchange::Quoted};
use mcp_transport_http::{
    auth::{Auth, Key, Source},
    client::{HttpClientConfig, Remote},
};
use serde::Serialize;
use url::Url;

use self::{
    checker::Checker,
    dpop::Proofs,
    introspection::Introspection,
    keys::Keys,
    opaque::{Ask, Opaque},
    rules::Rules,
    scopes::Scopes,
    signature::ALGORITHMS,
};
pub use self::{opaque::OpaqueToken, token::Token};
use crate::{
    fetch::{Fetcher, is_secure, misconfigured, well_known},
    issuer::template,
    jwt,
};

/// Protects a server with the access tokens of one issuer.
///
/// A JWT is checked against the issuer's published keys, and must have an expiry, a subject, and this
/// resource as its audience. The caller's identity is `ISSUER#SUBJECT`, so a session
/// outlasts a refresh, and tools find the [`Token`] in the caller's data.
///
/// Needs the feature `oauth-server`. A request gets 401 with no good token, 403 with too few
/// scopes, and 503 while the issuer is away and no keys are kept. [`build`](Self::build) fails if a
/// URL is malformed.
///
/// ```
/// use mcp_transports::{Context, http::HttpConfig, oauth::{ResourceServer, Token}};
///
/// async fn whoami(cx: Context, (): ()) -> String {
///     cx.caller().and_then(|caller| caller.data::<Token>()).map_or("nobody", Token::subject).to_owned()
/// }
///
/// let oauth = ResourceServer::new("https://notes.example/mcp", "https://login.example").scopes(["notes:read"]);
/// let config = HttpConfig::new().auth(oauth.build()?); // give this to `Serve::http`
/// # Ok::<_, mcp_transports::Error>(())
/// ```
#[doc(alias("OAuth", "authorization", "JWT", "protected resource"))]
#[must_use]
pub struct ResourceServer {
    resource: String,
    rules: Rules,
    scopes: Scopes,
    refetch_interval: Duration,
    /// The id and the secret of our client at the issuer.
    introspection: Option<(String, String)>,
    opaque: Option<Ask>,
    requires_dpop: bool,
    nonce_secret: Option<String>,
    http: HttpClientConfig,
}

impl ResourceServer {
    /// `resource` is the URL that clients connect to, or a part of it that covers legacy SSE too.
    /// The issuer is first asked when a token needs checking.
    pub fn new(resource: &str, issuer: &str) -> Self {
        Self {
            resource: resource.trim().to_owned(),
            rules: Rules { issuer: issuer.trim().to_owned(), leeway: 5.0, ..Rules::default() },
            scopes: Scopes::default(),
            refetch_interval: Duration::from_secs(5),
            introspection: None,
            opaque: None,
            requires_dpop: false,
            nonce_secret: None,
            http: HttpClientConfig::new(),
        }
    }

    /// The scopes that every request needs, and that clients ask for first.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scopes.basic.extend(scopes.into_iter().map(Into::into));
        self
    }

    /// The scopes that a call of `tool` needs too. A client without them gets a 403 that names them.
    ///
    /// Give the name that callers see, with the prefix of any `Server::nest`. One that the server does not have
    /// stops start-up. Where the tools are not known by then, as behind a relay, no tool can be called while the
    /// list lacks that name.
    pub fn tool_scopes(
        mut self,
        tool: &str,
        scopes: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        scopes::add(&mut self.scopes.by_tool, tool, scopes);
        self
    }

    /// [`ResourceServer::tool_scopes`], for a prompt and its completions.
    pub fn prompt_scopes(
        mut self,
        prompt: &str,
        scopes: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        scopes::add(&mut self.scopes.by_prompt, prompt, scopes);
        self
    }

    /// [`ResourceServer::tool_scopes`], for following an event type in any way.
    pub fn event_scopes(
        mut self,
        event_type: &str,
        scopes: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        scopes::add(&mut self.scopes.by_event, event_type, scopes);
        self
    }

    /// [`ResourceServer::tool_scopes`], for the resource with this URI or the template with this text. It covers
    /// reading, following and hearing of every URI that matches, and the completions of every template whose URIs
    /// match. So a rule for `notes://private/{+path}` also holds for completing `notes://private/{year}/{name}`, and
    /// for completing `notes://{folder}/{name}` where the request gives `private` as the folder. A rule for a
    /// `SKILL.md` covers all files and directories of its skill.
    pub fn resource_scopes(
        mut self,
        uri: &str,
        scopes: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        scopes::add(&mut self.scopes.by_resource, uri, scopes);
        self
    }

    /// Lets the scope `broad` stand for the `narrower` ones, and for all that those stand for.
    pub fn implies(mut self, broad: &str, narrower: impl IntoIterator<Item: Into<String>>) -> Self {
        scopes::add(&mut self.scopes.implied, broad, narrower);
        self
    }

    /// Also accepts this audience, for an issuer that knows the server under another name.
    pub fn audience(mut self, audience: impl Into<String>) -> Self {
        self.rules.audiences.push(audience.into());
        self
    }

    /// Also accepts tokens with no audience, as Cognito's are, if they were issued to this client. All
    /// that client's tokens are then good here, so it should be used for nothing else.
    pub fn client_as_audience(mut self, client_id: impl Into<String>) -> Self {
        self.rules.clients.push(client_id.into());
        self
    }

    /// Also accepts this `iss` in tokens that the issuer's keys have signed, such as
    /// `https://sts.windows.net/TENANT/` in Entra ID's v1 tokens. With [`ResourceServer::tenants`], it may
    /// have `{tenantid}` in it.
    pub fn issuer_alias(mut self, name: &str) -> Self {
        self.rules.other_names.push(name.trim().to_owned());
        self
    }

    /// The ids of the Entra ID tenants that may call, where the issuer has `/common` or `/organizations`
    /// in it. `*` lets in every tenant, and so anyone who makes one.
    pub fn tenants(mut self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.rules.tenants.extend(ids.into_iter().map(|id| id.into().trim().to_owned()));
        self
    }

    /// Also takes this claim's values for scopes, as it does those of `scope` and `scp`: `roles` for
    /// Entra ID, `permissions` for Auth0.
    pub fn scope_claim(mut self, name: impl Into<String>) -> Self {
        self.rules.scope_claims.push(name.into());
        self
    }

    /// Refuses bearer tokens, and tells clients so. One that is bound to a key (DPoP) is always accepted
    /// with a proof of that key, and never without.
    pub fn require_dpop(mut self, required: bool) -> Self {
        self.requires_dpop = required;
        self
    }

    /// Has DPoP proofs carry a nonce of ours, so that none can be made ahead of time. Replicas need the
    /// same `secret`, of at least 32 random characters.
    pub fn dpop_nonces(mut self, secret: &str) -> Self {
        self.nonce_secret = Some(secret.trim().to_owned());
        self
    }

    /// Gives tokens that are not JWTs to `ask`, in place of introspection, for a provider with an API of
    /// its own. `None` gives 401, and an error 503. A good answer is kept for 30 seconds.
    pub fn opaque_tokens<F, Fut>(mut self, ask: F) -> Self
    where
        F: Fn(Key) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<OpaqueToken>, BoxError>> + Send + 'static,
    {
        let ask: Ask = Box::new(move |key| {
            let asking = ask(key);
            Box::pin(async { Ok(asking.await?.as_ref().map(RawJson::new).transpose()?) })
        });
        self.opaque = Some(ask);
        self
    }

    /// Asks the issuer about tokens that are not JWTs (RFC 7662), as this client. A good answer is
    /// kept for 30 seconds.
    pub fn introspection(
        mut self,
        client_id: impl Into<String>,
        secret: impl Into<String>,
    ) -> Self {
        self.introspection = Some((client_id.into(), secret.into()));
        self
    }

    /// How far our clock and the issuer's may differ: 5 seconds by default.
    pub fn leeway(mut self, leeway: Duration) -> Self {
        self.rules.leeway = leeway.as_secs_f64();
        self
    }

    /// The least time between two requests for the issuer's keys: 5 seconds by default. They are
    /// fetched when none of them has signed a token, and when they are five minutes old.
    pub fn refetch_interval(mut self, interval: Duration) -> Self {
        self.refetch_interval = interval;
        self
    }

    /// The TLS and proxy settings for reaching the issuer.
    pub fn http(mut self, config: HttpClientConfig) -> Self {
        self.http = config;
        self
    }

    /// The [subject](Token::subject) that a JWT claims to have, for choosing the replica that will check it.
    ///
    /// Nothing is verified, so anyone can make this say anything. It must never decide what a caller may do.
    pub fn unverified_subject(token: &str) -> Option<String> {
        rules::subject(&jwt::claims(token)?)
    }

    /// The value for [`HttpConfig::auth`](mcp_transport_http::HttpConfig::auth). It fails if a setting
    /// is malformed.
    pub fn build(mut self) -> Result<Auth, Error> {
        let url = plain_url(&self.resource, "resource")?;
        self.validate()?;
        let metadata = self.metadata()?;
        let checker = Arc::new(self.into_checker(url.clone())?);

        let key_checker = checker.clone();
        let mut auth = Auth::new(move |key| {
            let checker = key_checker.clone();
            async move { Ok(checker.check(&key).await?.map(Token::into_caller)) }
        });
        for (setting, offer) in checker.scopes.names() {
            auth = auth.naming(setting, offer);
        }
        let dpop = Source::dpop_signed_with(&ALGORITHMS);
        let sources = if checker.requires_dpop { vec![dpop] } else { vec![Source::bearer(), dpop] };
        let basic_scopes = checker.scopes.basic.join(" ");
        Ok(auth
            .sources(sources)
            .metadata(well_known(&url, "oauth-protected-resource"), &metadata)
            .scopes(basic_scopes, move |caller, request| {
                checker.scopes.lacking(caller.data(), request)
            }))
    }

    fn validate(&mut self) -> Result<(), Error> {
        let issuer = &self.rules.issuer;
        plain_url(issuer, "issuer")?;
        if self.nonce_secret.as_ref().is_some_and(|secret| secret.len() < 32) {
            return Err(misconfigured("The secret for dpop_nonces needs at least 32 characters"));
        }
        if template(issuer).is_some() && self.rules.tenants.is_empty() {
            tracing::warn!(
                "{issuer} may stand for many tenants; those that may call must be named in tenants"
            );
        }
        self.scopes.validate()
    }

    /// The document from which clients learn where to log in (RFC 9728).
    fn metadata(&self) -> Result<RawJson, Error> {
        #[derive(Serialize)]
        struct Metadata<'a> {
            resource: &'a str,
            authorization_servers: [&'a str; 1],
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            scopes_supported: &'a [String],
            bearer_methods_supported: [&'a str; 1],
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            dpop_bound_access_tokens_required: bool,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            dpop_signing_alg_values_supported: &'a [&'a str],
        }
        RawJson::new(&Metadata {
            resource: &self.resource,
            authorization_servers: [&self.rules.issuer],
            scopes_supported: &self.scopes.basic,
            bearer_methods_supported: ["header"],
            dpop_bound_access_tokens_required: self.requires_dpop,
            dpop_signing_alg_values_supported: if self.requires_dpop { &ALGORITHMS } else { &[] },
        })
    }

    fn into_checker(mut self, resource: Url) -> Result<Checker, Error> {
        jwt::choose_backend();
        // Clients disagree about a last slash, and issuers repeat what they were sent.
        let bare = self.resource.trim_end_matches('/');
        self.rules.audiences.extend([bare.to_owned(), format!("{bare}/")]);

        let issuer = &self.rules.issuer;
        let fetcher = Fetcher::new(Remote::new(issuer, self.http)?)?;
        let ask = match (self.opaque, self.introspection) {
            (Some(own), _) => Some(own),
            (None, Some((id, secret))) => {
                Some(asking(Introspection::new(issuer, fetcher.clone(), &id, &secret)))
            }
            (None, None) => None,
        };
        Ok(Checker {
            keys: Keys::new(issuer, fetcher, self.refetch_interval),
            opaque: ask.map(Opaque::new),
            proofs: Proofs::new(resource, self.nonce_secret.as_deref()),
            rules: self.rules,
            scopes: self.scopes,
            requires_dpop: self.requires_dpop,
        })
    }
}

/// Introspection as the way to ask about opaque tokens.
fn asking(introspection: Introspection) -> Ask {
    let introspection = Arc::new(introspection);
    Box::new(move |key| {
        let introspection = introspection.clone();
        Box::pin(async move { Ok(introspection.ask(&key).await?) })
    })
}

/// Parses the URL of the setting `name`. An error shows it without any password.
fn plain_url(text: &str, name: &str) -> Result<Url, Error> {
    let url = Url::parse(text).ok().filter(|url| is_secure(url) && !text.contains(['?', '#', '@']));
    url.ok_or_else(|| {
        let shown = Quoted(text.rsplit('@').next().unwrap_or(text));
        misconfigured(format!(
            "Bad OAuth {name} {shown}: expected an HTTPS or loopback URL, with no password or query"
        ))
    })
}

impl fmt::Debug for ResourceServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResourceServer").field("resource", &self.resource).finish_non_exhaustive()
    }
}
