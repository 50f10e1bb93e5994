import { h } from "../lib/dom.js";

const MAX_COLOURED = 8000;

const KEYWORDS =
  "False None True and as assert async await break class continue def del elif else except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";

// A string needs no end, so that no match ever backtracks.
const PYTHON = new RegExp(
  [
    /(?<comment>#.*)/.source,
    /(?<string>"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)/.source,
    `(?<keyword>\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b)`,
    /(?<literal>\b\d[\w.]*)/.source,
  ].join("|"),
  "g",
);

function colouredPython(code) {
  const parts = [];
  let from = 0;
  for (const { 0: token, index, groups } of code.matchAll(PYTHON)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    parts.push(code.slice(from, index), h(`span.${kind}`, token));
    from = index + token.length;
  }
  return [...parts, code.slice(from)];
}

export function codeView(code, language) {
  return h("pre.code", language === "python" && code.length <= MAX_COLOURED ? colouredPython(code) : code);
}
