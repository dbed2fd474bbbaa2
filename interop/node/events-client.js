// Follows the events of `demo` with the official TypeScript client, in each mode, and prints what it saw as JSON.
//
//   node events-client.js CERTIFICATE KEY http URL
//   node events-client.js CERTIFICATE KEY stdio COMMAND [ARGUMENT...]
//
// Its webhooks come to a server on loopback with that certificate. Over HTTP it sends the variable TOKEN.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { buffer } from "node:stream/consumers";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { EventsClientExtension } from "@modelcontextprotocol/client/ext/events";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [certificate, key, kind, target, ...args] = process.argv.slice(2);

const receiver = createServer({ cert: readFileSync(certificate), key: readFileSync(key) });
await once(receiver.listen(0, "127.0.0.1"), "listening");
const url = `https://127.0.0.1:${receiver.address().port}/hook`;
const events = new EventsClientExtension({ webhook: { url }, pollIntervalFloorMs: 50 });
const handle = events.createWebhookHandler();
receiver.on("request", async (request, response) => {
  const { method, headers } = request;
  const answer = await handle(new Request(url, { method, headers, body: await buffer(request) }));
  response.writeHead(answer.status).end(await answer.text());
});

const seen = { errors: [] };
const options = { versionNegotiation: { mode: { pin: "2026-07-28" } }, extensions: [events] };
const client = new Client({ name: "interop", version: "1.0.0" }, options);
client.onerror = (error) => seen.errors.push(error.message);
const requestInit = { headers: { authorization: `Bearer ${process.env.TOKEN}` } };
await client.connect(
  kind === "http"
    ? new StreamableHTTPClientTransport(new URL(target), { requestInit })
    : new StdioClientTransport({ command: target, args, env: process.env }),
);

const publish = (topic, text) => client.callTool({ name: "publish", arguments: { topic, text } });

/** Takes the texts of `count` events, and cancels the subscription. */
async function take(subscription, count) {
  const texts = [];
  for await (const event of subscription) {
    if (texts.push(event.data.text) === count) break;
  }
  await subscription.cancel();
  return texts;
}

seen.modes = (await events.list()).events[0].delivery.toSorted();
for (const delivery of ["poll", "push", "webhook"]) {
  const gaps = [];
  const subscribe = (cursor, topic = delivery) =>
    events.subscribe({ name: "message", arguments: { topic }, delivery, cursor, onGap: () => gaps.push(cursor) });

  const live = await subscribe();
  const start = live.cursor;
  await publish(delivery, "héllo\n世界");
  await publish("another topic", "not for us");
  await publish(delivery, "second");
  const first = await take(live, 2);

  await publish(delivery, "while away");
  const replayed = await take(await subscribe(start), 3);
  const afterGap = await subscribe("no cursor of theirs");
  await publish(delivery, "after the gap");
  await take(afterGap, 1);
  const refusal = await subscribe(undefined, 7).catch((error) => error.kind);
  seen[delivery] = { live: first, replayed, gaps, refusal };
}

await client.close();
receiver.close();
receiver.closeAllConnections();
console.log(JSON.stringify(seen));
