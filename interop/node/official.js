// The official TypeScript client of each era, behind one interface.

const info = { name: "interop", version: "1.0.0" };

async function legacy(capabilities) {
  const load = (name) => import(`@modelcontextprotocol/sdk/${name}.js`);
  const { Client } = await load("client/index");
  const types = await load("types");
  const client = new Client(info, { capabilities });
  const schemas = {
    "elicitation/create": types.ElicitRequestSchema,
    "sampling/createMessage": types.CreateMessageRequestSchema,
    "roots/list": types.ListRootsRequestSchema,
    "notifications/tools/list_changed": types.ToolListChangedNotificationSchema,
  };
  return {
    client,
    call: (params, options) => client.callTool(params, undefined, options),
    onRequest: (method, handler) => client.setRequestHandler(schemas[method], handler),
    onNotification: (method, handler) => client.setNotificationHandler(schemas[method], handler),
    ...(await load("client/sse")),
    ...(await load("client/stdio")),
    ...(await load("client/streamableHttp")),
  };
}

async function modern(capabilities, mode) {
  const sdk = await import("@modelcontextprotocol/client");
  const client = new sdk.Client(info, { capabilities, versionNegotiation: { mode } });
  return {
    client,
    call: (params, options) => client.callTool(params, options),
    onRequest: (method, handler) => client.setRequestHandler(method, handler),
    onNotification: (method, handler) => client.setNotificationHandler(method, handler),
    ...sdk,
    ...(await import("@modelcontextprotocol/client/stdio")),
  };
}

/**
 * A client and its transport, which are not yet connected.
 *
 * `era` is `legacy`, `modern`, or `either` for the modern client when it may fall back. Then come
 * `(http|sse) URL` or `stdio COMMAND [ARGUMENT...]`.
 */
export async function official([era, kind, target, ...args], capabilities) {
  const sdk = await {
    legacy: () => legacy(capabilities),
    modern: () => modern(capabilities, { pin: "2026-07-28" }),
    either: () => modern(capabilities, "auto"),
  }[era]();
  const transport = {
    http: () => new sdk.StreamableHTTPClientTransport(new URL(target)),
    sse: () => new sdk.SSEClientTransport(new URL(target)),
    stdio: () => new sdk.StdioClientTransport({ command: target, args, env: process.env }),
  }[kind]();
  return { ...sdk, transport };
}
