//! The authorization code grant, with PKCE and a loopback redirect.

use mcp_core::{BoxError, Error, exchange::Quoted};
use oauth2::{CsrfToken, PkceCodeChallenge};

use super::{
    account::{Account, OFFLINE},
    answers::Refusal,
    config::Step,
    credentials::{Pending, Registration, Scopes, Tokens, now},
    redirect::{Answer, Redirect},
    requests::scope,
};
use crate::issuer::{template, tenant};

pub(super) const CONSENT: &str = "prompt=consent";

impl Account {
    pub(super) async fn authorization_code(&mut self, scopes: &Scopes) -> Result<Tokens, BoxError> {
        let shared = self.shared.clone();
        let outcome = if let Some(visit) = &shared.config.own_redirect {
            let (client, pending) = self.begin(&shared.config.redirect_uri, scopes).await?;
            self.finish_at_own_page(&client, pending, visit).await
        } else {
            let (client, pending, redirect) = match self.unfinished(scopes).await {
                Some(unfinished) => unfinished,
                None => self.begin_on_loopback(scopes).await?,
            };
            self.finish(&client, pending, redirect).await
        };
        if let Err(error) = &outcome {
            // An issuer that has forgotten our client tells only the user, so the next try has a new one.
            let is_known = self.tokens().is_some()
                || Refusal::of(error)
                    .is_some_and(|it| it.is(&["invalid_scope", "consent_required"]));
            self.credentials.client.take_if(|_| !is_known);
            self.credentials.pending = None;
            self.save().await?;
        }
        outcome
    }

    /// A login that was begun by a process which has died. Its page may still be open.
    async fn unfinished(&self, scopes: &Scopes) -> Option<(Registration, Pending, Redirect)> {
        let (client, pending) = self.known_client().zip(self.credentials.pending.clone())?;
        let fits = pending.client_id == client.client_id
            && pending.expires_at > now()
            && pending.scopes.is_superset(scopes);
        let redirect = Redirect::bind(fits.then_some(&pending.redirect_uri)?).await.ok()?;
        Some((client, pending, redirect))
    }

    async fn begin_on_loopback(
        &mut self,
        scopes: &Scopes,
    ) -> Result<(Registration, Pending, Redirect), BoxError> {
        let earlier =
            self.known_client().and_then(|client| client.redirect_uris?.into_iter().next());
        let redirect = Redirect::bind_like(&self.shared.config.redirect_uri, earlier).await?;
        let (client, pending) = self.begin(redirect.uri(), scopes).await?;
        Ok((client, pending, redirect))
    }

    async fn begin(
        &mut self,
        redirect_uri: &str,
        scopes: &Scopes,
    ) -> Result<(Registration, Pending), BoxError> {
        let (shared, found) = (self.shared.clone(), self.found.clone());
        let (config, issuer) = (&shared.config, &found.issuer);
        let mut url = issuer.endpoint(
            &issuer.authorization_endpoint,
            "authorization_endpoint",
            &shared.fetcher,
        )?;
        self.check_pkce()?;
        let client = self.client_for(Some(redirect_uri), scopes).await?;

        let ((challenge, verifier), state) =
            (PkceCodeChallenge::new_random_sha256(), CsrfToken::new_random());
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &client.client_id),
                ("state", state.secret()),
                ("code_challenge", challenge.as_str()),
                ("code_challenge_method", "S256"),
                ("redirect_uri", redirect_uri),
            ])
            .extend_pairs(scope(scopes))
            .extend_pairs(&config.parameters)
            .extend_pairs(self.resource().map(|resource| ("resource", resource)))
            .extend_pairs(self.asks_for_consent(scopes).then_some(("prompt", "consent")));
        let pending = Pending {
            client_id: client.client_id.clone(),
            url: url.into(),
            redirect_uri: redirect_uri.to_owned(),
            state: state.into_secret(),
            verifier: verifier.into_secret(),
            scopes: scopes.clone(),
            expires_at: now().saturating_add(config.login_timeout.as_secs()),
        };
        if self.tokens().is_none() {
            self.credentials.client = self.registered.take().or(self.credentials.client.take());
        }
        self.credentials.pending = Some(pending.clone());
        self.save().await?;
        Ok((client, pending))
    }

    fn check_pkce(&self) -> Result<(), Error> {
        let issuer = &self.found.issuer;
        let lack = format!("The issuer {} does not offer PKCE with S256", Quoted(&issuer.id));
        match issuer.code_challenge_methods_supported.as_deref() {
            None | Some([]) if self.shared.config.assumes_pkce => Ok(()),
            None | Some([]) => {
                let message = format!(
                    "{lack}; if it has it unlisted, as Entra ID and Cognito do, set assume_pkce"
                );
                Err(Error::other(message).with_setting("assume_pkce"))
            }
            Some(methods) if methods.iter().any(|it| it == "S256") => Ok(()),
            Some(_) => Err(Error::other(lack)),
        }
    }

    /// OpenID Connect gives no refresh token without that. Entra ID needs none, and would ask even a user
    /// whose admin has consented, and who may not. It is known by its metadata, which also lists no PKCE.
    pub(super) fn asks_for_consent(&self, scopes: &Scopes) -> bool {
        let (config, issuer) = (&self.shared.config, &self.found.issuer);
        let is_like_entra = issuer.cloud_instance_name.is_some()
            || issuer.code_challenge_methods_supported.is_none();
        let is_decided = self.refused.contains(CONSENT)
            || config.parameters.iter().any(|(name, _)| name == "prompt");
        scopes.contains(OFFLINE) && !is_like_entra && !is_decided
    }

    async fn finish(
        &mut self,
        client: &Registration,
        pending: Pending,
        redirect: Redirect,
    ) -> Result<Tokens, BoxError> {
        let shared = self.shared.clone();
        // The step may end at once, or only when the browser has been answered.
        let shown = async {
            (shared.config.on_authorize)(pending.url.clone()).await?;
            std::future::pending().await
        };
        let waiting = async {
            tokio::select! {
                biased;
                answer = redirect.answer(&pending.state) => answer,
                failure = shown => failure,
            }
        };
        let (answer, page) = shared.in_time(waiting, || redirect.strays()).await?;
        let outcome = self.redeem(client, pending, answer).await;
        page.show(outcome.is_ok(), shared.config.success_url.as_deref()).await;
        outcome
    }

    async fn finish_at_own_page(
        &mut self,
        client: &Registration,
        pending: Pending,
        visit: &Step<String, String>,
    ) -> Result<Tokens, BoxError> {
        let query = self.shared.in_time(visit(pending.url.clone()), String::new).await?;
        let answer: Answer = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        if answer.get("state") != Some(&pending.state) {
            return Err("The login's answer has the state of another".into());
        }
        self.redeem(client, pending, answer).await
    }

    async fn redeem(
        &mut self,
        client: &Registration,
        pending: Pending,
        answer: Answer,
    ) -> Result<Tokens, BoxError> {
        let form = vec![
            ("grant_type", "authorization_code".into()),
            ("code", self.code_in(answer)?),
            ("code_verifier", pending.verifier),
            ("redirect_uri", pending.redirect_uri),
        ];
        let issued = self.request_tokens("the code", client, form).await?;
        self.keep(client, issued, &pending.scopes, None).await
    }

    /// Nothing in an answer from the wrong issuer is used or shown (RFC 9207).
    fn code_in(&self, mut answer: Answer) -> Result<String, BoxError> {
        let issuer = &self.found.issuer;
        let is_promised = issuer.authorization_response_iss_parameter_supported == Some(true);
        let is_ours = |iss: &str| {
            iss == issuer.id || template(&issuer.id).is_some_and(|it| tenant(&it, iss).is_some())
        };
        if answer.get("iss").map_or(is_promised, |iss| !is_ours(iss)) {
            return Err(format!(
                "The login's answer does not have {} as its iss",
                Quoted(&issuer.id)
            )
            .into());
        }
        let [code, description] =
            ["error", "error_description"].map(|name| answer.remove(name).unwrap_or_default());
        let given = answer.remove("code").filter(|_| code.is_empty() && description.is_empty());
        Ok(given.ok_or(Refusal {
            what: "the login",
            code,
            description,
            circumstances: String::new(),
        })?)
    }
}
