import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";

/** Of longer text, the head and the tail show. */
const [END_CHARACTERS, END_LINES] = [5000, 25];
const MAX_CHARACTERS = 500_000;
const MAX_SPANS = 2000;

// A control sequence, with its numbers and last letter; or an operating-system command.
const ESCAPE = /\x1b(?:\[([0-9;:?]{0,64})([@-~])|\][^\x07\x1b]{0,2048}(?:\x07|\x1b\\))/g;

/** Applies an SGR sequence. Only bold and the basic colours are kept, so that text stays legible in both themes. */
function restyle({ colour, isBold }, numbers) {
  const codes = numbers.split(";").map(Number);
  for (let i = 0; i < codes.length; i++) {
    const code = codes[i];
    if (code === 0) [colour, isBold] = [null, false];
    else if (code === 1 || code === 22) isBold = code === 1;
    else if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) colour = code % 10;
    else if (code === 38 || code === 39) colour = null;
    if (code === 38 || code === 48) i += codes[i + 1] === 5 ? 2 : 4;
  }
  return { colour, isBold };
}

function coloured(text) {
  const parts = [];
  let style = { colour: null, isBold: false };
  let from = 0;
  for (const { 0: sequence, 1: numbers, 2: letter, index } of text.matchAll(ESCAPE)) {
    if (parts.length >= MAX_SPANS) break;
    if (index > from) parts.push(span(text.slice(from, index), style));
    if (letter === "m") style = restyle(style, numbers);
    from = index + sequence.length;
  }
  return [...parts, span(text.slice(from).replace(ESCAPE, ""), style)];
}

function span(text, { colour, isBold }) {
  return colour === null && !isBold ? text : h(`span${colour === null ? "" : `.ansi-${colour}`}${isBold ? ".bold" : ""}`, text);
}

/** Text as a terminal would colour it. The middle of a long one waits behind a button. */
export function textView(text, classes = "") {
  text = text.replace(/\n$/, "");
  const element = h(`pre.text${classes}`);

  function draw(head, tail, canExpand) {
    const omitted = text.length - head.length - tail.length;
    if (omitted <= 0) return element.replaceChildren(...coloured(text));
    const words = `${count(omitted)} more characters`;
    const gap = canExpand ? h("button.gap", { type: "button", onclick: expand }, `Show ${words}`) : h("span.gap", `${words} are left out`);
    element.replaceChildren(...coloured(head), gap, ...coloured(tail));
  }

  function expand() {
    draw(text.slice(0, MAX_CHARACTERS / 2), text.slice(-MAX_CHARACTERS / 2), false);
    element.tabIndex = -1;
    element.focus({ preventScroll: true });
  }

  draw(text.slice(0, END_CHARACTERS).split("\n", END_LINES).join("\n"), text.slice(-END_CHARACTERS).split("\n").slice(-END_LINES).join("\n"), true);
  return element;
}
