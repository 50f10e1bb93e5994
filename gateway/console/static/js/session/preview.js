import { button, emptyNote } from "../lib/controls.js";
import { openDialog } from "../lib/dialog.js";
import { download, fill, h } from "../lib/dom.js";
import { bytes, clip } from "../lib/format.js";
import { frameView } from "../output/frame.js";

const MAX_TEXT_BYTES = 128 << 10;
const MAX_RICH_BYTES = 8 << 20;
/** A download passes through the page's memory, since a plain link would need the token in its URL. */
const MAX_DOWNLOAD_BYTES = 512 << 20;

const PICTURE = /\.(png|jpe?g|gif|webp)$/i;
const MARKUP = /\.(html?|svg)$/i;

/** Reads up to `most` bytes of a file, and tells its whole size. */
async function read(api, query, most) {
  const response = await api.open(`/files?${query}`, { Range: `bytes=0-${most - 1}` });
  const blob = await response.blob();
  return { blob, size: Number(response.headers.get("Content-Range")?.split("/")[1] ?? blob.size) };
}

function dataURL(blob, type) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(new Blob([blob], { type }));
  });
}

async function contentOf(name, blob, isWhole) {
  // Browsers find the real format of a picture by themselves, and never take it for SVG.
  if (PICTURE.test(name) && isWhole) return h("img.picture", { src: await dataURL(blob, "image/png"), alt: name });
  if (MARKUP.test(name) && isWhole) return frameView(await blob.text());
  const text = await blob.slice(0, MAX_TEXT_BYTES).text();
  if (!text || text.includes("\0")) return emptyNote(text ? "This file can't be shown" : "This file is empty");
  return [h("pre.text", text), !isWhole && h("p.note", `Only the first ${bytes(MAX_TEXT_BYTES)} are shown.`)];
}

/** Opens a dialog with a file's content. `query` names its path. */
export async function showFile(api, name, query) {
  const { blob, size } = await read(api, query, PICTURE.test(name) || MARKUP.test(name) ? MAX_RICH_BYTES : MAX_TEXT_BYTES);
  const status = h("span.note", { role: "status" }, bytes(size));

  async function save() {
    const tooLarge = new Error(`A file over ${bytes(MAX_DOWNLOAD_BYTES)} needs the API or the CLI.`);
    if (size > MAX_DOWNLOAD_BYTES) throw tooLarge;
    const whole = await read(api, query, MAX_DOWNLOAD_BYTES);
    if (whole.size > whole.blob.size) throw tooLarge; // it has grown
    download(name, whole.blob);
  }

  const saver = button("Download", () => save().catch((error) => fill(status, error.message)), { icon: "download" });
  const content = h("div.viewed", { tabindex: 0 }, await contentOf(name, blob, blob.size === size));
  openDialog(clip(name, 120), [content, h("footer", status, saver)], ".viewer");
}
