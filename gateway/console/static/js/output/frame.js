import { root } from "../lib/address.js";
import { h } from "../lib/dom.js";

const [MIN_HEIGHT, MAX_HEIGHT] = [20, 640];

addEventListener("message", ({ source, data: height }) => {
  if (!Number.isFinite(height)) return;
  const frame = [...document.querySelectorAll("iframe")].find((candidate) => candidate.contentWindow === source);
  if (frame) frame.style.height = `${Math.min(MAX_HEIGHT, Math.max(MIN_HEIGHT, height))}px`;
});

/** The only place where a sandbox's HTML or SVG is shown: a frame with no origin and no network. */
export function frameView(markup) {
  const frame = h("iframe.frame", { sandbox: "allow-scripts", loading: "lazy", title: "HTML from the sandbox", src: new URL("console/frame", root) });
  frame.addEventListener("load", () => frame.contentWindow.postMessage(markup, "*"), { once: true }); // it has no origin to name
  return frame;
}
