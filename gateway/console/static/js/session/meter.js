import { h, setText, svg } from "../lib/dom.js";

const [WIDTH, HEIGHT] = [72, 28];

/** A figure, with a graph of its recent past. */
export function meter(label, format) {
  const value = h("strong");
  const limitText = h("span");
  const area = svg("path", { class: "area" });
  const line = svg("path", { class: "line" });

  /** `points` are [time, value]. The graph's height stands for at least `scale`. */
  function update(points, { scale, limit }) {
    setText(value, points.length ? format(points.at(-1)[1]) : "–");
    setText(limitText, limit ? ` of ${format(limit)}` : "");
    const trace = traceOf(points, Math.max(scale, ...points.map(([, amount]) => amount)) || 1);
    line.setAttribute("d", trace);
    area.setAttribute("d", trace && `${trace}V${HEIGHT}H0z`);
  }

  const graph = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, width: WIDTH, height: HEIGHT, "aria-hidden": "true" }, area, line);
  return { update, element: h("div.meter", h("span.caption", label), h("span.reading", value, limitText), graph) };
}

function traceOf(points, top) {
  if (!points.length) return "";
  const [[start], [end]] = [points[0], points.at(-1)];
  const place = ([at, amount]) => [(WIDTH * (at - start)) / (end - start || 1), HEIGHT - 2 - ((HEIGHT - 4) * amount) / top];
  return `M${points.map(place).join("L")}H${WIDTH}`;
}
