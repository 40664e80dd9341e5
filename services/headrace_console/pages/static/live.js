// Keeps the page equal to what the server renders for its URL.

import { isListening, listen } from "./event_stream.js";
import { morph } from "./morph.js";
import { showTimes } from "./times.js";

const RECHECK_MS = 400;
const WITHOUT_STREAM_SECONDS = 1;
const main = document.querySelector("main");
const indicator = document.getElementById("connection");
let newest;
let shown;
let isWanted = false;
let isBusy = false;
let hasChanged = false;
let poll;

function showConnection(isLive) {
  const text = isLive ? "Live" : "Offline: retrying";
  if (indicator.textContent === text) return;
  [indicator.textContent, indicator.className] = [text, isLive ? "success" : "failed"];
}

async function fetchPage() {
  try {
    const response = await fetch(location.href, { headers: { accept: "text/html" } });
    if (response.status === 401) location.reload(); // which asks for a token
    else if (response.status < 500) return await response.text();
  } catch {
    // The server cannot be reached, and the indicator will say so.
  }
  return null;
}

function patch(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  showTimes(page);
  document.title = page.title;
  main.dispatchEvent(new Event("refreshing"));
  morph(main, page.querySelector("main"));
  main.dispatchEvent(new Event("refreshed"));
  shown = html;
}

// Gives false if the server could not be reached. Of several at once, only the newest counts.
export function refresh() {
  const own = fetchPage().then((html) => {
    if (own !== newest) return newest;
    showConnection(html !== null);
    if (html !== null && html !== shown) patch(html);
    return html !== null;
  });
  return (newest = own);
}

// One fetch at a time, then a pause as long as it took, so that a heavy page cannot flood the server.
async function keepUp(event) {
  isWanted = true;
  hasChanged ||= event?.type === "change";
  if (isBusy) return;
  isBusy = true;
  clearTimeout(poll);
  while (isWanted && !document.hidden) {
    isWanted = false;
    const began = performance.now();
    await refresh();
    await new Promise((resolve) => setTimeout(resolve, performance.now() - began));
  }
  isBusy = false;
  // No event announces some changes, such as to a runner's slots, so the page also polls.
  // Those changes may lag a little behind an event, so it polls soon after one.
  const seconds = Math.min(main.dataset.every, isListening() ? Infinity : WITHOUT_STREAM_SECONDS);
  poll = setTimeout(keepUp, hasChanged ? RECHECK_MS : 1000 * seconds);
  hasChanged = false;
}

export function go(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  return refresh();
}

addEventListener("popstate", async () => {
  await refresh();
  for (const input of main.querySelectorAll("[data-filter] input")) {
    input.value = new URLSearchParams(location.search).get(input.name) ?? "";
  }
});

// On a narrow screen, what was chosen is not beside the link to it.
function bringIntoView(element) {
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > 0.75 * innerHeight) element.scrollIntoView();
}

// A link to the same page with another query changes the page in place.
main.addEventListener("click", async (event) => {
  const link = event.target.closest("a[href]:not([download], [data-reload])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const url = new URL(link.getAttribute("href"), location.href);
  if (url.pathname !== location.pathname || url.hash) return;
  event.preventDefault();
  const list = link.closest("footer")?.parentElement;
  const isByKeyboard = event.detail === 0;
  const chosenBefore = main.querySelector("aside");
  await go(url);
  if (list?.getBoundingClientRect().top < 0) list.scrollIntoView();
  const chosen = main.querySelector("aside");
  if (chosen && chosen !== chosenBefore) bringIntoView(chosen);
  if (isByKeyboard && url.searchParams.has("task") && !link.matches(".fold, .panel a")) {
    main.querySelector(".panel")?.focus();
  }
});

// Back can bring a page out of the browser's memory, as it was when it was left.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

if (main.dataset.follows) listen(main.dataset.follows, keepUp);
