import { call } from "../lib/api.js";
import { field } from "../lib/controls.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";

const option = (value, text, selected) => h("option", { value, selected }, text);

/** Asks what session to start, and gives it to `onCreated`. */
export async function createSession(onCreated) {
  const [specs, { profiles }] = await Promise.all([call("GET", "api/kernelspecs"), call("GET", "v1/profiles")]);
  if (document.querySelector("dialog[open]")) return; // asked for twice
  const images = Object.values(specs.kernelspecs).map(({ name, spec }) => option(name, spec.display_name || name, name === specs.default));
  await ask({
    title: "New session",
    verb: "Start",
    fields: [
      field("Name (optional)", h("input", { name: "name", maxlength: 120, autocomplete: "off" })),
      field("Image", h("select", { name: "image" }, images)),
      field("Profile", h("select", { name: "profile" }, profiles.map((profile) => option(profile.name, profile.name, profile.default)))),
    ],
    async action({ name, image, profile }) {
      const labels = name.trim() ? { name: name.trim() } : {};
      onCreated(await call("POST", "v1/sessions", { body: { image, profile, labels } }));
    },
  });
}
