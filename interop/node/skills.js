// Skills on the official TypeScript SDK.
//
//   node skills.js            serves ../skills on stdio
//   node skills.js --port N   serves them over HTTP
//   node skills.js --call ... verifies every file of a server's skills, and prints its URI and size.
//                             The arguments are those of official.js.

import { createServer } from "node:http";
import { deepStrictEqual } from "node:assert";
import { official } from "./official.js";

const [flag, ...rest] = process.argv.slice(2);

async function serve() {
  const sdk = await import("@modelcontextprotocol/server");
  const { loadSkills } = await import("@modelcontextprotocol/server/ext/skills/node");
  const skills = await loadSkills("../skills", { strict: true, pageSize: 1 });
  const build = () => new sdk.McpServer({ name: "typescript", version: "1.0.0" }, { extensions: [skills] });
  if (!flag) return (await import("@modelcontextprotocol/server/stdio")).serveStdio(build);
  const http = createServer((await import("@modelcontextprotocol/node")).toNodeHandler(sdk.createMcpHandler(build)));
  http.listen(Number(rest[0]), "127.0.0.1", () => console.error(`listening on http://127.0.0.1:${http.address().port}/mcp`));
}

/** The files that directory reads find in `uri`, at any depth. */
async function filesIn(skills, uri) {
  const files = [];
  for (const child of (await skills.readDirectory(uri)).resources) {
    files.push(...(child.mimeType === "inode/directory" ? await filesIn(skills, child.uri) : [child.uri]));
  }
  return files;
}

async function call() {
  const { SkillsClient } = await import("@modelcontextprotocol/client/ext/skills");
  const { client, transport } = await official(rest, {});
  await client.connect(transport);
  const skills = new SkillsClient(client);
  for (const skill of (await skills.list()).skills) {
    deepStrictEqual((await skills.get(skill.uri)).skill, skill);
    const folder = skill.uri.slice(0, -"/SKILL.md".length);
    const listed = skill.resources.map((file) => file.uri);
    deepStrictEqual((await filesIn(skills, folder)).sort(), listed.sort());
    for (const uri of listed) {
      const file = await skills.read(skill, uri.slice(folder.length + 1));
      console.log(file.uri, file.bytes.length);
    }
  }
  await client.close();
}

await (flag === "--call" ? call() : serve());
