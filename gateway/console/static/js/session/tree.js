import { sessionLink } from "../lib/address.js";
import { sessionAPI } from "../lib/api.js";
import { button, stateDot } from "../lib/controls.js";
import { changeDetector, fill, h } from "../lib/dom.js";
import { bytes, count, moment, plural, sessionName, shortID } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { checkpointName } from "./actions.js";
import { familyTree, lineage } from "./family.js";

/** Of a session, only what the tree shows, so that a change in its load redraws nothing. */
const shownPart = (key, value) => (key === "session" ? [value.id, value.state, sessionName(value)] : value);

/** The session among its relatives, with its own checkpoints and those of its ancestors. */
export function treeView(api, roster, actions, showCell) {
  const body = h("div.body", { tabindex: -1 });
  const hasChanged = changeDetector();
  const checkpoints = new Map();

  function sessionRow(session) {
    const name = sessionName(session);
    const origin = session.parent && `from cell ${count(session.parent.execution)}`;
    const link = h(
      "a.node",
      { href: sessionLink(session.id), "data-key": session.id, "aria-current": session.id === api.id && "true", title: session.state },
      stateDot(session.state),
      h("span.name", name),
      h("span.detail", [name !== shortID(session.id) && shortID(session.id), origin].filter(Boolean).join(" · ")),
    );
    if (session.parent?.session !== api.id) return link;
    const take = button(`Take the state of ${shortID(session.id)}`, () => actions.take(session), { icon: "take", classes: ".bare", key: `take ${session.id}` });
    return h("div.offer", link, take);
  }

  function checkpointRow({ checkpoint, owner }) {
    const name = checkpointName(checkpoint);
    const key = (verb) => `${verb} ${checkpoint.id}`;
    const act = (label, glyph, action) => button(label, () => action(checkpoint), { icon: glyph, classes: ".bare", key: key(glyph) });
    const [isOwn, place] = [owner === api.id, `cell ${count(checkpoint.execution)}`];
    return h(
      "div.node.checkpoint",
      { title: `${moment(checkpoint.created)} · ${bytes(checkpoint.bytes)}` },
      icon("checkpoint"),
      h("span.name", name),
      h("span.detail", isOwn && checkpoint.execution > 0 ? button(place, () => showCell(checkpoint.execution), { classes: ".link", key: key("cell") }) : place),
      isOwn && [
        act(`Roll back to ${name}`, "rollback", actions.rollBack),
        act(`Fork from ${name}`, "fork", actions.fork),
        act(`Delete the checkpoint ${name}`, "delete", actions.deleteCheckpoint),
      ],
    );
  }

  function branch(node) {
    const below = [...node.children.map(branch), node.omitted > 0 && h("li", h("div.node", h("span.detail", `and ${plural(node.omitted, "more fork")}`)))];
    return h("li", node.session ? sessionRow(node.session) : checkpointRow(node), below.some(Boolean) && h("ul", below));
  }

  async function loadCheckpoints({ id }) {
    const answer = await sessionAPI(id, api.signal).get("/checkpoints").catch((error) => {
      if (error.status !== 404) throw error; // else it has just been deleted
    });
    checkpoints.set(id, answer?.checkpoints ?? []);
  }

  async function update(session, isStale) {
    const line = lineage(roster.sessions, session);
    // Ancestors are read when first met, and then only when the session is quiet.
    const isDue = ({ id }) => !checkpoints.has(id) || (isStale && (id === api.id || session.state !== "busy"));
    await Promise.all(line.filter(isDue).map(loadCheckpoints));
    const tree = familyTree(roster.sessions, line, checkpoints);
    if (!hasChanged(JSON.stringify(tree, shownPart))) return;
    const isFirst = !body.hasChildNodes();
    const hasForks = [...roster.sessions.values()].some(({ parent }) => parent?.session === api.id);
    const clear = hasForks && button("Delete its forks", actions.deleteForks, { classes: ".link.note", key: "delete forks" });
    fill(body, h("ul.tree", branch(tree)), clear, !tree.children.length && h("p.note", "Save a checkpoint to come back to, or fork to try two things at once."));
    if (isFirst) body.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  return { update, element: h("section.family", { "aria-label": "Checkpoints and forks" }, h("h2.caption", "Checkpoints and forks"), body) };
}
