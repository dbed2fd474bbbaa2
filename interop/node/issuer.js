// A real authorization server, whose user agrees to everything. That is `ada`, unless the browser names another
// in the header X-Account.
//
//   node issuer.js (jwt|opaque)
//
// CLIENT_KEY may have the public key, in PEM, of a client named `signer`. DPoP needs a nonce.
// Access tokens last three seconds. Each grant that succeeds is logged.

import { createPublicKey, generateKeyPairSync, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const http = createServer().listen(0, "127.0.0.1");
await once(http, "listening");
const url = `http://127.0.0.1:${http.address().port}`;
const scope = "notes:read notes:write";
const service = (client_id, grant_types) => ({
  client_id,
  client_secret: "secret",
  grant_types,
  redirect_uris: [],
  response_types: [],
});

const signers = [process.env.CLIENT_KEY].filter(Boolean).map((pem) => ({
  ...service("signer", ["client_credentials"]),
  client_secret: undefined,
  token_endpoint_auth_method: "private_key_jwt",
  jwks: { keys: [createPublicKey(pem).export({ format: "jwk" })] },
}));

const provider = new Provider(url, {
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  clients: [service("server", []), service("robot", ["client_credentials"]), ...signers],
  ttl: { AccessToken: 3, ClientCredentials: 3, Grant: 600, Interaction: 600, RefreshToken: 600, Session: 600 },
  cookies: { keys: ["test"] },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  scopes: ["openid", "offline_access", ...scope.split(" ")],
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    dPoP: { enabled: true, nonceSecret: randomBytes(32), requireNonce: () => true },
    introspection: { enabled: true, allowedPolicy: () => true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({
        scope,
        audience,
        accessTokenFormat: process.argv[2],
      }),
    },
  },
});
provider.on("grant.success", ({ oidc }) => console.error(`granted ${oidc.params.grant_type}`));
provider.on("server_error", (_, error) => console.error(error));

async function agree(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = request.headers["x-account"] ?? "ada";
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const answer = provider.callback();
http.on("request", (request, response) =>
  (request.url.startsWith("/interaction/") ? agree : answer)(request, response),
);
console.error(`listening on ${url}/`);
