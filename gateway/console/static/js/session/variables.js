import { button, emptyNote, enable, searchBox } from "../lib/controls.js";
import { openDialog } from "../lib/dialog.js";
import { changeDetector, fill, h } from "../lib/dom.js";
import { bytes, clip, count } from "../lib/format.js";
import { tableView } from "../output/table.js";

const MAX_SHOWN = 200;
const FILTER_FROM = 12;
const PAGE_ROWS = 50;

const isTable = ({ dtype, columns, shape }) => Boolean(dtype || columns) && [1, 2].includes(shape?.length);
const valuesFirst = (a, b) => (b.kind === "value") - (a.kind === "value") || b.execution - a.execution;

/** A session's variables as the gateway remembers them, newest first. Only their rows need the kernel. */
export function variablesPanel(api, showCell) {
  const filter = searchBox("Filter variables", draw);
  const list = h("div");
  const hasChanged = changeDetector();
  let known = { tracked: true, variables: [] };
  let isAsleep = false;

  function row(variable) {
    const { name, kind, type, shape, size, preview, columns, execution } = variable;
    const rowsLabel = `${isAsleep ? "Wake and show" : "Show"} the rows of ${clip(name, 80)}`;
    return h(
      "li.variable",
      h("div.line", h("code.name", name), h("span.type", clip(type, 200), shape?.length > 0 && ` ${shape.slice(0, 8).map(count).join(" × ")}`)),
      kind === "value" && h("code.preview", clip(columns?.map((column) => column.name).join(", ") || preview, 400)),
      h(
        "div.side",
        isTable(variable) && button(rowsLabel, () => showRows(api, name), { icon: "table", classes: ".bare", key: `rows ${name}` }),
        size >= 1024 && h("span", bytes(size)),
        execution > 0 && button(`cell ${count(execution)}`, () => showCell(execution), { classes: ".link", key: `cell ${name}` }),
      ),
    );
  }

  function draw() {
    const wanted = filter.input.value.trim().toLowerCase();
    const found = known.variables.filter(({ name, type }) => `${name} ${type}`.toLowerCase().includes(wanted)).sort(valuesFirst);
    filter.element.hidden = known.variables.length < FILTER_FROM && !wanted;
    fill(
      list,
      known.unlisted && h("p.note", known.unlisted),
      h("ul", found.slice(0, MAX_SHOWN).map(row)),
      found.length > MAX_SHOWN && h("p.note", `${count(found.length - MAX_SHOWN)} more. Filter to find them.`),
      !found.length && emptyNote(known.tracked ? "No variables" : "This image doesn't track variables"),
    );
  }

  async function update(session, isStale) {
    if (!isStale) return;
    known = await api.get("/variables");
    isAsleep = session.state === "hibernated";
    if (hasChanged([known, isAsleep])) draw();
  }

  filter.element.hidden = true;
  return { name: "Variables", element: h("div.panel", filter.element, list), update };
}

async function showRows(api, name) {
  const content = h("div.viewed");
  const problem = h("span.problem", { role: "alert" });
  const turn = (by) => () => load(offset + by).catch((error) => fill(problem, error.message));
  const previous = button("Previous", turn(-PAGE_ROWS));
  const next = button("Next", () => turn(shownRows)());
  let offset = 0;
  let shownRows = 0;

  async function load(from) {
    from = Math.max(0, from);
    const { table } = await api.get(`/variables/${encodeURIComponent(name)}?offset=${from}&limit=${PAGE_ROWS}`);
    const view = tableView(table);
    if (!view) throw new Error(`${clip(name, 80)} can't be shown as a table.`);
    [offset, shownRows] = [from, table.rows.length];
    fill(content, view);
    fill(problem);
    enable(previous, offset > 0);
    enable(next, table.truncated?.rows);
  }

  await load(0);
  openDialog(clip(name, 120), [content, h("footer", problem, previous, next)], ".viewer");
}
