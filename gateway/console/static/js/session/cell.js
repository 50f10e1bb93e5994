import { button } from "../lib/controls.js";
import { arrange, changeDetector, download, fill, h, setText } from "../lib/dom.js";
import { count, duration, moment } from "../lib/format.js";
import { codeView } from "../output/code.js";
import { outputView } from "../output/output.js";

const OUTPUT_STEP = 30;

/** One execution. An output is redrawn only when it has changed. */
export function cellView(api, actions, number, language) {
  const source = h("div.source");
  const timing = h("span.timing");
  const marks = h("span.marks");
  const steps = h(
    "span.steps",
    button(`Go back to before cell ${count(number)}`, () => actions.undo(number), { icon: "rollback", classes: ".bare" }),
    button(`Fork from before cell ${count(number)}`, () => actions.forkBefore(number), { icon: "fork", classes: ".bare" }),
  );
  const outputs = h("div.outputs");
  const footer = h("div.rest");
  const element = h("li.cell", { tabindex: -1, "data-number": number }, h("span.number", count(number)), h("div.input", source, h("div.status", marks, timing, steps)), outputs, footer);
  const [hasNewCode, hasNewMarks, hasNewFooter] = [changeDetector(), changeDetector(), changeDetector()];
  let drawn = [];
  let mostOutputs = OUTPUT_STEP;
  let latest;

  async function save() {
    download(`cell-${number}.json`, await (await api.open(`/history/${number}`)).blob());
  }

  function showMore() {
    mostOutputs += OUTPUT_STEP;
    update(latest);
  }

  function drawOutputs(all) {
    drawn = all.slice(0, mostOutputs).map((output, index) => {
      const json = JSON.stringify(output);
      return drawn[index]?.json === json ? drawn[index] : { json, element: outputView(output, api) };
    });
    arrange(outputs, drawn.map((output) => output.element));
  }

  function update(execution) {
    const { status, code, erased, undone, undoable, silent } = (latest = execution);
    view.isRunning = status === "running";
    element.dataset.status = status;
    element.classList.toggle("undone", Boolean(undone));
    steps.hidden = !undoable;
    if (hasNewCode([code, erased])) fill(source, erased ? h("em", "Erased") : codeView(code, language));
    const words = [status !== "ok" && status, undone && "undone", silent && "silent"].filter(Boolean);
    if (hasNewMarks(words)) fill(marks, words.map((word) => h("span.mark", { "data-mark": word }, word)));
    setText(timing, duration(view.isRunning ? Math.max(0, Date.now() - Date.parse(execution.started)) : execution.duration_ms));
    timing.title = moment(execution.started);

    const all = withFailure(execution);
    drawOutputs(all);
    const [hidden, isCut] = [all.length - drawn.length, Boolean(execution.more_outputs || execution.blob)];
    if (!hasNewFooter([hidden, isCut])) return;
    fill(
      footer,
      hidden > 0 && button(`Show more outputs (${count(hidden)} left)`, showMore, { key: "more" }),
      isCut && button("Too large to show whole: download", save, { icon: "download", key: "save" }),
    );
  }

  const view = { element, update, isRunning: true };
  return view;
}

/** A cell's outputs, with its error if none of them tells it. */
function withFailure({ outputs, error }) {
  if (!error || outputs.some((output) => output.output_type === "error")) return outputs;
  return [...outputs, { output_type: "error", ename: error.name, evalue: error.value, traceback: error.traceback }];
}
