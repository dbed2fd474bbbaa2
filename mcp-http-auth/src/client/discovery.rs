//! From a challenge to the resource's name and its authorization server.

use mcp_core::{Error, exchange::Quoted};
use serde::Deserialize;
use url::Url;

use super::{
    OAuthConfig,
    credentials::{Scopes, split},
};
use crate::{
    fetch::{Fetcher, misconfigured, well_known},
    issuer::Issuer,
};

pub(super) struct Found {
    pub(super) issuer: Issuer,
    /// Exactly as it is published.
    pub(super) resource: String,
    /// What the challenge asks for, or else what the resource lists.
    pub(super) scopes: Scopes,
    /// Whether the server takes only tokens that are bound to a key.
    pub(super) needs_dpop: bool,
}

impl Found {
    pub(super) fn at(issuer: Issuer, resource: String) -> Self {
        Self { issuer, resource, scopes: Scopes::new(), needs_dpop: false }
    }
}

#[derive(Deserialize)]
struct Resource {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Scopes>,
    dpop_bound_access_tokens_required: Option<bool>,
}

fn challenges<'a>(
    header: &'a str,
    scheme: &'a str,
) -> impl Iterator<Item = http_auth::ChallengeRef<'a>> {
    let all = http_auth::ChallengeParser::new(header).map_while(Result::ok);
    all.filter(move |it| it.scheme.eq_ignore_ascii_case(scheme))
}

/// A parameter of the Bearer or DPoP challenge in a `WWW-Authenticate` header.
fn parameter(header: &str, name: &str) -> Option<String> {
    let mut parameters =
        challenges(header, "bearer").chain(challenges(header, "dpop")).flat_map(|it| it.params);
    parameters
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.to_unescaped())
}

pub(super) async fn discover(
    header: &str,
    config: &OAuthConfig,
    fetcher: &Fetcher,
) -> Result<Found, Error> {
    let challenged = parameter(header, "scope").map(|scope| split(&scope));
    let needs_dpop =
        challenges(header, "dpop").count() > 0 && challenges(header, "bearer").count() == 0;
    let published =
        if config.token_endpoint.is_some() { None } else { resource(header, fetcher).await? };
    let Some(published) = published else {
        let issuer = match (&config.token_endpoint, &config.issuer) {
            (Some(url), id) => Issuer {
                id: id.as_ref().unwrap_or(url).clone(),
                token_endpoint: Some(url.clone()),
                ..Issuer::default()
            },
            (None, Some(issuer)) => Issuer::require(issuer, fetcher).await?,
            (None, None) => own_issuer(fetcher).await?,
        };
        let resource = fetcher.home.as_str().trim_end_matches('/').to_owned();
        return Ok(Found { issuer, resource, scopes: challenged.unwrap_or_default(), needs_dpop });
    };
    let Resource {
        resource,
        authorization_servers,
        scopes_supported,
        dpop_bound_access_tokens_required,
    } = published;
    let needs_dpop = needs_dpop || dpop_bound_access_tokens_required == Some(true);
    if !covers(&resource, &fetcher.home)
        && config.resource.as_ref().and_then(Option::as_ref) != Some(&resource)
    {
        return Err(misconfigured(format!(
            "The server's metadata is for another resource, {}",
            Quoted(&resource)
        )));
    }
    let listed = authorization_servers.unwrap_or_default();
    let is_wanted = |id: &&String| {
        config.issuer.as_ref().is_none_or(|it| it.trim_end_matches('/') == id.trim_end_matches('/'))
    };
    let id = listed.iter().find(is_wanted).ok_or_else(|| {
        misconfigured(format!(
            "The expected issuer is {}, but the server names {}",
            Quoted(config.issuer.as_deref().unwrap_or("any")),
            Quoted(&listed.join(" "))
        ))
    })?;
    let scopes = challenged.or(scopes_supported).unwrap_or_default();
    Ok(Found { issuer: Issuer::require(id, fetcher).await?, resource, scopes, needs_dpop })
}

async fn resource(header: &str, fetcher: &Fetcher) -> Result<Option<Resource>, Error> {
    const NAME: &str = "oauth-protected-resource";
    let root = fetcher.home.join("/").map_err(Error::other)?;
    let mut places = Vec::from_iter(parameter(header, "resource_metadata"));
    places.extend([well_known(&fetcher.home, NAME), well_known(&root, NAME)]);
    places.dedup();
    for place in places {
        if let Some(resource) = fetcher.document(&place).await? {
            return Ok(Some(resource));
        }
    }
    Ok(None)
}

/// Whether `server` is the resource, or lies under it.
fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|url| {
        url.origin() == server.origin() && folder(server).starts_with(&folder(&url))
    })
}

/// Under 2025-03-26 a server is its own issuer, with fixed endpoints if it has no metadata.
async fn own_issuer(fetcher: &Fetcher) -> Result<Issuer, Error> {
    let id = fetcher.home.origin().ascii_serialization();
    Ok(Issuer::find(&id, fetcher).await?.unwrap_or_else(|| Issuer {
        authorization_endpoint: Some(format!("{id}/authorize")),
        token_endpoint: Some(format!("{id}/token")),
        registration_endpoint: Some(format!("{id}/register")),
        code_challenge_methods_supported: Some(vec!["S256".into()]),
        id,
        is_guessed: true,
        ..Issuer::default()
    }))
}
