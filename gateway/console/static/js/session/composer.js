import { button, toast } from "../lib/controls.js";
import { h, setText } from "../lib/dom.js";

/** In place of the API's 30 seconds: someone who watches can interrupt. */
const TIMEOUT_SECONDS = 24 * 3600;
const MAX_ROWS = 12;

/** The field in which a cell is written. Its outputs come through the history, like any client's. */
export function composer(api, outbox, { onSent, onEnded }) {
  const input = h("textarea", { "aria-label": "Code", spellcheck: "false", autocapitalize: "off", autocomplete: "off", oninput, onkeydown });
  const run = button("Run", submit, { icon: "run", classes: ".primary" });
  const status = h("span", { role: "status" });
  let timeout = TIMEOUT_SECONDS;

  function oninput() {
    outbox.draft = input.value;
    draw();
  }

  function draw() {
    if (input.value !== outbox.draft) input.value = outbox.draft;
    input.rows = Math.min(MAX_ROWS, input.value.split("\n").length);
    setText(status, outbox.unfinished ? `${outbox.unfinished} running or queued` : "");
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.isComposing || !(event.shiftKey || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    submit();
  }

  function submit() {
    outbox.submit(timeout, { onSent, awaitEnd });
  }

  async function awaitEnd(id) {
    let result;
    do result = await api.get(`/executions/${id}?wait=20`);
    while (result.status === "queued" || result.status === "running");
    if (result.note && result.state !== "kept") toast(result.note, "error");
    onEnded();
  }

  outbox.onChange = draw;
  draw();
  return {
    element: h("div.composer", h("div.box", input, run), h("p.hint", status, h("span.chord", h("kbd", "Shift"), h("kbd", "Enter"), " runs"))),
    focus: () => input.focus(),
    update(session) {
      timeout = Math.min(TIMEOUT_SECONDS, session.limits.execution_seconds || Infinity);
      input.placeholder = session.state === "hibernated" ? "Run a cell to wake the session" : "Run a cell";
    },
  };
}
