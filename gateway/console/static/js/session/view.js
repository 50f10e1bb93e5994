import { sessionAPI } from "../lib/api.js";
import { emptyNote } from "../lib/controls.js";
import { fill, h, setText } from "../lib/dom.js";
import { isAwake, sessionName } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { sessionActions } from "./actions.js";
import { composer } from "./composer.js";
import { header } from "./header.js";
import { historyView } from "./history.js";
import { inspector } from "./inspector.js";
import { queueView } from "./queue.js";

const POLL_MS = { busy: 400, starting: 400, idle: 1000, hibernated: 2000, dead: 2000 };
/** An erasure or a deleted checkpoint doesn't show in a session's description, so all is reread this often. */
const REREAD_MS = 10_000;

/** One session. It polls only routes that never wake a session. */
export function sessionView(id, roster, outbox) {
  const lifetime = new AbortController();
  const api = sessionAPI(id, lifetime.signal);
  let state = "idle";
  let stamp = null;
  let rereadAt = 0;

  const pollNow = poll(load, { signal: api.signal, delay: () => POLL_MS[state] ?? POLL_MS.idle, onOutcome });
  const actions = sessionActions(api, roster, refresh);
  const top = header(actions, showPane);
  const queue = queueView(api, refresh);
  const history = historyView(api, actions, pollNow, queue.element);
  const cell = composer(api, outbox, { onSent: () => history.follow(), onEnded: refresh });
  const side = inspector(api, { roster, actions, refresh, showCell });
  const problem = h("p.banner.error", { role: "alert" });
  const element = h("div.session", top.element, problem, h("div.panes", h("div.notebook", history.element, cell.element), side.element));

  function refresh() {
    stamp = null;
    pollNow();
  }

  function draw(session) {
    document.title = `${sessionName(session)} · Cellblock`;
    top.update(session, roster.trend(id));
    cell.update(session);
  }

  async function load() {
    const session = await api.get().catch(explainAbsence);
    roster.put(session);
    draw(session);
    state = session.state;
    const now = JSON.stringify([isAwake(session), state === "busy", session.executions, session.last_activity, session.last_saved]);
    const isStale = now !== stamp || performance.now() > rereadAt;
    stamp = now;
    if (isStale) rereadAt = performance.now() + REREAD_MS;
    await Promise.all([history.update(session, isStale), queue.update(session), side.update(session, isStale)]);
  }

  function explainAbsence(error) {
    if (error.status === 404) {
      lifetime.abort();
      roster.remove(id);
      fill(element, emptyNote("There is no such session", h("p", "It was deleted, or it is another tenant's."), h("a", { href: "#" }, "All sessions")));
    }
    throw error;
  }

  function onOutcome(error) {
    if (error) stamp = null;
    setText(problem, error && error.status !== 0 ? error.message : ""); // the app tells of a silent gateway
  }

  /** Chooses what a page shows that is too narrow for both panes. */
  function showPane(name) {
    element.dataset.pane = name;
    top.markPane(name);
  }

  function showCell(number) {
    showPane("history");
    history.goTo(number);
  }

  showPane("history");
  if (roster.sessions.has(id)) draw(roster.sessions.get(id));
  return {
    element,
    close: () => lifetime.abort(),
    focus(part) {
      showPane(part === "inspector" ? part : "history");
      ({ composer: cell, history, inspector: side })[part].focus();
    },
  };
}
