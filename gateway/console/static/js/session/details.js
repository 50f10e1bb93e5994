import { changeDetector, fill, h } from "../lib/dom.js";
import { bytes, count, duration, moment } from "../lib/format.js";

function limitText(name, value) {
  if (name.endsWith("bytes_per_second")) return `${bytes(value)}/s`;
  if (name.endsWith("bytes")) return bytes(value);
  return name.endsWith("seconds") ? duration(value * 1000) : count(value);
}

function groupsOf(session) {
  const { last_saved: saved, network, tuning } = session;
  return {
    Session: [
      ["Id", session.id],
      ["Node", session.node],
      ["Image", session.image],
      ["Tuning", tuning && (tuning.on ? "On" : `Off: ${tuning.reason}`)],
      ["Profile", session.profile],
      ["Network", network.allow?.join(", ") || "None"],
      ["Workspace", session.workspace],
      ["Data sets", session.data_sets?.join(", ")],
      ["Connections", count(session.connections)],
      ["CPU time", duration(Math.round(session.usage.cpu_seconds * 10) * 100)],
      ["Created", moment(session.created)],
      ["Last used", moment(session.last_activity)],
      ["Last saved", saved && `${moment(saved.created)}, after cell ${count(saved.execution)}`],
      ["Expires", session.expires && moment(session.expires)],
      ["Kept awake", session.keep_awake && "Yes"],
    ].filter(([, value]) => value),
    Labels: Object.entries(session.labels),
    Limits: Object.entries(session.limits).map(([name, value]) => [name, limitText(name, value)]),
  };
}

export function detailsPanel() {
  const element = h("div.panel.details");
  const hasChanged = changeDetector();
  function update(session) {
    const groups = Object.entries(groupsOf(session)).filter(([, rows]) => rows.length);
    if (!hasChanged(groups)) return;
    fill(element, groups.map(([title, rows]) => [h("h2.caption", title), h("dl", rows.map(([name, value]) => [h("dt", name), h("dd", value)]))]));
  }
  return { name: "Details", element, update };
}
