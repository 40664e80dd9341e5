// Follows a log in its box, and searches it. A line is only ever put in as text.
//
// The box holds a part of a long log, which moves as the reader scrolls. It polls, as a stream
// would take up one of the browser's few connections for as long as the run lasts.

import { LogLines } from "./log_lines.js";
import { clock } from "./times.js";

const MOST_DRAWN = 2_000;
const SCROLL_STEP = 500;
const POLL_MS = 500;
const ERROR_LINE = /^Traceback |^[\w.]*(Error|Exception)\b|\b(ERROR|CRITICAL|FATAL)\b/;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function marked(text, pattern) {
  if (!pattern) return [text];
  return text.split(pattern).map((piece, at) => (at % 2 ? element("mark", "", piece) : piece));
}

const count = (number) => number.toLocaleString("en");

export function attachLog(root, signal) {
  const box = root.querySelector(".lines");
  const search = root.querySelector("input");
  const toEnd = root.querySelector("[data-to-end]");
  const log = new LogLines();
  let drawn = new Map(); // each line in the box, with its row and the text that it had
  let [pattern, hasEarlier, hasLater, isLoaded, drawAfter] = [null, false, false, false, 0];
  let endTop; // where the end was last shown. A box that has only shrunk since is still there.

  const roomBelow = () => box.scrollHeight - box.scrollTop - box.clientHeight;
  const isAtEnd = () => !hasLater && (roomBelow() < 24 || box.scrollTop === endTop);

  function rowOf(line) {
    const row = element(
      "div",
      "line",
      element("span", "when", clock(new Date(line.time))),
      ...(line.task === root.dataset.task ? [] : [element("span", "from", line.task)]),
      element("span", "", ...marked(line.text.replaceAll("\r", ""), pattern)),
    );
    row.classList.toggle("error", ERROR_LINE.test(line.text));
    row.classList.toggle("context", pattern?.test(line.text) === false);
    return row;
  }

  function relate(row, line, before) {
    const isNewAttempt = line.task === root.dataset.task && line.attempt !== (before?.attempt ?? 1);
    if (isNewAttempt) row.dataset.attempt = line.attempt;
    row.classList.toggle("same-task", line.task === before?.task);
    row.classList.toggle("after-gap", line.number > before?.number + 1);
  }

  // A row that stays is not touched, so that a selection in it stays too.
  function drawRows(lines, from) {
    const wanted = new Map();
    lines.slice(from, from + MOST_DRAWN).forEach((line, at) => {
      const row = drawn.get(line)?.text === line.text ? drawn.get(line).row : rowOf(line);
      relate(row, line, lines[from + at - 1]);
      wanted.set(line, { row, text: line.text });
    });
    const anchor = [...wanted.values()].find(({ row }) => row.isConnected)?.row;
    const [anchorTop, scrollTop] = [anchor?.offsetTop, box.scrollTop];
    for (const [line, { row }] of drawn) if (wanted.get(line)?.row !== row) row.remove();
    let next = box.firstChild;
    for (const { row } of wanted.values()) {
      if (row === next) next = next.nextSibling;
      else box.insertBefore(row, next);
    }
    const shift = anchor ? anchor.offsetTop - anchorTop : 0;
    if (shift) box.scrollTop = scrollTop + shift;
    [drawn, hasEarlier, hasLater] = [wanted, from > 0, from + MOST_DRAWN < lines.length];
  }

  function showCounts(matches) {
    const { total, kept } = log;
    const all = `${count(total)} line${total === 1 ? "" : "s"}`;
    const among = total > kept.length ? `the last ${count(kept.length)} of ${all}` : all;
    root.querySelector("[data-line-count]").textContent = pattern ? `${count(matches)} of ${among}` : all;
    if (isLoaded) box.dataset.empty = total ? "No line matches." : "Nothing has been printed.";
  }

  // It shows the end, or else stays where it is, but for `step` lines.
  function draw({ showsEnd = isAtEnd(), step = 0 } = {}) {
    const began = performance.now();
    log.forgetOld((line) => !showsEnd && drawn.has(line));
    const [lines, matches] = pattern ? log.search(pattern) : [log.kept];
    const [top] = drawn.keys();
    const last = lines.length - MOST_DRAWN;
    const here = lines.findIndex((line) => line.number >= top?.number);
    drawRows(lines, Math.max(0, showsEnd ? last : Math.min(last, here + step)));
    if (showsEnd) box.scrollTop = box.scrollHeight;
    endTop = showsEnd ? box.scrollTop : undefined;
    toEnd.hidden = isAtEnd();
    showCounts(matches);
    drawAfter = performance.now() + 4 * (performance.now() - began);
  }

  async function fetchPieces(after) {
    const url = new URL(root.dataset.log, location.href);
    url.searchParams.set("after", after);
    const response = await fetch(url, { signal }).catch(() => null);
    return response?.ok ? response.json().catch(() => null) : null;
  }

  async function follow() {
    const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MS));
    let [after, endedInRepair] = [0, null];
    while (!signal.aborted) {
      const { repairs } = root.parentElement.dataset; // a repair adds to a log that had ended
      const isIdle = document.hidden || repairs === endedInRepair;
      const answer = isIdle ? null : await fetchPieces(after);
      if (answer) {
        const hasNews = !isLoaded || answer.next !== after;
        for (const piece of answer.pieces) log.add(piece);
        [after, endedInRepair] = [answer.next, answer.has_ended ? repairs : null];
        isLoaded ||= !answer.has_more;
        // Drawing at every chance would leave a long log no time to arrive.
        if (hasNews && (!answer.has_more || performance.now() > drawAfter)) draw();
      }
      if (!answer?.has_more) await pause();
    }
  }

  box.addEventListener("scroll", () => {
    if (hasEarlier && box.scrollTop < box.clientHeight) draw({ step: -SCROLL_STEP });
    else if (hasLater && roomBelow() < box.clientHeight) draw({ step: SCROLL_STEP });
    toEnd.hidden = isAtEnd();
  });
  toEnd.addEventListener("click", () => draw({ showsEnd: true }));
  search.addEventListener("input", () => {
    const literal = search.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    pattern = literal ? new RegExp(`(${literal})`, "i") : null;
    box.replaceChildren();
    drawn.clear();
    draw({ showsEnd: true });
  });
  new ResizeObserver(() => isLoaded && draw()).observe(box);
  follow();
}
