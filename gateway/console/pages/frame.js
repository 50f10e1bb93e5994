// Shows the HTML that the console sends, and reports its height. The frame's policy
// stops scripts and loads. What is removed here can open a connection in spite of it.
const CONNECTING = "script, link, meta, base, iframe, frame, fencedframe, object, embed, template";
const NAVIGATING = "a, area, form";

function defuse(html) {
  const inert = document.createElement("template");
  inert.innerHTML = html;
  const { content } = inert;
  // Methods come from the prototype, since a form's fields can shadow its own.
  const { remove, replaceWith } = Element.prototype;
  const childrenOf = Object.getOwnPropertyDescriptor(Node.prototype, "childNodes").get;
  for (const element of content.querySelectorAll(CONNECTING)) remove.call(element);
  for (const element of content.querySelectorAll(NAVIGATING)) replaceWith.apply(element, [...childrenOf.call(element)]);
  return content;
}

addEventListener("message", function show({ source, data }) {
  if (source !== parent) return;
  removeEventListener("message", show);
  const { body, documentElement: root } = document;
  body.append(defuse(data));
  const report = () => source.postMessage(Math.ceil(body.getBoundingClientRect().height) + innerHeight - root.clientHeight, "*");
  new ResizeObserver(report).observe(body);
  report();
});
