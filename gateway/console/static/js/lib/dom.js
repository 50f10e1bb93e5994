/**
 * Makes an element from "tag.class.class", optional attributes, and children.
 * A string is always text. An attribute named on… is a listener.
 */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(rest));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Replaces children. The focus goes on to the new element with the same data-key, or else the container. */
export function fill(container, ...children) {
  const focused = container.contains(document.activeElement) ? document.activeElement : null;
  container.replaceChildren(...present(children));
  if (!focused || focused === document.activeElement) return;
  const heir = [...container.querySelectorAll("[data-key]")].find((element) => element.dataset.key === focused.dataset.key);
  (heir ?? container.closest("[tabindex]"))?.focus({ preventScroll: true });
}

/** Makes `wanted` the children without moving those that stay, since a frame reloads when moved. */
export function arrange(container, wanted) {
  const kept = new Set(wanted);
  for (const child of [...container.children]) if (!kept.has(child)) child.remove();
  let next = container.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else container.insertBefore(child, next);
  }
}

/** Returns a test of whether a value differs from the one it was given last. */
export function changeDetector() {
  let last;
  return (value) => last !== (last = JSON.stringify(value));
}

/** Leaves equal text alone, so that the user's selection survives. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function download(name, blob) {
  // As bytes, so that not even opening the URL could run it in this origin.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
