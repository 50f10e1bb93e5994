import { h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MS = { note: 4000, error: 10_000 };
const MAX_TOASTS = 3;

export function toast(text, kind = "note") {
  const toasts = document.getElementById("toasts");
  const element = h(`div.toast.${kind}`, text);
  toasts.append(element);
  if (toasts.children.length > MAX_TOASTS) toasts.firstChild.remove();
  setTimeout(() => element.remove(), TOAST_MS[kind]);
}

export function report(error) {
  if (error.name !== "AbortError" && error.status !== 401) toast(error.message, "error");
}

/**
 * A button that takes no second press until `action` has ended, and reports its failure.
 * With the class `bare`, only the icon shows.
 */
export function button(label, action, { icon: name, classes = "", key } = {}) {
  const element = h(
    `button.button${classes}`,
    { type: "button", title: name && label, "data-key": key, onclick: press },
    name && icon(name),
    h("span.label", label),
  );
  async function press() {
    if (element.ariaBusy || element.ariaDisabled) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      report(error);
    }
    element.ariaBusy = null;
  }
  return element;
}

/** Unlike `disabled`, this lets a button keep the focus. */
export function enable(element, isEnabled) {
  element.ariaDisabled = isEnabled ? null : "true";
}

export const field = (label, control) => h("label.field", h("span", label), control);
export const stateDot = (state) => h("span.dot", { "data-state": state });
export const emptyNote = (title, ...rest) => h("div.empty", h("strong", title), rest);

export function searchBox(label, oninput) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, spellcheck: "false", oninput });
  return { input, element: h("div.search", icon("search"), input) };
}
