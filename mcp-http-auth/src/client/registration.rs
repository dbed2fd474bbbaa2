//! Who we are to the issuer: a given client, a metadata document, or one that we register.

use http::{
    Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use mcp_core::{Error, exchange::Quoted, protocol::JsonObject};
use serde::Serialize;

use super::{
    Grant,
    account::Account,
    credentials::{Registration, Scopes, now, split},
};
use crate::fetch::misconfigured;

#[derive(Serialize)]
struct Metadata<'a> {
    client_name: &'a str,
    application_type: &'a str,
    redirect_uris: Vec<&'a str>,
    grant_types: [&'a str; 2],
    response_types: Vec<&'a str>,
    token_endpoint_auth_method: &'a str,
    #[serde(skip_serializing_if = "String::is_empty")]
    scope: String,
}

impl Account {
    /// The client that needs no registering now, if there is one.
    pub(super) fn known_client(&self) -> Option<Registration> {
        let (config, issuer) = (&self.shared.config, &self.found.issuer);
        let document = config
            .metadata_url
            .clone()
            .filter(|_| issuer.client_id_metadata_document_supported == Some(true));
        match config.client.clone().or(document.map(|url| (url, None))) {
            Some((client_id, client_secret)) => {
                let method =
                    config.metadata.get("token_endpoint_auth_method").and_then(|it| it.as_str());
                let token_endpoint_auth_method = method.map(str::to_owned);
                Some(Registration {
                    client_id,
                    client_secret,
                    token_endpoint_auth_method,
                    ..Registration::default()
                })
            }
            // A workload's assertion says all that there is to say.
            None if config.grant == Grant::JwtBearer => Some(Registration::default()),
            None => (self.credentials.client.clone()).filter(|client| {
                client.client_secret_expires_at.is_none_or(|time| time == 0 || time > now())
            }),
        }
    }

    /// A client that may use this redirect and these scopes.
    pub(super) async fn client_for(
        &mut self,
        redirect_uri: Option<&str>,
        scopes: &Scopes,
    ) -> Result<Registration, Error> {
        let fits = |client: &Registration| {
            let has_uri = |uri: &str| {
                client.redirect_uris.as_ref().is_none_or(|all| all.iter().any(|it| it == uri))
            };
            redirect_uri.is_none_or(has_uri)
                && client.scope.as_deref().is_none_or(|it| split(it).is_superset(scopes))
        };
        if let Some(client) = self.known_client().filter(fits) {
            return Ok(client);
        }
        // Some issuers allow only the scopes that are registered, and others refuse to register them.
        let client = match self.register(redirect_uri, Some(scopes)).await {
            Err(error) if matches!(error.status(), Some(400 | 403)) && !scopes.is_empty() => {
                // It then has the issuer's default scopes, and may well be given others.
                self.register(redirect_uri, None)
                    .await
                    .map(|client| Registration { scope: None, ..client })
            }
            outcome => outcome,
        }?;
        self.registered = Some(client.clone());
        Ok(client)
    }

    async fn register(
        &self,
        redirect_uri: Option<&str>,
        scopes: Option<&Scopes>,
    ) -> Result<Registration, Error> {
        let (config, fetcher, issuer) =
            (&self.shared.config, &self.shared.fetcher, &self.found.issuer);
        let cure = "register a client with the issuer, and give its id";
        let url = issuer.endpoint(&issuer.registration_endpoint, "registration_endpoint", fetcher);
        let url =
            url.map_err(|error| misconfigured(format!("{error}; {cure}")).with_setting("client"))?;
        let methods = ["none", "client_secret_post", "client_secret_basic"];
        let is_on_the_web = redirect_uri.is_some_and(|uri| uri.starts_with("https:"));
        let ours = Metadata {
            client_name: "mcp-transports",
            application_type: if is_on_the_web { "web" } else { "native" },
            redirect_uris: redirect_uri.into_iter().collect(),
            grant_types: match config.grant {
                Grant::DeviceCode => [super::device::GRANT, "refresh_token"],
                _ => ["authorization_code", "refresh_token"],
            },
            response_types: redirect_uri.map(|_| "code").into_iter().collect(),
            token_endpoint_auth_method: methods
                .into_iter()
                .find(|it| self.takes_method(it))
                .unwrap_or("none"),
            scope: Vec::from_iter(scopes.into_iter().flatten().cloned()).join(" "),
        };
        let mut members: JsonObject = serde_json::from_value(serde_json::to_value(&ours)?)?;
        members.extend(config.metadata.clone());
        members.retain(|name, _| name != "scope" || scopes.is_some());
        let request = Request::post(url.as_str())
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json");
        let response = fetcher
            .send(request.body(serde_json::to_vec(&members)?).map_err(Error::other)?)
            .await?;
        let (status, body) = (response.status(), String::from_utf8_lossy(response.body()));
        if issuer.is_guessed && matches!(status.as_u16(), 401 | 404 | 405) {
            return Err(Error::other(format!(
                "the server names no issuer, and {url} got {status}; if it takes a key, check the one that is sent"
            )));
        }
        if !status.is_success() {
            let message = format!("Registration at {url} got {status}: {}; {cure}", Quoted(&body));
            return Err(Error::other(message).with_status(status.as_u16()));
        }
        let mut client: Registration = serde_json::from_str(&body)
            .map_err(|_| Error::other(format!("Registration at {url} gave no client")))?;
        client
            .redirect_uris
            .get_or_insert(ours.redirect_uris.into_iter().map(String::from).collect());
        Ok(client)
    }

    /// An issuer that lists no method of client authentication is taken to have them all.
    pub(super) fn takes_method(&self, method: &str) -> bool {
        let listed = &self.found.issuer.token_endpoint_auth_methods_supported;
        listed.as_ref().is_none_or(|methods| methods.iter().any(|it| it == method))
    }
}
