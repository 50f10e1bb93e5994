import { button, emptyNote, report } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { bytes, count, isAwake } from "../lib/format.js";
import { showFile } from "./preview.js";

const MAX_ENTRIES = 500;

const isFolder = (entry) => (entry.target_type ?? entry.type) === "directory";
const pathQuery = (entry) => `path=${entry.encoded_path ?? encodeURIComponent(entry.path)}`;

/** A session's files. Reading them wakes it, so nothing here is ever polled. */
export function filesPanel(api) {
  const element = h("div.panel.files");
  let isListed = false;
  let wasAwake = null;
  let here = "";

  async function list(query) {
    const { path, entries, truncated } = await api.get(`/files/list?limit=${MAX_ENTRIES}${query && `&${query}`}`);
    [isListed, here] = [true, query];
    const parent = path.slice(0, path.lastIndexOf("/")) || "/";
    fill(
      element,
      h(
        "div.path",
        path !== "/" && button("Parent folder", () => list(pathQuery({ path: parent })), { icon: "up", classes: ".bare", key: "up" }),
        h("code", path),
        button("Refresh", () => list(query), { icon: "restart", classes: ".bare", key: "refresh" }),
      ),
      h("ul", entries.toSorted((a, b) => isFolder(b) - isFolder(a)).map(row)),
      !entries.length && emptyNote("This folder is empty"),
      truncated && h("p.note", `Only the first ${count(MAX_ENTRIES)} entries are shown.`),
    );
  }

  function row(entry) {
    const open = () => (isFolder(entry) ? list(pathQuery(entry)) : showFile(api, entry.name, pathQuery(entry)));
    const name = button(entry.name, open, { icon: isFolder(entry) ? "folder" : "file", classes: ".entry" });
    return h("li", name, h("span.size", entry.type === "file" ? bytes(entry.size) : entry.target && `→ ${entry.target}`));
  }

  function update(session) {
    if (isAwake(session) === wasAwake) return;
    wasAwake = isAwake(session);
    if (wasAwake && isListed) return;
    [isListed, here] = [false, ""];
    const offer = button(wasAwake ? "List files" : "Wake and list files", () => list(""), { icon: "folder", key: "list" });
    fill(element, emptyNote("Files are in the sandbox", h("p", "Reading them counts as using the session."), offer));
  }

  async function opened() {
    const session = await api.get(); // it may have fallen asleep since the last poll
    if (isAwake(session)) await list(here);
  }

  return { name: "Files", element, update, opened: () => opened().catch(report) };
}
