import { root } from "../lib/address.js";
import { h } from "../lib/dom.js";

export const brand = () => h("div.brand", h("img", { src: new URL("console/logo.svg", root), alt: "" }), "Cellblock");
