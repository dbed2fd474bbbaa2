// Events on the official TypeScript SDK, with the `publish` and `message` of `demo`.
//
//   node events-server.js                    serves poll and push on stdio
//   node events-server.js --port N           serves them over HTTP
//   node events-server.js ... --hooks ORIGIN also delivers webhooks, to that origin alone
//
// `row` has the same events, but reads them as from an upstream, and `moment` has them with no replay.
// The tool `revoke` ends every subscription.

import { createServer } from "node:http";
import { parseArgs } from "node:util";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { EventsError, EventsExtension } from "@modelcontextprotocol/server/ext/events";
import { nodeWebhookSender } from "@modelcontextprotocol/server/ext/events/node";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const { port, hooks } = parseArgs({ options: { port: { type: "string" }, hooks: { type: "string" } } }).values;

const send = nodeWebhookSender();
const webhooks = hooks && {
  webhookTtlMs: 60_000,
  webhookSender: async (request) => (request.trusted ? send(request) : { error: "connection_refused" }),
  trustedOrigins: [hooks],
  getPrincipal: () => "tester",
};
const events = new EventsExtension({ checkIntervalMs: 50, defaultNextPollMs: 50, ...webhooks });

// Over HTTP the topic must be in a header too.
const inputSchema = z.object({ topic: z.string().meta({ "x-mcp-header": "Topic" }).optional() });
const payloadSchema = z.object({ topic: z.string(), text: z.string() });
const isWanted = (data, { topic }) => topic === undefined || topic === data.topic;

const message = events.registerEvent("message", {
  emitOnly: true,
  inputSchema,
  payloadSchema,
  match: (_, event, args) => isWanted(event.data, args),
});
const moment = events.registerEvent("moment", { emitOnly: true, replay: false, payloadSchema });

const rows = [];
const row = events.registerEvent("row", {
  inputSchema,
  payloadSchema,
  check(_, args, cursor) {
    const found = cursor === null ? [] : rows.slice(Number(cursor));
    return { events: found.filter((event) => isWanted(event.data, args)), cursor: String(rows.length) };
  },
});

function build() {
  const server = new McpServer({ name: "typescript", version: "1.0.0" }, { extensions: [events] });
  server.registerTool("publish", { inputSchema: payloadSchema }, async (data) => {
    rows.push({ eventId: `row-${rows.length}`, data });
    await message.emit({ data });
    await moment.emit({ data });
    return { content: [{ type: "text", text: "published" }] };
  });
  server.registerTool("revoke", {}, async () => {
    for (const type of [message, row, moment]) await type.terminate(new EventsError("forbidden", "Access revoked"));
    return { content: [] };
  });
  return server;
}

if (port) {
  const http = createServer(toNodeHandler(createMcpHandler(build)));
  const report = () => console.error(`listening on http://127.0.0.1:${http.address().port}/mcp`);
  http.listen(Number(port), "127.0.0.1", report);
} else {
  serveStdio(build);
}
