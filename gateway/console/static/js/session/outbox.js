import { sessionAPI } from "../lib/api.js";
import { report, toast } from "../lib/controls.js";

const RETRY_MS = [250, 1000, 3000];

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
/** Whether a request may have had its effect, though no answer says so. */
const isInDoubt = (error) => !error.status || error.status >= 500;

/**
 * A session's code on its way out: what is typed, and what is being sent. It outlasts the session's view, and ends
 * with `signal`, at signing out.
 */
export class Outbox {
  draft = "";
  /** Cells that are being sent, queued or running. */
  unfinished = 0;
  /** Hears of each change that typing didn't make. */
  onChange = () => {};
  #api;
  #sending = Promise.resolve();
  #following = Promise.resolve();
  /** The cells that have been put back at the start of the draft, in order. Those in doubt keep their key. */
  #returned = [];

  constructor(id, signal) {
    this.#api = sessionAPI(id, signal);
  }

  /** Sends the draft. Cells that were put back go as they went before, so none that has run runs again. */
  submit(timeout, listener) {
    const cells = [];
    let rest = this.draft;
    for (const cell of this.#returned.splice(0)) {
      if (!`${rest}\n`.startsWith(`${cell.code}\n`)) continue; // it has been edited or removed
      cells.push(cell);
      rest = rest.slice(cell.code.length + 1);
    }
    if (rest.trim()) cells.push({ code: rest, timeout, key: newKey() });
    if (!cells.length) return;
    this.draft = "";
    this.#count(cells.length);
    for (const cell of cells) this.#sending = this.#sending.then(() => this.#send(cell, listener)); // in the order typed
  }

  async #send(cell, { onSent, awaitEnd }) {
    try {
      const { id } = await this.#post(cell);
      onSent();
      // One at a time, since a browser has only six connections to the gateway.
      this.#following = this.#following.then(() => awaitEnd(id)).catch(report).finally(() => this.#count(-1));
    } catch (error) {
      if (this.#api.signal.aborted) return;
      this.#putBack(cell);
      this.#count(-1);
      if (isInDoubt(error)) toast(`${error.message} The cell may have run. Run it again unchanged, and it runs only once.`, "error");
      else report(error);
    }
  }

  async #post({ code, timeout, key }) {
    const body = { code, timeout, background: true, max_output_bytes: 1024 };
    for (let tries = 0; ; tries++) {
      this.#api.signal.throwIfAborted();
      try {
        return await this.#api.post("/execute", body, { headers: { "Idempotency-Key": key } });
      } catch (error) {
        if (!isInDoubt(error) || tries === RETRY_MS.length) throw error;
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS[tries]));
    }
  }

  #putBack(cell) {
    const earlier = this.#returned.map(({ code }) => `${code}\n`).join("");
    const at = `${this.draft}\n`.startsWith(earlier) ? earlier.length : 0;
    this.draft = [at && earlier.slice(0, -1), cell.code, this.draft.slice(at)].filter(Boolean).join("\n");
    this.#returned = at ? [...this.#returned, cell] : [cell, ...this.#returned];
  }

  #count(change) {
    this.unfinished += change;
    this.onChange();
  }
}
