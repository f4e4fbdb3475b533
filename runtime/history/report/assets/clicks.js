// Turns a click into its action, once.

const REPEATABLE_ACTIONS = ["moveToMatch", "theme"];
let firstClicked = null; // the control that began the latest run of clicks

// The first click may have opened a dialog, closed a form or moved a list, and so put another
// control under the second.
document.addEventListener(
  "click",
  (event) => {
    const control = event.target.closest("button, a, [data-do]");
    if (event.detail <= 1) firstClicked = control;
    const mayRepeat = !control || REPEATABLE_ACTIONS.includes(control.dataset.do);
    if (event.detail <= 1 || (control === firstClicked && mayRepeat)) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

// So may a key that is held down.
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && !event.target.matches("textarea, [type=search]"))
    event.preventDefault();
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-do]");
  if (target) actions[target.dataset.do]({ ...target.dataset });
});
