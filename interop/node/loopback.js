// Loaded before a program whose servers would otherwise listen on every interface.

import dns from "node:dns";
import { Server } from "node:net";

const { lookup } = dns;
const { listen } = Server.prototype;

Server.prototype.listen = function (port, ...rest) {
  if (!/^\d+$/.test(port) || typeof rest[0] === "string") return listen.call(this, port, ...rest);
  // The conformance suite reads the port as soon as this returns, so the address must not wait for a lookup.
  dns.lookup = (address, _, found) => found(null, [{ address, family: 4 }]);
  try {
    return listen.call(this, port, "127.0.0.1", ...rest);
  } finally {
    dns.lookup = lookup;
  }
};
