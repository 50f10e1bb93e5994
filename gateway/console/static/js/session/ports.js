import { button, emptyNote } from "../lib/controls.js";
import { changeDetector, fill, h } from "../lib/dom.js";

/** A session's servers and open ports. Polling neither wakes it nor keeps it awake. */
export function portsPanel(api, refresh) {
  const element = h("div.panel.ports");
  const hasChanged = changeDetector();
  let wasComplete = false;

  const change = (action) => () => action().then(refresh);

  function row({ port, listening, url, public: isPublic }, { complete, all }) {
    const words = [complete && (listening ? "listening" : "nothing listening"), url ? (isPublic ? "public" : "private") : "closed"];
    const name = /^https?:/.test(url) ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer", "data-key": `open-${port}` }, `Port ${port}`) : `Port ${port}`;
    return h(
      "li",
      h("span.name", name),
      h("span.detail", words.filter(Boolean).join(", ")),
      !url && button("Open", change(() => api.post("/ports", { port })), { key: `open-${port}` }),
      url && !all && button(`Close port ${port}`, change(() => api.delete(`/ports/${port}`)), { icon: "close", classes: ".bare", key: `open-${port}` }),
    );
  }

  async function update(session) {
    const list = await api.get("/ports?wake=false").catch((error) => {
      if (error.status === 409) return { ports: [], refusal: error.message };
      throw error;
    });
    const isAsleep = session.state === "hibernated";
    if (!list.complete && wasComplete && !isAsleep) return; // it is only being saved
    wasComplete = list.complete;
    if (!hasChanged([list, isAsleep])) return;
    fill(
      element,
      h("ul", list.ports.map((port) => row(port, list))),
      list.all && h("p.note", `All ports are open, and ${list.all.public ? "public" : "private"}. `, button("Close all", change(() => api.delete("/ports/all")))),
      list.refusal && emptyNote("There are no ports", h("p", list.refusal)),
      list.complete && !list.ports.length && emptyNote("Nothing is listening", h("p", "A server that the session starts shows here.")),
      isAsleep && emptyNote("The session is asleep", h("p", "A request to an open port wakes it, unless it is paused."), button("Wake and list servers", change(() => api.get("/ports")))),
    );
  }

  return { name: "Ports", element, update };
}
