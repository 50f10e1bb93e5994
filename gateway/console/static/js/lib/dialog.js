import { button } from "./controls.js";
import { h } from "./dom.js";

/** Opens a modal dialog, which removes itself when closed. */
export function openDialog(title, content, classes = "") {
  const close = button("Close", () => dialog.close(), { icon: "close", classes: ".bare" });
  const dialog = h(`dialog${classes}`, { "aria-label": title, onclose: () => dialog.remove() }, h("header", h("h2", title), close), content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks before running `action` with the form's values. A failure shows in the dialog, which stays open.
 * Resolves when the dialog has closed.
 */
export function ask({ title, text, fields = [], verb, isDangerous = false, action }) {
  const problem = h("p.problem", { role: "alert" });
  const cancel = button("Cancel", () => dialog.close());
  const confirm = h(`button.button.${isDangerous ? "danger" : "primary"}`, verb);
  const form = h("form", { onsubmit: submit }, text && h("p", text), fields, problem, h("footer", cancel, confirm));
  const dialog = openDialog(title, form);
  (form.querySelector("input, select") ?? (isDangerous ? cancel : confirm)).focus();

  async function submit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    try {
      await action(Object.fromEntries(new FormData(form)));
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
    }
    confirm.ariaBusy = null;
  }
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}
