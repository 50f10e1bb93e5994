import { namedTab } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { tabs } from "../lib/tabs.js";
import { detailsPanel } from "./details.js";
import { filesPanel } from "./files.js";
import { portsPanel } from "./ports.js";
import { treeView } from "./tree.js";
import { variablesPanel } from "./variables.js";

/** The chosen tab carries over from one session to the next. */
let selected = 0;

/** What stands beside the history: variables, files, ports and details, above the tree. */
export function inspector(api, { roster, actions, refresh, showCell }) {
  const panels = [variablesPanel(api, showCell), filesPanel(api), portsPanel(api, refresh), detailsPanel()];
  const named = panels.findIndex((panel) => panel.name.toLowerCase() === namedTab());
  if (named >= 0) selected = named;
  const tree = treeView(api, roster, actions, showCell);
  const tabList = tabs("Inspect", panels, selected, (index) => {
    selected = index;
    panels[index].opened?.();
    refresh();
  });
  return {
    element: h("aside.inspector", tabList, panels.map((panel) => panel.element), tree.element),
    update: (session, isStale) => Promise.all([panels[selected].update(session, isStale), tree.update(session, isStale)]),
    focus: () => tabList.children[selected].focus(),
  };
}
