// Runs one of `scripts.js` with an official client, and prints all that came over the wire as JSON.
//
//   node transcript.js SCRIPT FOLDER (legacy|either) (http|sse) URL
//   node transcript.js SCRIPT FOLDER (legacy|either) stdio COMMAND [ARGUMENT...]

import { setTimeout as sleep } from "node:timers/promises";
import { official } from "./official.js";
import * as scripts from "./scripts.js";

const [script, folder, ...target] = process.argv.slice(2);
const { client, transport, call, onRequest } = await official(target, {
  elicitation: { form: {} },
  sampling: {},
  roots: { listChanged: true },
});

/** Each step's reply and progress, and by method all that the server asked and told. */
const seen = { steps: {}, asked: {}, told: {} };
const note = (list, { method, params }) => (list[method] ??= []).push(params ?? {});
let step = {};

const answers = {
  "elicitation/create": ({ message }) =>
    message.includes("secret") ? { action: "decline" } : { action: "accept", content: { name: "Zoë" } },
  "sampling/createMessage": () => ({ role: "assistant", model: "none", content: { type: "text", text: "Paris" } }),
  "roots/list": () => ({ roots: [{ uri: `file://${folder}/inside`, name: "inside" }] }),
};
for (const [method, answer] of Object.entries(answers)) {
  onRequest(method, ({ params }) => {
    note(seen.asked, { method, params });
    return answer(params);
  });
}

// Messages are taken from the transport, since the client drops members and late progress.
transport.onmessage = ({ method, id, params, result, error }) => {
  if (method === undefined) Object.assign(step, { result, error });
  else if (method === "notifications/progress") step.progress?.push({ ...params, progressToken: undefined });
  else if (id === undefined) note(seen.told, { method, params });
};
await client.connect(transport);

const isModern = client.getNegotiatedProtocolVersion?.() === "2026-07-28";
const LEVEL = "info";
const _meta = isModern ? { "io.modelcontextprotocol/logLevel": LEVEL } : undefined;
seen.server = {
  isModern,
  info: client.getServerVersion(),
  capabilities: client.getServerCapabilities(),
  instructions: client.getInstructions(),
};
if (!isModern && seen.server.capabilities.logging) await client.setLoggingLevel(LEVEL);

const host = {
  client,
  folder,
  seen,

  /** Records the reply to a request. */
  async step(name, request) {
    step = seen.steps[name] = { progress: [] };
    await request().catch((error) => (step.failure = step.error ? undefined : error.message));
    step = {};
    return seen.steps[name];
  },

  call: (name, tool, args = {}) =>
    host.step(name, () => call({ name: tool, arguments: args, _meta }, { onprogress() {} })),

  /** Cancels a call once the server has reported progress. The client makes up some of its own. */
  async cancel(tool, args) {
    const abort = new AbortController();
    const { progress } = (step = { progress: [] });
    const running = call({ name: tool, arguments: args }, { signal: abort.signal, onprogress() {} });
    await host.until("progress", () => progress.length > 0);
    abort.abort("enough");
    seen.wasCancelled = await running.then(() => false, () => true);
    step = {};
  },

  /** Follows a resource and the list of tools while `work` runs. */
  async following(uri, work) {
    const listener = isModern && (await client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] }));
    if (!isModern) await host.step("subscribe", () => client.subscribeResource({ uri }));
    await work();
    if (listener) await listener.close();
    else if (seen.steps.subscribe.result) await client.unsubscribeResource({ uri });
  },

  /** Waits for something that comes in its own time. */
  async until(what, isThere) {
    for (const end = Date.now() + 15_000; !(await isThere()); await sleep(50)) {
      if (Date.now() > end) throw new Error(`${what} did not come: ${JSON.stringify(seen, null, 1)}`);
    }
  },

  hear: (method) => host.until(method, () => seen.told[method]),
};

await scripts[script](host);
await scripts.common(host);
await transport.terminateSession?.();
await client.close();
const sessionId = /\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b/g;
console.log(JSON.stringify(seen).replaceAll(folder, "FOLDER").replaceAll(sessionId, "SESSION"));
