import { token } from "../lib/address.js";
import { button, searchBox } from "../lib/controls.js";
import { h, setText } from "../lib/dom.js";
import { bytes, count, isAwake, percent, plural } from "../lib/format.js";
import { brand } from "./brand.js";
import { showKeys } from "./keys.js";
import { sessionList } from "./list.js";
import { switchTheme } from "./theme.js";

const searchText = ({ id, state, image, profile, node = "", labels }) =>
  [id, state, image, profile, node, ...Object.entries(labels).map((label) => label.join("="))].join(" ").toLowerCase();

function total(label) {
  const value = h("dd", "–");
  return { value, element: h("div", h("dt", label), value) };
}

/** The totals, the filter and the list of sessions. */
export function sidebar(roster, { onCreate, onSignOut }) {
  const list = sessionList(roster);
  const filter = searchBox("Filter sessions", draw);
  const [awake, memory, cpu] = ["Awake", "Memory", "CPU"].map(total);
  const tally = h("span.tally");

  function draw() {
    const all = [...roster.sessions.values()].reverse();
    const words = filter.input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (text) => words.every((word) => text.includes(word));
    const shown = words.length ? all.filter((session) => matches(searchText(session))) : all;
    const live = all.filter(isAwake);
    list.show(shown);
    setText(awake.value, count(live.length));
    setText(memory.value, bytes(live.reduce((sum, session) => sum + session.usage.memory_bytes, 0)));
    setText(cpu.value, percent(live.reduce((sum, session) => sum + (roster.cpu(session.id) ?? 0), 0)));
    setText(tally, (words.length ? `${count(shown.length)} of ` : "") + plural(all.length, "session"));
  }

  filter.input.addEventListener("keydown", (event) => {
    if (event.key === "Enter") list.openAtCursor();
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    list.element.focus();
  });
  roster.addEventListener("change", draw);

  const element = h(
    "nav.sidebar",
    { "aria-label": "Sessions" },
    h("header", brand(), button("New", onCreate, { icon: "plus", classes: ".primary" })),
    h("dl.totals", awake.element, memory.element, cpu.element),
    filter.element,
    list.element,
    h(
      "footer",
      tally,
      button("Keyboard", showKeys, { icon: "keys", classes: ".bare" }),
      button("Switch theme", switchTheme, { icon: "theme", classes: ".bare" }),
      token() && button("Sign out", () => onSignOut(), { icon: "signOut", classes: ".bare" }),
    ),
  );
  return { element, draw, list, filter: filter.input };
}
