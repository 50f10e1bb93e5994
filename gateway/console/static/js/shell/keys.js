import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";

const HELP = [
  [["/"], "Filter the sessions"],
  [["s"], "Go to the sessions"],
  [["↑", "↓", "Enter"], "Choose a session, and open it"],
  [["n"], "Start a session"],
  [["c"], "Write a cell"],
  [["Shift", "Enter"], "Run the cell"],
  [["h"], "Go to the history"],
  [["v"], "Go to the variables, files and checkpoints"],
  [["Esc"], "Leave a field, or close a dialog"],
  [["?"], "Show these keys"],
];

export function showKeys() {
  const rows = HELP.map(([keys, text]) => [h("dt", keys.map((key) => h("kbd", key))), h("dd", text)]);
  openDialog("Keyboard", h("dl.keys", rows));
}

/** Binds single keys, outside fields and dialogs. None of them changes a session. */
export function bindKeys(actions, signal) {
  function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || document.querySelector("dialog[open]")) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
    } else if (Object.hasOwn(actions, event.key)) {
      event.preventDefault();
      actions[event.key]();
    }
  }
  document.addEventListener("keydown", onKey, { signal });
}
