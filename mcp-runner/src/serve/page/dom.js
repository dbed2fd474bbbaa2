// All that comes from the server is set as text, never as markup.

export const $ = (id) => document.getElementById(id);
export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);

export function show(node, text, failed = false) {
  node.textContent = text;
  node.classList.toggle("failed", failed);
}
