import { button, enable, stateDot } from "../lib/controls.js";
import { changeDetector, fill, h, setText } from "../lib/dom.js";
import { bytes, isAwake, percent, plural, sessionName, shortID } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { meter } from "./meter.js";

/** A session's name, state, load and buttons. */
export function header(actions, showPane) {
  const title = h("h1");
  const state = h("span.state", { role: "status" });
  const facts = h("p.facts");
  const reason = h("p.banner.error");
  const [memory, cpu] = [meter("Memory", bytes), meter("CPU", percent)];
  const hasNewState = changeDetector();

  const interrupt = button("Interrupt", actions.interrupt, { icon: "interrupt" });
  const hibernate = button("Hibernate", actions.hibernate, { icon: "hibernate" });
  const checkpoint = button("Checkpoint", actions.checkpoint, { icon: "checkpoint" });
  const fork = button("Fork", () => actions.fork(), { icon: "fork" });
  const forkWithOptions = button("Fork with options", actions.forkWithOptions, { icon: "options", classes: ".bare" });
  const restart = button("Restart", actions.restart, { icon: "restart" });
  const remove = button("Delete", actions.delete, { icon: "delete", classes: ".wary" });
  const panes = { history: button("History", () => showPane("history")), inspector: button("Inspect", () => showPane("inspector")) };

  function update(session, trend) {
    const { limits, usage } = session;
    setText(title, sessionName(session));
    if (hasNewState(session.state)) fill(state, stateDot(session.state), session.state);
    state.dataset.state = session.state;
    const parts = [shortID(session.id), session.image, plural(session.executions, "cell"), session.node && `on ${session.node}`];
    setText(facts, parts.filter(Boolean).join(" · "));
    setText(reason, session.reason ?? "");
    const pointsOf = (measure) => trend.map((sample) => [sample.at, sample[measure]]).filter(([, amount]) => amount !== null);
    memory.update(pointsOf("memory"), { scale: usage.memory_bytes * 1.5, limit: limits.memory_bytes });
    cpu.update(pointsOf("cores"), { scale: 1, limit: limits.cpus });
    enable(interrupt, session.state === "busy");
    enable(hibernate, isAwake(session));
    for (const needsKernel of [checkpoint, fork, forkWithOptions]) enable(needsKernel, session.state !== "dead");
  }

  const element = h(
    "header.top",
    h(
      "div.identity",
      h("a.button.bare.back", { href: "#", "aria-label": "All sessions" }, icon("back")),
      h("div.naming", h("div.title", title, state), facts),
      h("div.meters", memory.element, cpu.element),
    ),
    h(
      "div.toolbar",
      h("div.actions", { role: "group", "aria-label": "Actions" }, interrupt, checkpoint, fork, forkWithOptions, hibernate, restart, remove),
      h("div.switch", { role: "group", "aria-label": "Pane" }, Object.values(panes)),
    ),
    reason,
  );
  return {
    element,
    update,
    markPane(shown) {
      for (const [name, pane] of Object.entries(panes)) pane.ariaPressed = String(name === shown);
    },
  };
}
