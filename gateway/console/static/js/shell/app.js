import { openSession, openSessionID } from "../lib/address.js";
import { button, emptyNote, report } from "../lib/controls.js";
import { fill, h, setText } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { Outbox } from "../session/outbox.js";
import { sessionView } from "../session/view.js";
import { createSession } from "./create.js";
import { bindKeys, showKeys } from "./keys.js";
import { Roster } from "./roster.js";
import { sidebar } from "./sidebar.js";

const LIST_MS = 2000;

/** The console of someone who is signed in: the sessions, beside the one that the address names. */
export function app(signal, onSignOut) {
  const roster = new Roster();
  const side = sidebar(roster, { onCreate: create, onSignOut });
  const main = h("main", { tabindex: -1 });
  const outage = h("p.banner.error", { role: "alert" });
  const element = h("div.app", { hidden: true }, outage, side.element, main);
  const outboxes = new Map(); // by session; kept here, so that no code outlives signing out
  let view = null;
  let createdID = null;

  function create() {
    return createSession((session) => {
      roster.put(session);
      openSession((createdID = session.id));
    });
  }

  function route() {
    const id = openSessionID();
    view?.close();
    if (id && !outboxes.has(id)) outboxes.set(id, new Outbox(id, signal));
    view = id && sessionView(id, roster, outboxes.get(id));
    document.title = "Cellblock";
    element.classList.toggle("has-session", Boolean(id));
    fill(main, view ? view.element : welcome(create));
    side.draw();
    side.list.reveal(id);
    if (id && id === createdID) view.focus("composer");
    else if (!document.activeElement.checkVisibility()) (id ? main : side.list.element).focus(); // a narrow page has hidden it
    createdID = null;
  }

  function inSidebar(target) {
    if (!target.checkVisibility()) {
      openSession(null);
      element.classList.remove("has-session");
    }
    target.focus();
  }

  poll(() => roster.load(signal), {
    signal,
    delay: () => LIST_MS,
    onOutcome(error) {
      setText(outage, error ? `${error.message} Trying again.` : "");
      if (!element.hidden) return;
      element.hidden = false; // only now is it known that the token will do
      route();
    },
  });
  addEventListener("hashchange", () => element.hidden || route(), { signal });
  signal.addEventListener("abort", () => view?.close());
  bindKeys(
    {
      "/": () => inSidebar(side.filter),
      s: () => inSidebar(side.list.element),
      n: () => create().catch(report),
      c: () => view?.focus("composer"),
      h: () => view?.focus("history"),
      v: () => view?.focus("inspector"),
      "?": showKeys,
    },
    signal,
  );
  return element;
}

function welcome(create) {
  return emptyNote(
    "Choose a session, or start one",
    h("p", "Each runs in a sandbox of its own. Looking at one that sleeps doesn't wake it."),
    button("New session", create, { icon: "plus" }),
    h("p", "Press ", h("kbd", "?"), " for the keyboard's shortcuts."),
  );
}
