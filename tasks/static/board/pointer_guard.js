// Keeps a click from reaching a control that the user did not aim at.

const GUARD_DURATION_MS = 600;  // Longer than a double-click, and than a person's reaction time.
const MIN_MOVE_PX = 4;
const BUTTON_SELECTOR = "#main form[hx-post] :is(button, .option)";
const CONTROL_SELECTOR = `${BUTTON_SELECTOR}, #main [draggable=true]`;
let pointer = null;  // The position of the mouse, unless the keyboard or a touch screen was used last.
let heldList = null;  // The list whose items are kept in position, because the mouse is over it.
let submittedList = null;  // The list in which the user submitted a form, until the mouse leaves it.

// An animation needs no timer, and a morph does not remove it.
const guardControl = (control) => control.animate({ pointerEvents: ["none", "none"] }, GUARD_DURATION_MS);
export const guardAllControls = () => document.querySelectorAll(CONTROL_SELECTOR).forEach(guardControl);

function measureControls() {
  const getState = (control) => [control.getBoundingClientRect(), control.closest("[data-version]")?.dataset.version];
  return new Map([...document.querySelectorAll(CONTROL_SELECTOR)].map((control) => [control, getState(control)]));
}

// Calls `update`, and guards each control that it adds, moves or gives another version.
export function guardChangedControls(update) {
  const oldStates = measureControls();
  update();
  for (const [control, [rect, version]] of measureControls()) {
    const [oldRect, oldVersion] = oldStates.get(control) ?? [];
    const isUnchanged = oldRect && version === oldVersion && Math.hypot(rect.x - oldRect.x, rect.y - oldRect.y) < MIN_MOVE_PX;
    if (!isUnchanged) guardControl(control);
  }
}

function containsPointer(element) {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  return pointer !== null && left <= pointer.x && pointer.x <= right && top <= pointer.y && pointer.y <= bottom;
}

// Edits `newRoot` so that the items of a list, down to the mouse, stay in position: a removed item leaves a spacer, and
// a new one comes after them. Returns the function to call after the morph.
export function holdListUnderPointer(newRoot, isKeptByMorph) {
  const list = [...document.querySelectorAll("[data-morph-list]")].find(containsPointer);
  const newList = list && newRoot.querySelector(list.id ? `#${list.id}` : `#${list.parentElement.id} > [data-morph-list]`);
  if (!newList) return () => {};
  heldList = list;
  if (list.hasAttribute("data-chronological")) {
    if (list !== submittedList) withholdNewItems(list, newList);
    return () => {};
  }
  const newItemsById = new Map([...newList.children].map((item) => [item.id, item]));
  const heights = new Map();
  const heldItems = [];
  for (const item of list.children) {
    const { top, height } = item.getBoundingClientRect();
    if (top > pointer.y) break;
    if (!item.id || item.matches(".empty-state, .empty-inbox") || (!newItemsById.has(item.id) && isKeptByMorph(item))) continue;
    const newItem = newItemsById.get(item.id) ?? createSpacer(item);
    heldItems.push(newItem);
    heights.set(newItem.id, height);
  }
  newList.prepend(...heldItems);
  // The Content Security Policy forbids a `style` attribute, which the morph would copy, but not this assignment.
  return () => heights.forEach((height, id) => (document.getElementById(id).style.minHeight = `${height}px`));
}

// Where the order matters, a new item appears once the mouse has left the list.
function withholdNewItems(list, newList) {
  if (list.querySelector(":scope > .empty-state")) return;
  for (const item of [...newList.children]) if (!document.getElementById(item.id)) item.remove();
}

let spacerCount = 0;
function createSpacer(item) {
  const id = item.matches(".spacer") ? item.id : `spacer-${spacerCount++}`;
  return Object.assign(document.createElement("div"), { id, className: "spacer" });
}

function setPointer(position) {
  pointer = position;
  if (submittedList && pointer && !containsPointer(submittedList)) submittedList = null;
  if (!heldList || containsPointer(heldList)) return;
  heldList = null;
  document.dispatchEvent(new Event("list-released"));
}
document.addEventListener("pointermove", (event) => setPointer(event.pointerType === "mouse" ? event : null));
document.documentElement.addEventListener("pointerleave", () => setPointer(null));
document.addEventListener("dragstart", () => setPointer(null));  // A drag fires no pointer events.
document.addEventListener("submit", (event) => (submittedList = event.target.closest("[data-morph-list]")), true);
document.addEventListener("keydown", () => setPointer(null));

document.querySelectorAll(BUTTON_SELECTOR).forEach(guardControl);  // The second click of a double-click on a link.
