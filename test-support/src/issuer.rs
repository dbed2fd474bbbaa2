//! A small authorization server whose every step a test can watch and spoil. Its refresh tokens
//! rotate, and it approves every login, by default as the user `ada`.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use jsonwebtoken::{
    Algorithm, EncodingKey, Header,
    jwk::{Jwk, ThumbprintHash},
};
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};
use serde_json::{Value, json};
use url::{Position, Url, form_urlencoded};

use crate::Http;

pub type Form = BTreeMap<String, String>;

/// Gets each request's path or grant type, and its parameters and headers. It may give a status and a body
/// in place of the usual ones; for a login, those are the parameters of the redirect.
type Habit = Arc<dyn Fn(&str, &Form) -> Option<(u16, Value)> + Send + Sync>;

#[derive(Clone)]
pub struct Issuer {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub metadata: Value,
    /// Members that replace those of each answer to a login. A null removes one.
    pub redirect: Value,
    /// The claims of opaque tokens.
    pub opaque: BTreeMap<String, Value>,
    /// The codes and refresh tokens that are good, each with what it was asked for with.
    pub grants: BTreeMap<String, Form>,
    /// Who logs in from now on.
    pub account: Option<String>,
    pub expires_in: u64,
    pub is_down: bool,
    /// A status, and members that replace those of each answer with a token.
    pub issued: Option<(u16, Value)>,
    /// Published beside the signing key.
    pub more_keys: Vec<Value>,
    habit: Option<Habit>,
    /// Each request's path or grant type, with its parameters and headers.
    seen: Vec<(String, Form)>,
    key: Option<(String, EncodingKey)>,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Follows redirects as a browser would, and returns the last status.
pub async fn browse(url: &str) -> u16 {
    let url = Url::parse(url).unwrap();
    let address = ([127, 0, 0, 1], url.port().unwrap()).into();
    let answer = Http::at(address).path(&url[Position::BeforePath..]).get().await;
    match answer.header("location") {
        Some(next) => Box::pin(browse(next)).await,
        None => answer.status,
    }
}

fn merge(object: &mut Value, changes: &Value) {
    let object = object.as_object_mut().unwrap();
    object.extend(
        changes
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), value.clone())),
    );
    object.retain(|_, value| !value.is_null());
}

fn answer(status: u16, body: Value) -> Response {
    (
        StatusCode::from_u16(status).unwrap(),
        [("content-type", "application/json")],
        body.to_string(),
    )
        .into_response()
}

impl Issuer {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut metadata = json!({
            "issuer": url,
            "jwks_uri": format!("{url}/keys"),
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": true,
        });
        for name in
            ["authorization", "token", "registration", "device_authorization", "introspection"]
        {
            metadata[format!("{name}_endpoint")] = format!("{url}/{name}").into();
        }
        let issuer = Self {
            url,
            state: Arc::new(Mutex::new(State { metadata, expires_in: 3600, ..State::default() })),
        };
        issuer.rotate();
        let served = issuer.clone();
        let handle = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            served.handle(&uri, &headers, &body)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        issuer
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The requests to a path, or with a grant type.
    pub fn seen(&self, what: &str) -> Vec<Form> {
        self.state()
            .seen
            .iter()
            .filter(|(name, _)| name == what)
            .map(|(_, form)| form.clone())
            .collect()
    }

    pub fn behave(
        &self,
        habit: impl Fn(&str, &Form) -> Option<(u16, Value)> + Send + Sync + 'static,
    ) {
        self.state().habit = Some(Arc::new(habit));
    }

    /// Replaces members of its metadata. A null removes one.
    pub fn publish(&self, changes: Value) {
        merge(&mut self.state().metadata, &changes);
    }

    /// Replaces the signing key.
    pub fn rotate(&self) {
        let (pair, mut state) =
            (rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(), self.state());
        let id = state.key.take().map_or("k".into(), |(id, _)| id + "k");
        state.key = Some((id, EncodingKey::from_ec_der(&pair.serialize_der())));
    }

    /// A good token for `audience`, but for `changes` to its claims.
    pub fn token(&self, audience: &str, changes: Value) -> String {
        let (id, key) = self.state().key.clone().unwrap();
        let mut claims =
            json!({"iss": self.url, "sub": "ada", "aud": audience, "exp": now() + 3600});
        merge(&mut claims, &changes);
        jsonwebtoken::encode(
            &Header { kid: Some(id), ..Header::new(Algorithm::ES256) },
            &claims,
            &key,
        )
        .unwrap()
    }

    fn handle(&self, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Response {
        let pairs = form_urlencoded::parse(uri.query().map_or(body, str::as_bytes)).into_owned();
        let mut form: Form = headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
            .chain(pairs)
            .collect();
        form.insert("body".into(), String::from_utf8_lossy(body).into());
        let mut state = self.state();
        form.insert("account".into(), state.account.clone().unwrap_or("ada".into()));
        let what = form.get("grant_type").map_or(uri.path(), String::as_str).to_owned();
        state.seen.push((what.clone(), form.clone()));
        let fresh = format!("secret-{}", state.seen.len());
        let habitual = state.habit.as_ref().and_then(|habit| habit(&what, &form));
        let granted = match what.as_str() {
            _ if what != "/authorization" && habitual.is_some() => {
                return habitual.map(|(status, body)| answer(status, body)).unwrap();
            }
            _ if state.is_down => return answer(503, json!({"error": "unknown_error"})),
            "/.well-known/openid-configuration" => return answer(200, state.metadata.clone()),
            "/keys" => {
                let (id, key) = state.key.clone().unwrap();
                let mut key = Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap();
                key.common.key_id = Some(id);
                let usual = [
                    json!({"kty": "new"}),
                    json!({"kty": "oct", "k": "c2VjcmV0", "kid": "shared"}),
                    json!(key),
                ];
                return answer(200, json!({"keys": ([&usual[..], &state.more_keys].concat())}));
            }
            "/introspection" => {
                return answer(
                    200,
                    state.opaque.get(&form["token"]).cloned().unwrap_or(json!({"active": false})),
                );
            }
            "/registration" => {
                return answer(201, json!({"client_id": format!("client-{}", state.seen.len())}));
            }
            "/authorization" => {
                let mut parameters =
                    json!({"code": fresh, "state": form["state"], "iss": self.url});
                merge(
                    &mut parameters,
                    &habitual.map_or(state.redirect.clone(), |(_, changes)| changes),
                );
                let pairs = parameters
                    .as_object()
                    .unwrap()
                    .iter()
                    .map(|(name, value)| (name, value.as_str().unwrap()));
                let back = Url::parse_with_params(&form["redirect_uri"], pairs).unwrap();
                state.grants.insert(fresh, form);
                return Redirect::to(back.as_str()).into_response();
            }
            "/device_authorization" => {
                state.grants.insert("unapproved".into(), form);
                let page = format!("{}/device", self.url);
                return answer(
                    200,
                    json!({"device_code": "device", "user_code": "ABCD", "verification_uri": page, "expires_in": 60, "interval": 0}),
                );
            }
            "/device" => {
                let approved = state.grants.remove("unapproved").unwrap();
                state.grants.insert("device".into(), approved);
                return answer(200, json!({}));
            }
            "authorization_code" => state.grants.remove(&form["code"]).filter(|asked| {
                let verifier = PkceCodeVerifier::new(form["code_verifier"].clone());
                PkceCodeChallenge::from_code_verifier_sha256(&verifier).as_str()
                    == asked["code_challenge"]
                    && asked["redirect_uri"] == form["redirect_uri"]
            }),
            "refresh_token" => state.grants.remove(&form["refresh_token"]),
            "client_credentials" | "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
                Some(form.clone())
            }
            _ if form.contains_key("device_code") => match state.grants.remove("device") {
                None => return answer(400, json!({"error": "authorization_pending"})),
                approved => approved,
            },
            _ => return answer(404, json!({})),
        };
        let Some(asked) = granted else { return answer(400, json!({"error": "invalid_grant"})) };
        let key =
            form.get("dpop").map(|proof| jsonwebtoken::decode_header(proof).unwrap().jwk.unwrap());
        let bound = key.map(|key| json!({"jkt": key.thumbprint(ThumbprintHash::SHA256).unwrap()}));
        let changes = json!({"sub": asked["account"], "scope": asked.get("scope"), "jti": fresh, "cnf": bound});
        let (expires_in, (status, habits)) =
            (state.expires_in, state.issued.clone().unwrap_or((200, json!({}))));
        state.grants.insert(fresh.clone(), asked);
        drop(state);
        let token = self.token(form.get("resource").map_or("", String::as_str), changes);
        let kind = if bound.is_some() { "DPoP" } else { "bearer" };
        let mut body = json!({"access_token": token, "token_type": kind, "expires_in": expires_in, "refresh_token": fresh});
        merge(&mut body, &habits);
        answer(status, body)
    }
}
