// Keeps the control under the pointer in place through live updates, so that a click does what
// its user meant. It works for every section that draws with `show`, and keys its lists.

const ROWS = "button.row, tr[data-do]";
const CONTROLS = `#page :is(button, a, summary, ${ROWS})`;
const LINGER_MILLISECONDS = 500; // long enough to reach the next button

const pointer = {
  at: null, // [x, y]
  control: null, // the one that it last moved over
  leftAt: null, // when it moved off that one
  choseRow: false,
  acted: false,
};
const steady = { control: null, isBehind: false, gaveWay: false, offset: 0, timer: null };

function pointedControl() {
  const under = pointer.at && document.elementFromPoint(...pointer.at)?.closest(CONTROLS);
  if (under) return pointer.choseRow && under.matches(ROWS) ? null : under;
  const lingers = pointer.leftAt && performance.now() - pointer.leftAt < LINGER_MILLISECONDS;
  return lingers && !pointer.choseRow && pointer.control?.isConnected ? pointer.control : null;
}

/** Run `draw`, less the parts that would displace the pointed control. Those are drawn later. */
function drawSteadily(draw) {
  clearTimeout(steady.timer);
  const control = pointedControl();
  const top = control?.getBoundingClientRect().top;
  Object.assign(steady, { control, isBehind: false, gaveWay: false });
  try {
    draw();
  } finally {
    steady.control = null;
  }
  // Other parts may have grown or shrunk above it. What scrolling cannot make up, an offset does.
  const drift = () => Math.round(control.getBoundingClientRect().top - top);
  const stays = control?.checkVisibility() && !steady.gaveWay;
  if (stays && drift()) scrollBy(0, drift());
  steady.offset = stays ? steady.offset - drift() : 0;
  byId("page").style.top = `${steady.offset}px`;
  byId("behind").hidden = !steady.isBehind;
  if (steady.isBehind || steady.offset) drawOnceLeft(control, draw);
}

function drawOnceLeft(control, draw) {
  steady.timer = setTimeout(() => {
    if (pointedControl() === control) drawOnceLeft(control, draw);
    else drawSteadily(draw);
  }, LINGER_MILLISECONDS / 2);
}

function stopDrawingSteadily() {
  drawSteadily(() => {});
}

/** The user has changed the board, and expects to see that, even under the pointer. */
function expectChange(isExpected) {
  pointer.acted = isExpected;
}

/** Whether `show` must leave `parent` as it is for now. */
function mustWait(parent, nodes) {
  const { control } = steady;
  if (!control || parent === control || !parent.contains(control)) return false;
  if (keepsPlace(control, parent, nodes)) return false;
  if (pointer.acted) {
    pointer.acted = false;
    Object.assign(steady, { control: null, gaveWay: true });
    return false;
  }
  return (steady.isBehind = true);
}

/** Whether `nodes` have the same control, with the same things before it, as `parent` has. */
function keepsPlace(control, parent, nodes) {
  const old = [...parent.childNodes];
  const place = old.findIndex((node) => node.contains(control));
  const isAlike = (node, index) =>
    node.nodeName === nodes[index]?.nodeName && node.dataset?.key === nodes[index].dataset?.key;
  if (!old.slice(0, place + 1).every(isAlike)) return false;
  if (old[place] !== control) return keepsPlace(control, old[place], [...nodes[place].childNodes]);
  const meaning = (node) => JSON.stringify({ ...node.dataset });
  const words = (line) => line.map((node) => node.textContent).join();
  const isInLine = !control.matches(`${ROWS}, .link, a`); // so its neighbours' widths place it
  return meaning(control) === meaning(nodes[place]) && (!isInLine || words(old) === words(nodes));
}

function followPointer(event) {
  const control = event.target.closest(CONTROLS);
  pointer.at = [event.clientX, event.clientY];
  if (!control) pointer.leftAt ??= performance.now();
  else if (control === pointer.control) pointer.leftAt = null;
  else Object.assign(pointer, { control, leftAt: null, choseRow: false, acted: false });
}

document.addEventListener("pointermove", followPointer);
document.addEventListener("pointerdown", followPointer);
document.documentElement.addEventListener("pointerleave", () => (pointer.at = null));
// A pointer that rests on the row that it chose is aiming at nothing.
document.addEventListener(
  "click",
  (event) => (pointer.choseRow = Boolean(event.target.closest(CONTROLS)?.matches(ROWS))),
  { capture: true },
);
