// Shows each <time> in the viewer's zone, and keeps "ago" and running durations ticking.

const day = { month: "short", day: "numeric" };
const minute = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const second = { ...minute, second: "2-digit" };
const format = (options) => new Intl.DateTimeFormat(undefined, options).format;
const full = format({ year: "numeric", ...day, ...second, timeZoneName: "short" });
const thisYear = format({ ...day, ...second });
const otherYear = format({ year: "numeric", ...day, ...minute });
export const clock = format(second);

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

function span(seconds, parts) {
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0s";
  const counted = UNITS.slice(first, first + parts).map(([unit, size]) => {
    const count = Math.floor(seconds / size);
    seconds -= count * size;
    return count + unit;
  });
  return counted.join(" ");
}

const STYLES = {
  clock,
  moment: (time) => (time.getFullYear() === new Date().getFullYear() ? thisYear : otherYear)(time),
  elapsed: (time) => span((Date.now() - time) / 1000, 2),
  relative(time) {
    const seconds = (time - Date.now()) / 1000;
    if (seconds >= 1) return `in ${span(seconds, seconds > 3600 ? 2 : 1)}`;
    return seconds > -5 ? "just now" : `${span(-seconds, 1)} ago`;
  },
};

export function showTimes(root, selector = "time") {
  for (const element of root.querySelectorAll(selector)) {
    const time = new Date(element.dateTime);
    const text = STYLES[element.dataset.style](time);
    if (element.textContent !== text) element.textContent = text;
    element.title ||= full(time);
  }
}

setInterval(() => showTimes(document, "[data-style=relative], [data-style=elapsed]"), 1000);
