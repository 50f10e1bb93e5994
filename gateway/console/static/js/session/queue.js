import { button, toast } from "../lib/controls.js";
import { arrange, h, setText } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { codeView } from "../output/code.js";

/** The cells that wait for their turn, from any client. Those that run are in the history. */
export function queueView(api, refresh) {
  const list = h("ol");
  const rest = h("p.hint");
  const element = h("section.queue", { tabindex: -1, "aria-label": "Queued cells", hidden: true }, list, rest);
  let rows = new Map();

  async function withdraw(id) {
    const result = await api.post(`/executions/${encodeURIComponent(id)}/cancel`);
    if (result.status === "cancelled" && result.execution_count === null) toast("Withdrawn before it began.");
    else toast("Its turn had come, so it ran at least in part.", "error");
    refresh();
  }

  function row(cell, language) {
    const isCut = new Blob([cell.code]).size < cell.code_bytes;
    const words = ["queued", cell.atomic && "atomic", cell.from_notebook && "notebook"].filter(Boolean);
    const marks = h("span.marks", { title: moment(cell.accepted) }, words.map((word) => h("span.mark", word)));
    const source = h("div.source", codeView(isCut ? `${cell.code}…` : cell.code, language));
    return h("li.input", source, h("div.status", marks, button("Withdraw", () => withdraw(cell.id))));
  }

  async function update(session) {
    const { executions, total } = session.queued ? await api.get("/executions") : { executions: [], total: 0 };
    const queued = executions.filter((cell) => cell.status === "queued");
    const hadFocus = element.contains(document.activeElement);
    rows = new Map(queued.map((cell) => [cell.id, rows.get(cell.id) ?? row(cell, session.language)]));
    arrange(list, [...rows.values()]);
    rest.hidden = total === executions.length;
    setText(rest, `${count(total - executions.length)} more wait behind these.`);
    element.hidden = !queued.length;
    if (hadFocus && !element.contains(document.activeElement)) (element.hidden ? element.parentElement.closest("[tabindex]") : element).focus({ preventScroll: true });
  }

  return { element, update };
}
