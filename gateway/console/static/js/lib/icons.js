import { svg } from "./dom.js";

// Strokes on a 16 by 16 grid.
const PATHS = {
  back: "M10 3 5 8l5 5",
  checkpoint: "M4 14V2.5h8.5l-2 3 2 3H4",
  close: "m4 4 8 8m0-8-8 8",
  delete: "M2.5 4.5h11M6 4.5v-2h4v2m-6 0 .6 9h6.8l.6-9",
  down: "M8 3v10m-4-4 4 4 4-4",
  download: "M8 2v8M5 7l3 3 3-3M3 13.5h10",
  file: "M4 2h5l3.5 3.5V14H4zm5 0v3.5h3.5",
  folder: "M2 3.5h4L7.5 5H14v8H2z",
  fork: "M4.5 5.5v5m7-5c0 3.5-7 1.5-7 5M3 4a1.5 1.5 0 1 0 3 0 1.5 1.5 0 0 0-3 0m7 0a1.5 1.5 0 1 0 3 0 1.5 1.5 0 0 0-3 0m-7 8a1.5 1.5 0 1 0 3 0 1.5 1.5 0 0 0-3 0",
  hibernate: "M13.5 9.5A5.7 5.7 0 0 1 6.5 2.5a5.7 5.7 0 1 0 7 7",
  interrupt: "M4 4h8v8H4z",
  keys: "M1.5 4h13v8h-13zM4.5 7h0M7 7h0m2.2 0h0m2.3 0h0M5.5 9.7h5",
  options: "M2.5 5h11M2.5 11h11M6 3v4m4 2v4",
  plus: "M8 3v10M3 8h10",
  restart: "M13 8a5 5 0 1 1-1.7-3.8L13 5.7m0-3.2v3.2H9.8",
  rollback: "M5.5 3 2.5 6l3 3m-3-3h7a3.5 3.5 0 0 1 0 7H6",
  run: "M5 3v10l8-5z",
  search: "M2.5 7a4.5 4.5 0 1 0 9 0 4.5 4.5 0 0 0-9 0m7.8 3.3 3.2 3.2",
  signOut: "M6.5 2.5H3v11h3.5M7 8h7m-3-3 3 3-3 3",
  table: "M2 3h12v10H2zm0 3.5h12M6.5 3v10",
  take: "M8 13.5V6M5 9l3-3 3 3M3 2.5h10",
  theme: "M2.5 8a5.5 5.5 0 1 0 11 0 5.5 5.5 0 0 0-11 0M8 2.5v11M10 3v10m1.7-9v8",
  up: "M8 13V3M4 7l4-4 4 4",
};

export const icon = (name) => svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
