// The calls, newest first, each with its own progress and result.

import { $, fromTemplate, show } from "./dom.js";

const MAX_FINISHED = 20;

const shortened = (name, value) => (["data", "blob"].includes(name) ? `(${value.length} characters of base64)` : value);

function textOf({ content, contents, messages, structuredContent }) {
  const of = (block) => block.text ?? block.resource?.text ?? JSON.stringify(block, shortened);
  const lines = messages?.map(({ role, content }) => `${role}: ${of(content)}`) ?? (content ?? contents ?? []).map(of);
  return lines.join("\n") || JSON.stringify(structuredContent) || "(nothing)";
}

// `run` gets the options of `Client.request`, and gives the result.
export async function track(title, run) {
  const card = fromTemplate("call");
  const part = (selector) => card.querySelector(selector);
  const running = new AbortController();
  show(part(".title"), title);
  part(".cancel").onclick = () => running.abort(new Error("Cancelled."));
  $("calls").prepend(card);

  const onProgress = ({ progress, total, message }) => {
    Object.assign(part("progress"), { max: total ?? progress + 1, value: progress });
    show(part(".steps"), [total ? `${progress} of ${total}` : `${progress}`, message].filter(Boolean).join(": "));
  };
  const onTask = ({ taskId, status, statusMessage }) =>
    show(part(".task"), `Task ${taskId}: ${[status, statusMessage].filter(Boolean).join(", ")}`);
  try {
    const result = await run({ signal: running.signal, onProgress, onTask });
    show(part(".result"), textOf(result), result.isError === true);
  } catch (error) {
    show(part(".result"), error.message, true);
  }
  part(".cancel").remove();
  card.classList.add("finished");
  [...$("calls").querySelectorAll(".finished")].slice(MAX_FINISHED).forEach((old) => old.remove());
}
