// Drives `demo` with an official TypeScript client, and prints what it saw as JSON.
//
//   node client.js (legacy|modern) (http|sse) URL
//   node client.js (legacy|modern) stdio COMMAND [ARGUMENT...]

import { official } from "./official.js";

const args = process.argv.slice(2);
const { client, transport, call, onRequest, onNotification } = await official(args, {
  elicitation: { form: {} },
});
const changed = Promise.withResolvers();
onNotification("notifications/tools/list_changed", changed.resolve);
onRequest("elicitation/create", ({ params }) => ({
  action: "accept",
  content: { ok: params.message.includes("yes") },
}));
await client.connect(transport);

const seen = { server: client.getServerVersion().name, progress: [] };
const text = (result) => result.content[0].text;

seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
seen.echo = text(await call({ name: "echo", arguments: { text: "héllo\n世界" } }));
seen.wrongArguments = (await call({ name: "echo", arguments: {} })).isError;

// These clients can drop a notification that arrives together with the result, so the order of
// progress is checked on a call that is then cancelled.
const abort = new AbortController();
const onprogress = ({ progress }) => seen.progress.push(progress) === 3 && abort.abort();
const endless = { name: "count", arguments: { to: 100000, delay_ms: 50 } };
seen.cancelled = await call(endless, { onprogress, signal: abort.signal }).catch(() => true);
seen.progress = seen.progress.slice(0, 3);
seen.count = text(await call({ name: "count", arguments: { to: 2, delay_ms: 200 } }));

const confirm = async (action) => text(await call({ name: "confirm", arguments: { action } }));
seen.confirm = [await confirm("say yes"), await confirm("say no")];

const listener = args[0] === "modern" ? await client.listen({ toolsListChanged: true }) : undefined;
await call({ name: "announce", arguments: {} });
seen.changed = (await changed.promise).method;
await listener?.close();

seen.resource = (await client.readResource({ uri: "demo://squares/12" })).contents[0].text;
const prompt = await client.getPrompt({ name: "translate", arguments: { text: "Hi" } });
seen.prompt = prompt.messages[0].content.text;

await transport.terminateSession?.();
await client.close();
console.log(JSON.stringify(seen));
