// The list of messages. It is drawn a few times a second, however fast they come.

import { $, element } from "./dom.js";

const MAX_MESSAGES = 500;
const MAX_LENGTH = 4000;
let waiting = [];

function draw() {
  const list = $("messages");
  const line = ([className, message]) => {
    const text = typeof message === "string" ? message : JSON.stringify(message);
    return element("li", { className, textContent: text.length > MAX_LENGTH ? `${text.slice(0, MAX_LENGTH)}…` : text });
  };
  list.append(...waiting.map(line));
  waiting = [];
  while (list.children.length > MAX_MESSAGES) list.firstChild.remove();
  list.scrollTop = list.scrollHeight;
}

// `kind` is "sent", "received" or "failed".
export function watch(kind, message) {
  if (!waiting.length) setTimeout(draw, 100);
  if (waiting.push([message.error ? `${kind} failed` : kind, message]) > MAX_MESSAGES) waiting.shift();
}
