import { forgetToken, takeTokenFromAddress } from "./lib/address.js";
import { whenUnauthorized } from "./lib/api.js";
import { app } from "./shell/app.js";
import { signIn } from "./shell/signin.js";
import { restoreTheme } from "./shell/theme.js";

let screen = new AbortController();

/** Replaces the page with what `make` returns, and ends all that the last screen was doing. */
function show(make) {
  screen.abort();
  screen = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  document.getElementById("toasts").replaceChildren();
  document.getElementById("page").replaceChildren(make(screen.signal));
  document.querySelector("[autofocus]")?.focus();
}

function showApp() {
  show((signal) => app(signal, showSignIn));
}

function showSignIn(why) {
  forgetToken();
  show(() => signIn(why, showApp));
}

restoreTheme();
takeTokenFromAddress();
addEventListener("hashchange", () => takeTokenFromAddress() && showApp());
whenUnauthorized(showSignIn);
showApp(); // even without a token, since the gateway may need none
