// Keeps a click from pressing a button that the person was not aiming at.

const REACTION_MS = 700;
const BUTTONS = "[data-post] button";
const main = document.querySelector("main");
let beganOnAction = false;
let placesBefore = [];

// The second click of a double click lands on whatever the first one has brought there.
function ignoreRepeatedClick(event) {
  const isOnAction = event.target.closest(`${BUTTONS}, [data-opens]`) !== null;
  if (event.detail <= 1) {
    beganOnAction = isOnAction;
  } else if (beganOnAction || isOnAction) {
    event.preventDefault();
    event.stopPropagation();
  }
}

function places() {
  return [...main.querySelectorAll(BUTTONS)].map((button) => {
    const { post, about } = button.form.dataset;
    return { button, action: `${post} ${about}`, box: button.getBoundingClientRect() };
  });
}

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

// A button that has just taken another's place is off for as long as it takes to notice that.
function holdReplacements() {
  for (const now of places()) {
    const isReplaced = (before) =>
      overlap(before.box, now.box) && (before.button !== now.button || before.action !== now.action);
    if (!placesBefore.some(isReplaced)) continue;
    now.button.ariaDisabled = "true";
    setTimeout(() => (now.button.ariaDisabled = null), REACTION_MS);
  }
}

addEventListener("click", ignoreRepeatedClick, { capture: true });
addEventListener("keydown", (event) => {
  const isHeldEnter = event.repeat && event.key === "Enter";
  if (isHeldEnter && event.target.matches("button, input")) event.preventDefault();
});
main.addEventListener("refreshing", () => (placesBefore = places()));
main.addEventListener("refreshed", holdReplacements);
