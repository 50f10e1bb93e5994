import { field } from "../lib/controls.js";
import { h } from "../lib/dom.js";

/** The form that asks how to fork. */
export const forkFields = () => [
  field("Copies", h("input", { name: "count", type: "number", min: 1, max: 64, value: 1, required: true })),
  field("Labels (optional; NAME=VALUE, with commas between)", h("input", { name: "labels", autocomplete: "off" })),
  field("Lifetime in minutes (optional)", h("input", { name: "minutes", type: "number", min: 1 })),
  field("Random numbers", h("select", { name: "reseed" }, h("option", { value: "no" }, "The same as this session's"), h("option", { value: "yes" }, "Different in each copy"))),
];

/** The body of a request to fork, from that form's values. */
export function readForkFields({ count, labels, minutes, reseed }) {
  const pairs = labels.split(",").filter((pair) => pair.trim()).map(readLabel);
  return { count: Number(count), labels: Object.fromEntries(pairs), lifetime: minutes ? minutes * 60 : undefined, reseed: reseed === "yes" };
}

function readLabel(pair) {
  const at = pair.indexOf("=");
  if (at < 0) throw new Error(`A label is NAME=VALUE, not “${pair.trim()}”.`);
  return [pair.slice(0, at).trim(), pair.slice(at + 1).trim()];
}
