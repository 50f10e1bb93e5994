import { h } from "../lib/dom.js";
import { clip, count, plural } from "../lib/format.js";

const [MAX_ROWS, MAX_COLUMNS, MAX_LEVELS] = [50, 50, 8];
const MAX_CELL_CHARACTERS = 300;
const MAX_DECIMALS = 6;

const listOf = (value, most) => (Array.isArray(value) ? value.slice(0, most) : []);
const textOf = (value) => clip(typeof value === "string" ? value : (JSON.stringify(value) ?? ""), MAX_CELL_CHARACTERS);
const isNumeric = (column) => /^(u?int|float|decimal)/i.test(textOf(column?.dtype));

/** How many decimals show all of a column's numbers, so that their points line up. */
function decimalsOf(values) {
  const needed = (value) => String(Number(value.toFixed(MAX_DECIMALS))).split(".")[1]?.length ?? 0;
  return Math.min(MAX_DECIMALS, Math.max(0, ...values.filter(Number.isFinite).map(needed)));
}

/** The cells of one column. */
function cellsOf(tag, values, column) {
  const decimals = decimalsOf(values);
  return values.map((value) => {
    const exact = textOf(value);
    let text = textOf(column?.dtype).startsWith("date") ? exact.replace(/T00:00:00$/, "") : exact;
    if (Number.isFinite(value)) text = value !== 0 && Math.abs(value) < 1e-4 ? value.toExponential(2) : value.toFixed(decimals);
    return h(`${tag}${isNumeric(column) ? ".numeric" : ""}${value === null ? ".missing" : ""}`, { title: text !== exact && exact }, text);
  });
}

function heading(column) {
  return h(`th${isNumeric(column) ? ".numeric" : ""}`, { scope: "col" }, textOf(column?.name), h("small", textOf(column?.dtype)));
}

function extent({ shape, offset }, rows, columns) {
  const [allRows, allColumns = 1] = listOf(shape, 2).map((size) => (Number.isFinite(size) ? size : 0));
  const from = Number.isFinite(offset) ? offset : 0;
  const down = allRows > rows ? `Rows ${count(from + 1)} to ${count(from + rows)} of ${count(allRows)}` : plural(rows, "row");
  return `${down} · ${allColumns > columns ? `${count(columns)} of ` : ""}${plural(Math.max(allColumns, columns), "column")}`;
}

/** A table in the API's JSON form, or null. Code can send anything under that name, so no shape is assumed. */
export function tableView(table) {
  if (table?.version !== 1 || !Array.isArray(table.columns) || !Array.isArray(table.rows)) return null;
  const [levels, columns, rows] = [listOf(table.index_columns, MAX_LEVELS), listOf(table.columns, MAX_COLUMNS), listOf(table.rows, MAX_ROWS)];
  const cells = [
    ...levels.map((level, i) => cellsOf("th", rows.map((_, at) => table.index?.[at]?.[i]), level)),
    ...columns.map((column, i) => cellsOf("td", rows.map((row) => row?.[i]), column)),
  ];
  const line = (_, at) => h("tr", cells.map((column) => column[at]));
  return h(
    "figure.table",
    h("div.grid", { tabindex: 0 }, h("table", h("thead", h("tr", [...levels, ...columns].map(heading))), h("tbody", rows.map(line)))),
    h("figcaption", extent(table, rows.length, columns.length)),
  );
}
