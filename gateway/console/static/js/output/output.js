import { button } from "../lib/controls.js";
import { download, fill, h } from "../lib/dom.js";
import { bytes, clip } from "../lib/format.js";
import { frameView } from "./frame.js";
import { tableView } from "./table.js";
import { textView } from "./text.js";

const TABLE = "application/vnd.cellblock.table+json";
const FIGURE = "application/vnd.cellblock.figure+json";
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PARTS_STEP = 30;
const MAX_BLOB_BYTES = 8 << 20;
/** The line of dashes above IPython's tracebacks. */
const RULE = /^(\x1b\[[\d;]*m)?-{40,}(\x1b\[[\d;]*m)?$/;

/** A MIME type's value as text. A kernel may send any JSON, and lines in a list. */
function textOf(value) {
  if (Array.isArray(value) && value.every((line) => typeof line === "string")) return value.join("");
  return typeof value === "string" ? value : "";
}

function bundleView(data = {}) {
  const table = tableView(data[TABLE]);
  if (table) return table;
  const markup = textOf(data["text/html"]) || textOf(data["image/svg+xml"]);
  if (markup) return frameView(markup);
  const picture = PICTURES.find((type) => textOf(data[type]));
  if (picture) {
    const alt = textOf(data[FIGURE]?.title) || textOf(data[FIGURE]?.axes?.[0]?.title) || textOf(data["text/plain"]) || "Picture";
    return h("img.picture", { src: `data:${picture};base64,${textOf(data[picture])}`, alt: clip(alt, 500) });
  }
  if ("application/json" in data) return textView(JSON.stringify(data["application/json"], null, 2));
  const text = textOf(data["text/markdown"]) || textOf(data["text/plain"]);
  return text ? textView(text) : h("p.note", `Nothing to show of ${clip(Object.keys(data).join(", "), 200) || "this output"}`);
}

/** What a widget holds, a step at a time. */
function partsView(parts) {
  const element = h("div", parts.slice(0, PARTS_STEP).map(contentOf));
  if (parts.length <= PARTS_STEP) return element;
  const more = button("Show more of this widget", () => more.replaceWith(partsView(parts.slice(PARTS_STEP))));
  element.append(more);
  return element;
}

function contentOf(output) {
  if (output.parts) return partsView(output.parts);
  if (output.output_type === "stream") return textView(output.text ?? "", output.name === "stderr" ? ".stderr" : "");
  if (output.output_type !== "error") return bundleView(output.data);
  const traceback = output.traceback?.filter((line) => !RULE.test(line)).join("\n");
  return textView(traceback || `${output.ename}: ${output.evalue ?? ""}`, ".failure");
}

/** A large output is fetched when it scrolls into view, and a huge one only as a download. */
function loadBlob(element, { id, size }, api) {
  const path = `/blobs/${encodeURIComponent(id)}`;
  const save = async () => download(`output-${id}.json`, await (await api.open(path)).blob());
  const load = async () => fill(element, contentOf(await api.get(path)));
  if (size > MAX_BLOB_BYTES) {
    fill(element, button(`Download this output (${bytes(size)})`, save, { icon: "download" }));
    return;
  }
  fill(element, h("p.note.pending", `Loading ${bytes(size)}…`));
  const observer = new IntersectionObserver((sightings) => {
    if (!sightings.some((sighting) => sighting.isIntersecting)) return;
    observer.disconnect();
    load().catch(() => fill(element, button("Load this output", load)));
  });
  observer.observe(element);
}

/** One output of a cell. All in it comes from a sandbox. */
export function outputView(output, api) {
  const element = h("div.output");
  if (output.blob) loadBlob(element, output.blob, api);
  else fill(element, contentOf(output));
  return element;
}
