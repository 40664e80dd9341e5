// Streams a log into its box, and searches it. A line is only ever put in as text.

import { listen } from "./event_stream.js";
import { clock } from "./times.js";

const MOST_KEPT = 200_000;
const MOST_SHOWN = 2_000;
const ERROR_LINE = /^Traceback |^[\w.]*(Error|Exception)\b|\b(ERROR|CRITICAL|FATAL)\b/;
const TERMINAL_CODES = /\x1b\[[\d;?]*[A-Za-z]/g;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function marked(text, pattern) {
  if (!pattern) return [text];
  return text.split(pattern).map((piece, at) => (at % 2 ? element("mark", "", piece) : piece));
}

export function attachLog(root, signal) {
  const box = root.querySelector(".lines");
  const search = root.querySelector("input");
  const ended = new AbortController();
  let [lines, found, total, drawn, pattern, timer, restUntil] = [[], [], 0, 0, null, 0, 0];

  function rowsOf(line, before) {
    const isOwn = line.task === root.dataset.task;
    const row = element(
      "div",
      ERROR_LINE.test(line.text) ? "line error" : "line",
      element("span", "", clock(new Date(line.time))),
      ...(isOwn ? [] : [element("span", "from", line.task)]),
      element("span", "", ...marked(line.text, pattern)),
    );
    const isNewAttempt = isOwn && line.attempt !== (before?.attempt ?? 1);
    return isNewAttempt ? [element("div", "attempt", `Attempt ${line.attempt}`), row] : [row];
  }

  function draw() {
    const began = performance.now();
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    const from = Math.max(drawn, found.length - MOST_SHOWN);
    if (from > drawn || !drawn) box.replaceChildren();
    box.append(...found.slice(from).flatMap((line, at) => rowsOf(line, found[from + at - 1])));
    while (box.childElementCount > MOST_SHOWN) box.firstChild.remove();
    drawn = found.length;
    if (isAtEnd) box.scrollTop = box.scrollHeight;
    const count = (number) => number.toLocaleString("en");
    const all = `${count(total)} line${total === 1 ? "" : "s"}`;
    const among = total > lines.length ? `the last ${count(lines.length)} of ${all}` : all;
    const cut = found.length > MOST_SHOWN ? `, the last ${count(MOST_SHOWN)} shown` : "";
    const summary = pattern ? `${count(found.length)} of ${among}` : all;
    root.querySelector("[data-line-count]").textContent = summary + cut;
    box.dataset.empty = total ? "No line matches." : "Nothing has been printed.";
    [timer, restUntil] = [0, performance.now() + Math.min(500, 4 * (performance.now() - began))];
  }

  // Drawing at every chance would leave a long log no time to arrive.
  function drawSoon() {
    timer ||= setTimeout(draw, restUntil - performance.now());
  }

  const matches = (line) => !pattern || pattern.test(line.text) || pattern.test(line.task);

  function applySearch() {
    [found, drawn] = [lines.filter(matches), 0];
    drawSoon();
  }

  function add(line) {
    line.text = line.text.replace(TERMINAL_CODES, "");
    lines.push(line);
    total += 1;
    if (matches(line)) found.push(line);
    if (lines.length > 1.5 * MOST_KEPT) {
      lines = lines.slice(-MOST_KEPT);
      applySearch();
    }
    drawSoon();
  }

  function follow(source) {
    source.addEventListener("open", () => {
      [lines, total] = [[], 0]; // each connection sends the log from its start
      applySearch();
    });
    source.addEventListener("lines", ({ data }) => JSON.parse(data).forEach(add));
    source.addEventListener("end", () => {
      source.close();
      ended.abort();
    });
  }

  search.addEventListener("input", () => {
    const literal = search.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    pattern = literal ? new RegExp(`(${literal})`, "i") : null;
    applySearch();
  });
  listen(root.dataset.log, follow, AbortSignal.any([signal, ended.signal]));
}
