import { openSession, openSessionID } from "../lib/address.js";
import { stateDot } from "../lib/controls.js";
import { arrange, changeDetector, fill, h } from "../lib/dom.js";
import { ago, bytes, isAwake, percent, sessionName, shortID } from "../lib/format.js";
import { icon } from "../lib/icons.js";

const ROW_HEIGHT = 56;
const SPARE_ROWS = 6;

/** A list box of sessions. Only the rows in view exist, so its length costs nothing. */
export function sessionList(roster) {
  const track = h("div.track");
  const element = h("div.sessions", { role: "listbox", tabindex: 0, "aria-label": "Sessions", onscroll: draw, onkeydown }, track);
  let sessions = [];
  let rows = new Map();
  let cursorID = null;

  const cursor = () => Math.max(0, sessions.findIndex((session) => session.id === cursorID));

  function newRow(id) {
    const row = h("div.row", { role: "option", id: `session-${id}`, onclick: () => openSession((cursorID = id)) });
    row.style.height = `${ROW_HEIGHT}px`;
    return { row, hasChanged: changeDetector() };
  }

  function drawRow(index, isCursor) {
    const session = sessions[index];
    const entry = rows.get(session.id) ?? newRow(session.id);
    const facts = describe(session, roster.cpu(session.id));
    if (entry.hasChanged(facts)) fill(entry.row, rowContent(facts));
    Object.assign(entry.row, { ariaSelected: String(session.id === openSessionID()), ariaPosInSet: index + 1, ariaSetSize: sessions.length });
    entry.row.classList.toggle("cursor", isCursor);
    entry.row.style.top = `${index * ROW_HEIGHT}px`;
    return [session.id, entry];
  }

  function draw() {
    track.style.height = `${sessions.length * ROW_HEIGHT}px`;
    const first = Math.max(0, Math.floor(element.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(sessions.length, first + Math.ceil(element.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    const at = cursor();
    rows = new Map(sessions.slice(first, end).map((_, offset) => drawRow(first + offset, first + offset === at)));
    arrange(track, [...rows.values()].map(({ row }) => row));
    element.setAttribute("aria-activedescendant", rows.get(sessions[at]?.id)?.row.id ?? "");
  }

  function moveCursor(index) {
    index = Math.max(0, Math.min(sessions.length - 1, index));
    cursorID = sessions[index]?.id;
    const top = index * ROW_HEIGHT;
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, top + ROW_HEIGHT - element.clientHeight));
    draw();
  }

  function openAtCursor() {
    if (sessions.length) openSession(sessions[cursor()].id);
  }

  function onkeydown(event) {
    const page = Math.floor(element.clientHeight / ROW_HEIGHT);
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[event.key];
    if (step) moveCursor(cursor() + step);
    else if (event.key === "Enter" || event.key === " ") openAtCursor();
    else return;
    event.preventDefault();
  }

  new ResizeObserver(draw).observe(element);
  return {
    element,
    openAtCursor,
    show(shown) {
      sessions = shown;
      draw();
    },
    reveal(id) {
      const index = sessions.findIndex((session) => session.id === id);
      if (index >= 0) moveCursor(index);
    },
  };
}

function describe(session, cpu) {
  const name = sessionName(session);
  return {
    name,
    state: session.state,
    isFork: Boolean(session.parent),
    // Forks inherit the name, so the id tells them apart.
    detail: [session.state, name !== shortID(session.id) && shortID(session.id), session.node].filter(Boolean).join(" · "),
    memory: isAwake(session) ? bytes(session.usage.memory_bytes) : "",
    load: isAwake(session) ? `${cpu === null ? "–" : percent(cpu)} CPU` : ago(session.last_activity),
  };
}

function rowContent({ name, state, isFork, detail, memory, load }) {
  return [stateDot(state), h("span.name", h("span", name), isFork && icon("fork")), h("span.memory", memory), h("span.detail", detail), h("span.load", load)];
}
