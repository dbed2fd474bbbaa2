//! The tokens of particular providers. Each setting lets in its own kind, and nothing else.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::prelude::*;
use mcp_http_auth::OpaqueToken;
use mcp_test_support::*;

use crate::Protected;

impl Protected {
    async fn assert_takes(&self, good: &[Value], bad: &[Value]) {
        for (all, status) in [(good, 200), (bad, 401)] {
            for changes in all {
                assert_eq!(self.status(&self.token(changes.clone())).await, status, "{changes}");
            }
        }
    }

    pub async fn caller(&self, token: &str) -> String {
        text(&self.bearing(token).call(modern(call(1, "whoami", json!({})))).await).to_owned()
    }

    /// Publishes a P-521 key with padding and these members, and returns what signs with it.
    fn add_key(&self, id: &'static str, mut members: Value) -> impl Fn(&str, Value) -> String {
        let pair = EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap();
        let point = pair.public_key().as_ref();
        // One byte short if it begins with a zero, and then padded.
        let [x, y] = [&point[1..67], &point[67..]]
            .map(|it| BASE64_URL_SAFE.encode(it.strip_prefix(&[0]).unwrap_or(it)));
        members.as_object_mut().unwrap().extend(
            json!({"kty": "EC", "crv": "P-521", "kid": id, "x": x, "y": y})
                .as_object()
                .unwrap()
                .clone(),
        );
        self.issuer.state().more_keys.push(members);
        move |algorithm, changes| {
            let header =
                BASE64_URL_SAFE_NO_PAD.encode(json!({"alg": algorithm, "kid": id}).to_string());
            let signed = format!("{header}.{}", self.token(changes).split('.').nth(1).unwrap());
            let signature = pair.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
            format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
        }
    }
}

#[tokio::test]
async fn es512_and_padded_keys_are_read_and_still_checked() {
    let server = Protected::start().await;
    let [sign, for_encryption, pinned] =
        [("a", json!({})), ("b", json!({"use": "enc"})), ("c", json!({"alg": "ES256"}))]
            .map(|(id, members)| server.add_key(id, members));
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let key = jsonwebtoken::EncodingKey::from_rsa_pem(pair.serialize_pem().as_bytes()).unwrap();
    let mut jwk = json!(
        jsonwebtoken::jwk::Jwk::from_encoding_key(&key, jsonwebtoken::Algorithm::RS256).unwrap()
    );
    jwk["n"] = format!("{}==", jwk["n"].as_str().unwrap()).into();
    server.issuer.state().more_keys.push(jwk);
    let claims = json!({"iss": server.issuer.url, "sub": "ada", "aud": server.url, "exp": now() + 60, "scope": "read"});
    let by_rsa = jsonwebtoken::encode(
        &jsonwebtoken::Header::new(jsonwebtoken::Algorithm::RS256),
        &claims,
        &key,
    )
    .unwrap();

    let good = sign("ES512", json!({}));
    assert_eq!([server.status(&good).await, server.status(&by_rsa).await], [200; 2]);
    let forged = format!(
        "{}.{}",
        sign("ES512", json!({"sub": "eve"})).rsplit_once('.').unwrap().0,
        good.rsplit_once('.').unwrap().1
    );
    for bad in [
        forged,
        sign("ES256", json!({})),
        sign("ES512", json!({"exp": 1})),
        for_encryption("ES512", json!({})),
        pinned("ES512", json!({})),
    ] {
        assert_eq!(server.status(&bad).await, 401);
    }
}

#[tokio::test]
async fn a_subject_may_be_a_whole_number() {
    let server = Protected::start().await;
    assert!(
        server
            .caller(&server.token(json!({"sub": u64::MAX})))
            .await
            .ends_with("#18446744073709551615")
    );
    server
        .assert_takes(&[], &[json!({"sub": true}), json!({"sub": ["ada"]}), json!({"sub": 1.5})])
        .await;
}

#[tokio::test]
async fn entras_v1_issuer_and_roles_need_their_settings() {
    let (v1, roles) =
        (json!({"iss": "https://sts.example/t-1/"}), json!({"scope": null, "roles": ["read"]}));
    let plain = Protected::start().await;
    assert_eq!(
        [
            plain.status(&plain.token(v1.clone())).await,
            plain.status(&plain.token(roles.clone())).await
        ],
        [401, 403]
    );

    let server =
        Protected::with(|it| it.issuer_alias("https://sts.example/t-1/").scope_claim("roles"))
            .await;
    server.assert_takes(&[v1.clone(), roles], &[json!({"iss": "https://sts.example/t-2/"})]).await;
    assert_eq!(server.caller(&server.token(v1)).await, format!("{}#ada", server.issuer.url));
    assert_eq!(server.status(&server.token(json!({"scope": null, "roles": ["other"]}))).await, 403);
}

#[tokio::test]
async fn only_the_named_tenants_get_in_and_each_has_callers_of_its_own() {
    for (tenants, allowed) in [(&[][..], 0), (&["T-1"], 1), (&["*"], 2)] {
        let server = Protected::common(|it, _| {
            it.tenants(tenants.iter().copied()).issuer_alias("https://sts.example/{tenantid}/")
        })
        .await;
        let name = |tenant: &str| format!("{}/{tenant}/v2.0", server.issuer.url);
        let only_for_t2 = server.add_key("t-2", json!({"issuer": name("t-2")}));
        for (index, tenant) in ["t-1", "t-2"].into_iter().enumerate() {
            for issuer in [name(tenant), format!("https://sts.example/{tenant}/")] {
                let token = server.token(json!({"iss": issuer, "tid": tenant}));
                if index < allowed {
                    assert_eq!(server.caller(&token).await, format!("{}#ada", name(tenant)));
                } else {
                    assert_eq!(server.status(&token).await, 401);
                }
            }
        }
        let bad = [
            json!({"iss": name("t-1")}),
            json!({"iss": name("t-2"), "tid": "t-1"}),
            json!({"iss": name("{tenantid}"), "tid": "{tenantid}"}),
            json!({"iss": "https://evil.example/t-1/v2.0", "tid": "t-1"}),
        ];
        server.assert_takes(&[], &bad).await;
        assert_eq!(
            server.status(&only_for_t2("ES512", json!({"iss": name("t-1"), "tid": "t-1"}))).await,
            401
        );
    }
}

#[tokio::test]
async fn cognitos_tokens_with_no_audience_pass_only_for_a_named_client() {
    let cognito = |client, kind| json!({"aud": null, "client_id": client, "token_use": kind});
    Protected::start().await.assert_takes(&[], &[cognito("ours", "access")]).await;
    let bad = [
        cognito("other", "access"),
        cognito("ours", "id"),
        json!({"aud": null}),
        json!({"aud": "elsewhere", "client_id": "ours"}),
        json!({"aud": "ours"}),
    ];
    Protected::with(|it| it.client_as_audience("ours"))
        .await
        .assert_takes(&[cognito("ours", "access"), json!({})], &bad)
        .await;
}

#[tokio::test]
async fn a_hook_vouches_for_opaque_tokens_whose_audience_is_still_checked() {
    let asked = Arc::new(AtomicUsize::new(0));
    let counted = asked.clone();
    let ask = move |key: mcp_transport_http::auth::Key| {
        counted.fetch_add(1, SeqCst);
        std::future::ready(match key.expose() {
            "ya29.good.x" => Ok(Some(OpaqueToken::new(7, "our app").scopes(["read other"]))),
            "foreign" => Ok(Some(OpaqueToken::new(7, "another app").scopes(["read"]))),
            "narrow" => Ok(Some(OpaqueToken::new(7, "our app"))),
            "away" => Err("the provider is away".into()),
            _ => Ok(None),
        })
    };
    let server = Protected::with(|it| it.audience("our app").opaque_tokens(ask)).await;
    for _ in 0..3 {
        assert_eq!(server.caller("ya29.good.x").await, format!("{}#7", server.issuer.url));
    }
    assert_eq!(asked.load(SeqCst), 1);
    for (token, status) in [("foreign", 401), ("narrow", 403), ("away", 503), ("unknown", 401)] {
        assert_eq!(server.status(token).await, status, "{token}");
    }
}
