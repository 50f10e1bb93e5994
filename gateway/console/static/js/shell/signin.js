import { keepToken } from "../lib/address.js";
import { field } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { brand } from "./brand.js";

/** The form that asks for a token. `why` says what was wrong with the last one. */
export function signIn(why, onToken) {
  const input = h("input", { type: "password", name: "token", required: true, autofocus: true, autocomplete: "off" });
  function onsubmit(event) {
    event.preventDefault();
    keepToken(input.value);
    onToken();
  }
  document.title = "Sign in · Cellblock";
  return h(
    "main.signin",
    h(
      "form",
      { onsubmit },
      brand(),
      h("h1", "Sign in to the console"),
      h("p", "Use the token that ", h("code", "cellblock serve"), " printed, or a tenant's. It is kept in this tab only."),
      field("Token", input),
      h("p.problem", { role: "alert" }, why),
      h("button.button.primary", "Sign in"),
    ),
  );
}
