//! Whose a token is, and whether it is an access token at all.

use mcp_test_support::*;

use crate::Protected;

impl Protected {
    /// The same claims as a signed token, and as one that the issuer is asked about.
    fn both_tokens(&self, changes: &Value) -> [String; 2] {
        let mut claims = json!({"sub": null, "client_id": "app", "scope": "read", "aud": self.url});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed = self.token(claims.clone());
        claims["active"] = true.into();
        let mut issuer = self.issuer.state();
        let opaque = format!("opaque-{}", issuer.opaque.len());
        issuer.opaque.insert(opaque.clone(), claims);
        [signed, opaque]
    }
}

async fn introspecting() -> Protected {
    Protected::with(|settings| settings.introspection("id", "secret")).await
}

#[tokio::test]
async fn a_token_is_its_clients_own_only_if_it_names_no_user() {
    let server = introspecting().await;
    for (claims, subject) in [
        (json!({"username": "ada"}), "username ada"),
        (json!({"username": "bob"}), "username bob"),
        (json!({"username": "ada", "sub": "7"}), "7"),
        (json!({"user_name": "ada"}), "user_name ada"),
        (json!({"user_id": 7, "email": "ada@example.com"}), "user_id 7"),
        (json!({"email": "ada@example.com"}), "email ada@example.com"),
        (json!({"username": ""}), "client app"),
        (json!({}), "client app"),
    ] {
        for token in server.both_tokens(&claims) {
            assert_eq!(server.caller(&token).await, format!("{}#{subject}", server.issuer.url));
        }
    }
    for token in server.both_tokens(&json!({"username": ["ada"]})) {
        assert_eq!(server.status(&token).await, 401);
    }
}

#[tokio::test]
async fn two_users_of_one_client_share_no_session() {
    let server = introspecting().await;
    let [_, ada] = server.both_tokens(&json!({"username": "ada"}));
    let [_, bob] = server.both_tokens(&json!({"username": "bob"}));
    let session = server.bearing(&ada).speaking(LEGACY).await;
    let intruder = session.with("authorization", &format!("Bearer {bob}"));
    assert_eq!(intruder.post(call(1, "whoami", json!({}))).send().await.status, 404);
}

#[tokio::test]
async fn a_token_that_says_it_is_of_another_kind_is_refused() {
    let server = introspecting().await;
    for (member, kind, status) in [
        ("token_type", "Bearer", 200),
        ("token_type", "access_token", 200),
        ("token_type", "urn:ietf:params:oauth:token-type:access_token", 200),
        ("token_use", "access", 200),
        ("typ", "Bearer", 200),
        ("type", "employee", 200),
        ("token_type", "refresh_token", 401),
        ("token_type", "Refresh-Token", 401),
        ("token_use", "refresh_token", 401),
        ("token_use", "id", 401),
        ("token_usage", "refresh_token", 401),
        ("tokenName", "id_token", 401),
        ("typ", "Refresh", 401),
        ("typ", "Offline", 401),
        ("typ", "ID", 401),
        ("type", "refresh", 401),
    ] {
        let mut claims = json!({"sub": "ada", "token_type": "Bearer"});
        claims[member] = kind.into();
        for token in server.both_tokens(&claims) {
            assert_eq!(server.status(&token).await, status, "{claims}");
        }
    }
}
