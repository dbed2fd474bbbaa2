// The benchmark's server of events on the TypeScript SDK. It has the `publish` and the `message` of `demo`.
//
//   node publisher.js [--port N]

import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { EventsExtension } from "@modelcontextprotocol/server/ext/events";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const message = z.object({ topic: z.string(), text: z.string() });
const events = new EventsExtension({ maxSubscriptions: 100_000 });
const messages = events.registerEvent("message", {
  description: "A message was published",
  emitOnly: true,
  inputSchema: z.object({ topic: z.string().optional() }),
  payloadSchema: message,
  match: (_context, event, { topic }) => topic === undefined || topic === event.data.topic,
});

function build() {
  const server = new McpServer({ name: "publisher", version: "1.0.0" }, { extensions: [events] });
  server.registerTool("publish", { inputSchema: message }, async (data) => {
    await messages.emit({ data });
    return { content: [{ type: "text", text: "published" }] };
  });
  return server;
}

if (process.argv[2] === "--port") {
  const http = createServer(toNodeHandler(createMcpHandler(build)));
  const report = () => console.error(`listening on http://127.0.0.1:${http.address().port}/mcp`);
  http.listen(Number(process.argv[3]), "127.0.0.1", report);
} else {
  serveStdio(build);
}
