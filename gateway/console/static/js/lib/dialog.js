import { button, enable, report, toast } from "./controls.js";
import { h, setText } from "./dom.js";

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
 *
 * An action that is under way can't be cancelled, unless it calls its second argument with a note on what it
 * waits for. That returns a signal, which ends when the dialog is closed in any way.
 */
export function ask({ title, text, fields = [], verb, isDangerous = false, action }) {
  const problem = h("p.problem", { role: "alert" });
  const progress = h("p.note", { role: "status" });
  const cancel = button("Cancel", () => dialog.close());
  const confirm = h(`button.button.${isDangerous ? "danger" : "primary"}`, verb);
  const form = h("form", { onsubmit: submit }, text && h("p", text), fields, progress, problem, h("footer", cancel, confirm));
  const dialog = openDialog(title, form);
  const closed = new AbortController();
  (form.querySelector("input, select") ?? (isDangerous ? cancel : confirm)).focus();

  function allowCancel(note) {
    setText(progress, note);
    enable(cancel, true);
    return closed.signal;
  }

  async function submit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    enable(cancel, false);
    try {
      await action(Object.fromEntries(new FormData(form)), allowCancel);
      dialog.close();
    } catch (error) {
      if (dialog.open) problem.textContent = error.message;
      else report(error);
    }
    confirm.ariaBusy = null;
    allowCancel(""); // before the close event, which comes in a later task
  }

  dialog.addEventListener("close", () => {
    closed.abort();
    if (cancel.ariaDisabled) toast(`“${verb}” had begun, and goes on.`);
  });
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}
