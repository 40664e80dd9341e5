// Attaches scripts to graphs and logs as they come and go, and handles keyboard shortcuts.

import "./forms.js";
import { attachGraph } from "./graph.js";
import { attachLog } from "./logs.js";
import "./stray_clicks.js";
import { showTimes } from "./times.js";

const main = document.querySelector("main");
const PARTS = { "[data-graph]": attachGraph, "[data-log]": attachLog };
const attached = new Map();

function attachParts() {
  for (const [element, controller] of attached) {
    if (element.isConnected) continue;
    controller.abort();
    attached.delete(element);
  }
  for (const [selector, attach] of Object.entries(PARTS)) {
    for (const element of main.querySelectorAll(selector)) {
      if (attached.has(element)) continue;
      attached.set(element, new AbortController());
      attach(element, attached.get(element).signal);
    }
  }
}

let previousKey;
document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea, select");
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping || isChord || document.querySelector("dialog[open]")) return;
  const press = (selector) => document.querySelector(selector)?.click();
  if (previousKey === "g") {
    press(`[data-go="${CSS.escape(event.key)}"]`);
  } else if (event.key === "/") {
    event.preventDefault();
    [...main.querySelectorAll("input[type=search]")].at(-1)?.focus();
  } else if (event.key === "?") {
    press("[data-opens=keys]");
  } else if (event.key === "Escape") {
    main.querySelector(".box[aria-current]")?.focus();
    press("[data-escape]");
  }
  previousKey = event.key;
});

main.addEventListener("refreshed", attachParts);
showTimes(document);
attachParts();
