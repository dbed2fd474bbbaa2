// A server's forms. Each has a dialog of its own, which leaves the rest of the page usable.

import { $, element, fromTemplate } from "./dom.js";

function field(name, schema, required) {
  const choices = schema.enum ?? schema.oneOf?.map((choice) => choice.const);
  const type = { boolean: "checkbox", number: "number", integer: "number" }[schema.type] ?? "text";
  const input = choices ? element("select") : element("input", { type, step: schema.type === "number" ? "any" : 1 });
  input.append(...(choices ?? []).map((choice) => new Option(choice)));
  input.required = required && type !== "checkbox";
  if (schema.default !== undefined) input[type === "checkbox" ? "checked" : "value"] = schema.default;
  if (schema.type === "array") input.placeholder = (schema.items?.enum ?? schema.items?.anyOf?.map((it) => it.const))?.join(", ");
  const label = element("label", { textContent: schema.description ?? schema.title ?? name });
  label.append(input);
  const read = () => {
    if (type === "checkbox") return input.checked;
    if (input.value === "") return undefined;
    if (schema.type === "array") return input.value.split(",").map((item) => item.trim());
    return type === "number" ? Number(input.value) : input.value;
  };
  return { name, label, read };
}

// The dialog goes when `signal` says that nobody waits for the answer any more.
export function ask({ message, requestedSchema: { properties = {}, required = [] } = {} }, signal) {
  signal.throwIfAborted();
  const fields = Object.entries(properties).map(([name, schema]) => field(name, schema, required.includes(name)));
  const dialog = fromTemplate("question");
  dialog.querySelector(".asked").textContent = message;
  dialog.querySelector(".fields").append(...fields.map(({ label }) => label));
  $("questions").append(dialog);
  dialog.show();
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    dialog.onclose = () => {
      const action = dialog.returnValue || "cancel";
      const content = Object.fromEntries(fields.map(({ name, read }) => [name, read()]));
      resolve(action === "accept" ? { action, content } : { action });
    };
  }).finally(() => dialog.remove());
}
