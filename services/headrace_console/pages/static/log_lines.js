// Puts the pieces of tasks' output together as the lines that a terminal would show.

const MOST_KEPT = 200_000;
const LONGEST_LINE = 2 ** 20;
const CONTEXT = 3;
const TERMINAL_CODES = /\x1b\[[\d;?]*[A-Za-z]/g;
const OVERWRITTEN = /^.*\r(?=[^\r])/s; // as by each step of a progress bar

export class LogLines {
  kept = [];
  total = 0;
  #attempts = new Map();

  add({ time, task, attempt, position, text }) {
    const key = `${attempt} ${task}`;
    const before = this.#attempts.get(key);
    if (position <= before?.position) return; // a runner sent it again after an outage
    let line = before?.unfinished;
    text.split("\n").forEach((part, at, parts) => {
      const isLast = at === parts.length - 1;
      if (isLast && !part) return;
      if (!line) this.kept.push((line = { number: ++this.total, time, task, attempt, text: "" }));
      line.text = (line.text + part).replace(TERMINAL_CODES, "").replace(OVERWRITTEN, "");
      if (!isLast || line.text.length > LONGEST_LINE) line = undefined;
    });
    this.#attempts.set(key, { position, unfinished: line });
  }

  forgetOld(isBeingRead) {
    if (this.kept.length <= 1.5 * MOST_KEPT) return;
    this.kept = this.kept.filter((line) => line.number > this.total - MOST_KEPT || isBeingRead(line));
  }

  // The lines that match, with those around them, and how many match.
  search(pattern) {
    const found = [];
    let [matches, next] = [0, 0];
    this.kept.forEach((line, at) => {
      if (!pattern.test(line.text)) return;
      found.push(...this.kept.slice(Math.max(next, at - CONTEXT), at + CONTEXT + 1));
      [matches, next] = [matches + 1, at + CONTEXT + 1];
    });
    return [found, matches];
  }
}
