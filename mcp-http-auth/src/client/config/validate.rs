//! Finding mistakes in the settings before any login.

use mcp_core::Error;
use url::Url;

use super::{Grant, OAuthConfig, SigningKey};
use crate::fetch::{is_loopback, is_secure, misconfigured};

/// The parameters of an authorization request that the flow sets itself.
const RESERVED: [&str; 8] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "redirect_uri",
    "resource",
    "response_type",
    "scope",
    "state",
];

/// Whether there is a URL, and it is not one that `is_good` takes.
fn is_bad(text: Option<&String>, is_good: impl Fn(&Url) -> bool) -> bool {
    let is_plain = |url: &Url| {
        url.fragment().is_none() && url.username().is_empty() && url.password().is_none()
    };
    text.is_some_and(|text| !Url::parse(text).is_ok_and(|url| is_plain(&url) && is_good(&url)))
}

impl OAuthConfig {
    pub(in crate::client) fn validate(&self) -> Result<(), Error> {
        if let Some((name, _)) =
            self.parameters.iter().find(|(name, _)| RESERVED.contains(&&**name))
        {
            return Err(misconfigured(format!("The parameter {name} is set by the login itself")));
        }
        let has_secret = matches!(self.client, Some((_, Some(_))));
        let is_page = |url: &Url| {
            url.query().is_none() && (is_secure(url) || self.allow_http && url.scheme() == "http")
        };
        let mistakes = [
            (
                self.own_redirect.is_none()
                    && is_bad(Some(&self.redirect_uri), |url| {
                        url.scheme() == "http" && is_loopback(url)
                    }),
                "redirect_uri must be an http:// URL on loopback",
            ),
            (
                is_bad(Some(&self.redirect_uri), is_secure),
                "The page that a login comes back to must be HTTPS or on loopback",
            ),
            (
                is_bad(self.metadata_url.as_ref(), |url| {
                    url.scheme() == "https" && url.path() != "/"
                }),
                "client_metadata_url must be an https:// URL with a path",
            ),
            (
                is_bad(self.success_url.as_ref(), is_page),
                "The success URL must be HTTPS or on loopback, with no password, query or fragment",
            ),
            (
                is_bad(self.token_endpoint.as_ref(), is_secure),
                "The token endpoint must be HTTPS or on loopback, with no password or fragment",
            ),
            (
                self.token_endpoint.is_some() && !self.is_unattended(),
                "A token endpoint is enough only for a grant that needs no browser",
            ),
            (
                self.grant == Grant::ClientCredentials && !has_secret && !self.signs_assertions(),
                "The client credentials grant needs a client with a secret, a signing key or an assertion",
            ),
            (
                self.grant == Grant::JwtBearer && self.assertion.is_none(),
                "The JWT bearer grant needs an assertion",
            ),
            (
                self.signs_assertions() && self.client.is_none() && self.metadata_url.is_none(),
                "A signing key or an assertion needs the id of its client",
            ),
            (
                self.signing_key.as_ref().is_some_and(SigningKey::has_audience)
                    && self.issuer.is_none()
                    && self.token_endpoint.is_none(),
                "A signing key with an audience needs the issuer too, or any server could collect assertions for it",
            ),
            (self.uses_id_token && self.is_unattended(), "Only a user's login has an ID token"),
            (
                self.provider.as_ref().is_some_and(|it| it.issuer.is_none() || it.client.is_none()),
                "An identity provider needs its issuer, and our client there",
            ),
            (
                self.provider.is_some() && self.client.is_none() && self.metadata_url.is_none(),
                "An identity provider also needs our client at the server's issuer",
            ),
        ];
        mistakes
            .into_iter()
            .find(|(is_made, _)| *is_made)
            .map_or(Ok(()), |(_, mistake)| Err(misconfigured(mistake)))
    }
}
