import { button, report, toast } from "../lib/controls.js";
import { h, setText } from "../lib/dom.js";

/** In place of the API's 30 seconds: someone who watches can interrupt. */
const TIMEOUT_SECONDS = 24 * 3600;
const MAX_ROWS = 12;

/** Code that was typed and not run, by session. */
const drafts = new Map();

/** The field in which a cell is written. Its outputs come through the history, like any client's. */
export function composer(api, { onSent, onEnded }) {
  const input = h("textarea", { "aria-label": "Code", spellcheck: "false", autocapitalize: "off", autocomplete: "off", oninput, onkeydown });
  const run = button("Run", submit, { icon: "run", classes: ".primary" });
  const status = h("span", { role: "status" });
  let timeout = TIMEOUT_SECONDS;
  let unfinished = 0;
  let sending = Promise.resolve();
  let following = Promise.resolve();

  function oninput() {
    input.rows = Math.min(MAX_ROWS, input.value.split("\n").length);
    if (input.value) drafts.set(api.id, input.value);
    else drafts.delete(api.id);
  }

  function setCode(code) {
    input.value = code;
    oninput();
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.isComposing || !(event.shiftKey || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    submit();
  }

  function submit() {
    const code = input.value;
    if (!code.trim()) return;
    setCode("");
    countUnfinished(1);
    sending = sending.then(() => send(code)); // in the order typed
  }

  async function send(code) {
    try {
      const { id } = await api.post("/execute", { code, timeout, background: true, max_output_bytes: 1024 });
      onSent();
      // One at a time, since a browser has only six connections to the gateway.
      following = following.then(() => awaitEnd(id)).catch(report).finally(() => countUnfinished(-1));
    } catch (error) {
      setCode([code, input.value].filter(Boolean).join("\n"));
      countUnfinished(-1);
      report(error);
    }
  }

  async function awaitEnd(id) {
    let result;
    do result = await api.get(`/executions/${id}?wait=20`);
    while (result.status === "queued" || result.status === "running");
    if (result.note && result.state !== "kept") toast(result.note, "error");
    onEnded();
  }

  function countUnfinished(change) {
    unfinished += change;
    setText(status, unfinished ? `${unfinished} running or queued` : "");
  }

  setCode(drafts.get(api.id) ?? "");
  return {
    element: h("div.composer", h("div.box", input, run), h("p.hint", status, h("span.chord", h("kbd", "Shift"), h("kbd", "Enter"), " runs"))),
    focus: () => input.focus(),
    update(session) {
      timeout = Math.min(TIMEOUT_SECONDS, session.limits.execution_seconds || Infinity);
      input.placeholder = session.state === "hibernated" ? "Run a cell to wake the session" : "Run a cell";
    },
  };
}
