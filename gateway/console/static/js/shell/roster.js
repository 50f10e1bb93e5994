import { openSessionID } from "../lib/address.js";
import { call } from "../lib/api.js";
import { isAwake } from "../lib/format.js";

/** The gateway measures twice a second, so a rate over much less than this would jitter. */
const CPU_WINDOW_MS = 4000;
const TREND_MS = 60_000;

/** The token's sessions as last seen. It fires "change". */
export class Roster extends EventTarget {
  /** By id, oldest first. */
  sessions = new Map();
  #samples = new Map();
  #listPath = "v1/sessions";
  /** What the page itself learned while a list was on its way: a session, or null for a deleted one. */
  #newer = new Map();

  async load(signal) {
    this.#newer.clear();
    const listed = await this.#list(signal);
    this.sessions = new Map(listed.map((session) => [session.id, session]));
    for (const [id, session] of this.#newer) {
      if (session) this.sessions.set(id, session);
      else this.sessions.delete(id);
    }
    for (const id of this.#samples.keys()) if (!this.sessions.has(id)) this.#samples.delete(id);
    for (const session of listed) if (!this.#newer.has(session.id)) this.#sample(session);
    this.dispatchEvent(new Event("change"));
  }

  async #list(signal) {
    try {
      const answer = await call("GET", this.#listPath, { signal });
      return answer.sessions ?? [answer];
    } catch (error) {
      // A token for one session can't list, so from now on ask for the one in the address.
      if (error.status !== 403 || !openSessionID() || this.#listPath !== "v1/sessions") throw error;
      this.#listPath += `/${openSessionID()}`;
      return this.#list(signal);
    }
  }

  put(session) {
    this.sessions.set(session.id, session);
    this.#newer.set(session.id, session);
    this.#sample(session);
    this.dispatchEvent(new Event("change"));
  }

  remove(id) {
    this.sessions.delete(id);
    this.#newer.set(id, null);
    this.dispatchEvent(new Event("change"));
  }

  /** A session's recent load, as { at, memory, cores }. `cores` is null until two samples tell. */
  trend(id) {
    return this.#samples.get(id) ?? [];
  }

  cpu(id) {
    return this.trend(id).at(-1)?.cores ?? null;
  }

  #sample(session) {
    if (!isAwake(session)) {
      this.#samples.delete(session.id);
      return;
    }
    const at = performance.now();
    const { cpu_seconds: seconds, memory_bytes: memory } = session.usage;
    const samples = this.trend(session.id).filter((sample) => at - sample.at <= TREND_MS);
    const base = samples.findLast((sample) => at - sample.at >= CPU_WINDOW_MS) ?? samples[0];
    const cores = base && at - base.at >= CPU_WINDOW_MS / 4 ? Math.max(0, ((seconds - base.seconds) * 1000) / (at - base.at)) : null;
    this.#samples.set(session.id, [...samples, { at, seconds, memory, cores }]);
  }
}
