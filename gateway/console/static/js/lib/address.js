// What the address bar says: a token on arrival, and then the open session.

/** The gateway's base URL, with a final slash. */
export const root = new URL("../../..", import.meta.url);

const TOKEN_KEY = `cellblock-token:${root.pathname}`;
const fragment = () => new URLSearchParams(location.hash.slice(1));

export const token = () => sessionStorage.getItem(TOKEN_KEY);
export const keepToken = (value) => sessionStorage.setItem(TOKEN_KEY, value.trim());
export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);

/** Moves a token from the fragment or query into storage, and reports whether there was one. */
export function takeTokenFromAddress() {
  const url = new URL(location.href);
  const rest = fragment();
  const given = rest.get("token") ?? url.searchParams.get("token");
  if (given === null) return false;
  rest.delete("token");
  url.searchParams.delete("token");
  url.hash = rest.toString();
  history.replaceState(null, "", url);
  keepToken(given);
  return true;
}

/** The id of the open session. It goes into paths, so anything odd counts as none. */
export function openSessionID() {
  const id = fragment().get("session") ?? "";
  return /^[\w-]{1,64}$/.test(id) ? id.toLowerCase() : null;
}

/** The tab that a link asks for, as the page of a private port does. */
export const namedTab = () => fragment().get("tab");

export const sessionLink = (id) => `#${new URLSearchParams(id ? { session: id } : {})}`;

export function openSession(id) {
  location.hash = sessionLink(id);
}
