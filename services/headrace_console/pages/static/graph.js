// Pan, zoom and search in a graph, by pointer and by keyboard.

const [MARGIN_X, MARGIN_Y] = [28, 48]; // the top margin holds the tools
const [SMALLEST_OVERVIEW, SMALLEST_LEGIBLE, SMALLEST_READABLE] = [0.1, 0.3, 0.8];
const MOST_READ = 80; // a graph of more boxes opens as an overview
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export function attachGraph(figure) {
  const canvas = figure.querySelector(".canvas");
  const sheet = figure.querySelector(".sheet");
  const search = figure.querySelector("input");
  let [x, y, scale] = [0, 0, 1];
  let isPlacedByHand = false;

  function move(toX, toY, toScale = scale) {
    [x, y, scale] = [toX, toY, toScale];
    sheet.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    sheet.toggleAttribute("data-zoomed-out", scale < SMALLEST_LEGIBLE);
  }

  function zoom(factor, atX = canvas.clientWidth / 2, atY = canvas.clientHeight / 2) {
    const ratio = Math.min(2.5, Math.max(0.01, scale * factor)) / scale;
    move(atX - (atX - x) * ratio, atY - (atY - y) * ratio, scale * ratio);
    isPlacedByHand = true;
  }

  function fit(smallest = 0) {
    const [width, height] = [Number(sheet.dataset.width), Number(sheet.dataset.height)];
    const [roomX, roomY] = [canvas.clientWidth - 2 * MARGIN_X, canvas.clientHeight - 2 * MARGIN_Y];
    const fitting = Math.max(smallest, Math.min(1.1, roomX / width, roomY / height));
    const spare = (room, size) => Math.max(0, room - size * fitting) / 2;
    move(MARGIN_X + spare(roomX, width), MARGIN_Y + spare(roomY, height), fitting);
  }

  function reveal(box) {
    if (!box) return;
    const [at, view] = [box.getBoundingClientRect(), canvas.getBoundingClientRect()];
    const toMiddle = (start, end) =>
      at[start] >= view[start] && at[end] <= view[end]
        ? 0
        : (view[start] + view[end] - at[start] - at[end]) / 2;
    move(x + toMiddle("left", "right"), y + toMiddle("top", "bottom"));
  }

  function reposition() {
    const isToBeRead = sheet.querySelector("[aria-current]") || !sheet.querySelectorAll(".box")[MOST_READ];
    figure.style.setProperty("--needs", `${sheet.dataset.height * SMALLEST_READABLE + 2 * MARGIN_Y}px`);
    if (!isPlacedByHand) fit(isToBeRead ? SMALLEST_READABLE : SMALLEST_OVERVIEW);
    const byPriority = ["[aria-current]", ".failed", ".timed_out", ".running", ".waiting", ".box"];
    const candidates = isPlacedByHand ? byPriority.slice(0, 1) : byPriority;
    reveal(candidates.map((each) => sheet.querySelector(`.box${each}`)).find(Boolean));
  }

  function matches() {
    const text = search.value.trim().toLowerCase();
    const found = [];
    for (const box of sheet.querySelectorAll(".box")) {
      const isFound = box.dataset.name.toLowerCase().includes(text);
      box.toggleAttribute("data-dim", !isFound);
      if (isFound && text) found.push(box);
    }
    return found;
  }

  function highlightArrows(box) {
    for (const arrow of sheet.querySelectorAll(".arrow")) {
      const { from, to } = arrow.dataset;
      arrow.toggleAttribute("data-highlighted", [from, to].includes(box?.dataset.name));
    }
  }

  canvas.addEventListener("pointerdown", (down) => {
    if (down.button) return;
    const [fromX, fromY] = [x - down.clientX, y - down.clientY];
    const dragging = new AbortController();
    const options = { signal: dragging.signal };
    const drag = (event) => {
      if (Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) < 4) return;
      canvas.setPointerCapture(event.pointerId); // which also keeps the drag from being a click
      move(fromX + event.clientX, fromY + event.clientY);
      isPlacedByHand = true;
    };
    addEventListener("pointermove", drag, options);
    addEventListener("pointerup", () => dragging.abort(), options);
    addEventListener("pointercancel", () => dragging.abort(), options);
  });
  canvas.addEventListener("dragstart", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    // In a page that scrolls, the plain wheel stays the page's.
    const fillsWindow = figure.closest(".stage") && document.body.scrollHeight <= innerHeight;
    if (!event.ctrlKey && !event.metaKey && !fillsWindow) return;
    event.preventDefault();
    const view = canvas.getBoundingClientRect();
    zoom(0.998 ** event.deltaY, event.clientX - view.left, event.clientY - view.top);
  });

  const controls = { "+": () => zoom(1.25), "=": () => zoom(1.25), "-": () => zoom(0.8), 0: fit };
  figure.addEventListener("click", (event) => {
    controls[event.target.closest("[data-zoom]")?.dataset.zoom]?.();
  });
  canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    controls[event.key]?.();
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    move(x + 80 * ARROWS[event.key][0], y + 80 * ARROWS[event.key][1]);
    isPlacedByHand = true;
  });
  // Not a listener on the SVG element itself, which would make it a stop for the Tab key.
  canvas.addEventListener("focusin", ({ target }) => {
    if (target.matches("a:focus-visible")) {
      if (scale < SMALLEST_LEGIBLE) zoom(1 / scale);
      reveal(target);
    }
    highlightArrows(target.closest(".box"));
  });
  canvas.addEventListener("pointerover", ({ target }) => highlightArrows(target.closest(".box")));
  search.addEventListener("input", () => {
    const [first] = matches();
    if (first && scale < SMALLEST_READABLE) zoom(1 / scale);
    reveal(first);
  });
  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    matches()[0]?.focus();
  });

  new ResizeObserver(reposition).observe(canvas);
  new MutationObserver(reposition).observe(sheet, { attributeFilter: ["data-width", "data-height"] });
  reposition();
}
