import { root, token } from "./address.js";

/** A refusal by the gateway. Its status is 0 if no answer came. */
export class Refusal extends Error {
  constructor(status, message, retryAfter = 0) {
    super(message);
    Object.assign(this, { status, retryAfter });
  }
}

let unauthorized = () => {};

/** Sets what happens when a token is missing or refused. It is told why, in the second case. */
export function whenUnauthorized(handler) {
  unauthorized = handler;
}

/** Sends a request to a path beneath the base URL, and returns the Response unless it is a refusal. */
export async function send(method, path, { body, headers = {}, signal } = {}) {
  const sent = token();
  if (sent && !/^[ -~]+$/.test(sent)) {
    unauthorized("A token has only ASCII characters.");
    throw new Refusal(401, "The token is not valid.");
  }
  const response = await fetch(new URL(path, root), {
    method,
    signal,
    cache: "no-store",
    body: body && JSON.stringify(body),
    headers: { ...headers, ...(body && { "Content-Type": "application/json" }), ...(sent && { Authorization: `Bearer ${sent}` }) },
  }).catch((error) => {
    throw signal?.aborted ? error : new Refusal(0, "The gateway does not answer.");
  });
  if (response.ok) return response;
  const { message = `The gateway answered ${response.status}.` } = await response.json().catch(() => ({}));
  if (response.status === 401 && sent === token()) unauthorized(sent && `The gateway refused that token: ${message}`);
  throw new Refusal(response.status, message, Number(response.headers.get("Retry-After")) || 0);
}

/** Like `send`, but returns the answer's JSON. */
export async function call(method, path, options) {
  const response = await send(method, path, options);
  if (response.status === 204) return null;
  return response.json().catch((error) => {
    throw options?.signal?.aborted ? error : new Refusal(0, "The gateway's answer was cut short.");
  });
}

/** The routes beneath one session. Reads end with `signal`; changes outlive it. */
export function sessionAPI(id, signal) {
  const base = `v1/sessions/${id}`;
  return {
    id,
    signal,
    get: (path = "") => call("GET", base + path, { signal }),
    open: (path, headers) => send("GET", base + path, { signal, headers }),
    post: (path, body = {}, options = {}) => call("POST", base + path, { ...options, body }),
    delete: (path = "") => call("DELETE", base + path),
  };
}
