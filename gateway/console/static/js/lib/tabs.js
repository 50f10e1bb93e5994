import { h } from "./dom.js";

/** Tabs over `panels`, each { name, element }. `onSelect` hears the user's choices. */
export function tabs(label, panels, selected, onSelect) {
  const buttons = panels.map(({ name, element }, index) => {
    Object.assign(element, { id: `panel-${name}`, role: "tabpanel", ariaLabel: name, tabIndex: -1 });
    return h("button", { type: "button", role: "tab", "aria-controls": element.id, onclick: () => choose(index) }, name);
  });

  function mark() {
    buttons.forEach((tab, index) => {
      tab.ariaSelected = String(index === selected);
      tab.tabIndex = index === selected ? 0 : -1;
      panels[index].element.hidden = index !== selected;
    });
  }

  function choose(index) {
    selected = index;
    mark();
    buttons[index].focus();
    onSelect(index);
  }

  function onkeydown(event) {
    const index = { ArrowLeft: selected - 1, ArrowRight: selected + 1, Home: 0, End: -1 }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    choose((index + panels.length) % panels.length);
  }

  mark();
  return h("div.tabs", { role: "tablist", "aria-label": label, onkeydown }, buttons);
}
