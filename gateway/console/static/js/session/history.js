import { button, emptyNote } from "../lib/controls.js";
import { arrange, h } from "../lib/dom.js";
import { cellView } from "./cell.js";

const STEP = 25;
/** However long the history, no more cells than this are fetched or in the page. */
const MAX_CELLS = 75;
const NEAR_END_PX = 40;

/** A window on a session's history, above the element `queue`. It follows the newest cell until the user scrolls away. */
export function historyView(api, actions, pollNow, queue) {
  const list = h("ol.cells");
  const earlier = button("Show earlier cells", () => slide(-STEP), { icon: "up", classes: ".more" });
  const later = button("Show later cells", () => slide(STEP), { icon: "down", classes: ".more" });
  const newest = button("Newest", follow, { icon: "down", classes: ".newest" });
  const none = emptyNote("No cells yet", h("p", "What any client runs in this session shows here."));
  const content = h("div.content", earlier, none, list, later, queue);
  const scroller = h("section.scroller", { tabindex: 0, "aria-label": "History", onscroll }, content);
  for (const part of [earlier, later, newest, none]) part.hidden = true;

  const cells = new Map();
  let first = null; // the number at which the window starts
  let isFollowing = true;
  let target = null;
  let lastScrollTop = 0;

  function slide(by) {
    first = Math.max(1, first + by);
    isFollowing = false;
    pollNow();
  }

  function follow() {
    isFollowing = true;
    if (document.activeElement === newest) scroller.focus();
    keepAtEnd();
    pollNow();
  }

  function keepAtEnd() {
    if (isFollowing) scroller.scrollTop = scroller.scrollHeight;
    newest.hidden = isFollowing;
  }

  function onscroll() {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) isFollowing ||= later.hidden && target === null;
    else if (scrollTop < lastScrollTop) isFollowing = false; // growing content alone is no reason to stop
    lastScrollTop = scrollTop;
    newest.hidden = isFollowing;
  }

  async function fetchRange(from, to) {
    const executions = [];
    while (from <= to) {
      const page = await api.get(`/history?after=${from - 1}&before=${to + 1}`);
      executions.push(...page.executions);
      if (!page.more || !page.executions.length) break;
      from = page.executions.at(-1).number + 1;
    }
    return executions;
  }

  async function update(session, isStale) {
    const total = session.executions;
    if (first === null || (isFollowing && total - first >= MAX_CELLS + STEP)) first = Math.max(1, total - STEP + 1);
    if (isFollowing) first = Math.max(first, total - MAX_CELLS + 1);
    const [from, to, wanted] = [first, Math.min(total, first + MAX_CELLS - 1), target];
    // An ended cell can change too, as in a rollback, but that can wait until no cell runs.
    const isFinal = (number) => !(isStale && session.state !== "busy") && cells.get(number)?.isRunning === false;
    let start = from;
    while (start <= to && isFinal(start)) start++;
    const executions = await fetchRange(start, to);

    keepingPlace(from, to, () => {
      for (const number of cells.keys()) if (number < from || number > to) cells.delete(number);
      for (const execution of executions) {
        if (!cells.has(execution.number)) cells.set(execution.number, cellView(api, actions, execution.number, session.language));
        cells.get(execution.number).update(execution);
      }
      arrange(list, [...cells].sort(([a], [b]) => a - b).map(([, cell]) => cell.element));
      earlier.hidden = from === 1;
      later.hidden = to === total;
      none.hidden = total > 0;
    });
    if (wanted !== null && wanted === target) {
      target = null;
      cells.get(wanted)?.element.scrollIntoView({ block: "start" });
      cells.get(wanted)?.element.focus({ preventScroll: true });
    }
  }

  /** Runs `change` so that the cells that remain stay where they are on the screen. */
  function keepingPlace(from, to, change) {
    const anchor = (cells.get(from) ?? cells.get(Math.min(to, ...cells.keys())))?.element;
    const before = anchor?.getBoundingClientRect().top;
    change();
    if (anchor?.isConnected) scroller.scrollTop += anchor.getBoundingClientRect().top - before;
    keepAtEnd();
    lastScrollTop = scroller.scrollTop;
  }

  const sizes = new ResizeObserver(keepAtEnd);
  sizes.observe(content);
  sizes.observe(scroller);
  return {
    element: h("div.history", scroller, newest),
    update,
    follow,
    focus: () => scroller.focus(),
    goTo(number) {
      target = number;
      slide(cells.has(number) ? 0 : number - STEP - first);
    },
  };
}
