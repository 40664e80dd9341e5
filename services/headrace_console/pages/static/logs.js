// Streams a log into its box, and searches it. A line is only ever put in as text.

import { listen } from "./listening.js";
import { clock } from "./times.js";

const MOST_KEPT = 200_000;
const MOST_SHOWN = 2_000;
const ALARMING = /^Traceback |^[\w.]*(Error|Exception)\b|\b(ERROR|CRITICAL|FATAL)\b/;
const TERMINAL_CODES = /\x1b\[[\d;?]*[A-Za-z]/g;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function marked(text, sought) {
  if (!sought) return [text];
  return text.split(sought).map((piece, at) => (at % 2 ? element("mark", "", piece) : piece));
}

export function attachLog(root, signal) {
  const box = root.querySelector(".lines");
  const search = root.querySelector("input");
  const ended = new AbortController();
  let [lines, found, total, drawn, sought, frame] = [[], [], 0, 0, null, 0];

  function rowsOf(line, before) {
    const isOwn = line.task === root.dataset.task;
    const row = element(
      "div",
      ALARMING.test(line.text) ? "line alarming" : "line",
      element("span", "", clock(new Date(line.time))),
      ...(isOwn ? [] : [element("span", "from", line.task)]),
      element("span", "", ...marked(line.text, sought)),
    );
    const isNewAttempt = isOwn && line.attempt !== (before?.attempt ?? 1);
    return isNewAttempt ? [element("div", "attempt", `Attempt ${line.attempt}`), row] : [row];
  }

  function draw() {
    frame = 0;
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
    const tally = sought ? `${count(found.length)} of ${among}` : all;
    root.querySelector("[data-tally]").textContent = tally + cut;
    box.dataset.empty = total ? "No line matches." : "Nothing has been printed.";
  }

  const matches = (line) => !sought || sought.test(line.text) || sought.test(line.task);

  function sift() {
    [found, drawn] = [lines.filter(matches), 0];
    frame ||= requestAnimationFrame(draw);
  }

  function add(line) {
    line.text = line.text.replace(TERMINAL_CODES, "");
    lines.push(line);
    total += 1;
    if (matches(line)) found.push(line);
    if (lines.length > 1.5 * MOST_KEPT) {
      lines = lines.slice(-MOST_KEPT);
      sift();
    }
    frame ||= requestAnimationFrame(draw);
  }

  function follow(source) {
    source.addEventListener("open", () => {
      [lines, total] = [[], 0]; // each connection sends the log from its start
      sift();
    });
    source.addEventListener("line", ({ data }) => add(JSON.parse(data)));
    source.addEventListener("end", () => {
      source.close();
      ended.abort();
    });
  }

  search.addEventListener("input", () => {
    const literal = search.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    sought = literal ? new RegExp(`(${literal})`, "i") : null;
    sift();
  });
  listen(root.dataset.log, follow, AbortSignal.any([signal, ended.signal]));
}
