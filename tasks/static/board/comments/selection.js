// Selecting lines: by dragging or Shift+click, by tapping the first and the last one, or with Shift and the arrow keys.

import { showToast } from "../forms.js";
import { canComment, getLastEditor, openEditor } from "./editors.js";
import { editors, isStaleEditor } from "./placement.js";
import { surface } from "./surfaces.js";

let selection = null;  // `{ container, side, first, last }`, of which the last two are `{ start, end }`.
let isSelecting = false;  // The selection has no editor yet.
let isDragging = false;
let extendedEditor;
let pointerType = "";

const listLines = (container) => [...container.querySelectorAll(surface.lineSelector)];
const getRange = ({ first, last }) => ({ start: Math.min(first.start, last.start), end: Math.max(first.end, last.end) });

function listLinesInRange(container, side, { start, end }) {
  return listLines(container).filter((line) => {
    const numbers = surface.getNumbers(line, side);
    return numbers && numbers.start <= end && start <= numbers.end;
  });
}

function listLinesOfItem(item) {
  if (!item.matches(".is-inline") || isStaleEditor(item)) return [];
  const { side, startLine, line } = item.dataset;
  return listLinesInRange(surface.getContainer(item), side, { start: Number(startLine), end: Number(line) });
}

function setClassOnLines(className, lines) {
  for (const line of document.querySelectorAll(`${surface.lineSelector}.${className}`)) line.classList.remove(className);
  for (const line of lines) line.classList.add(className);
}

export function highlightSelection() {
  const selectedLines = isSelecting ? listLinesInRange(selection.container, selection.side, getRange(selection)) : [];
  setClassOnLines("selected", [...selectedLines, ...[...editors].flatMap(listLinesOfItem)]);
}

export const highlightThreads = (threads) => setClassOnLines("commented", threads.flatMap(listLinesOfItem));

function extendSelection(line) {
  const numbers = selection?.container === surface.getContainer(line) && surface.getNumbers(line, selection.side);
  if (numbers) selection.last = numbers;
  return Boolean(numbers);
}

function selectLine(line, extendsEditor) {
  extendedEditor = extendsEditor && getLastEditor() && extendSelection(line) ? getLastEditor() : undefined;
  const side = surface.getSide(line);
  if (!extendedEditor && !side) {
    showToast("To comment on a removed line, show the changes of the whole task.");
    return false;
  }
  const numbers = surface.getNumbers(line, side);
  if (!extendedEditor) selection = { container: surface.getContainer(line), side, first: numbers, last: numbers };
  isSelecting = true;
  highlightSelection();
  return true;
}

function commentOnSelection() {
  const { container, side } = selection;
  const range = getRange(selection);
  const code = listLinesInRange(container, side, range).map(surface.getText).join("\n");
  isSelecting = isDragging = false;
  openEditor({ ...surface.getAnchor(container), ...range, side, code, version: surface.getVersion() }, extendedEditor);
  highlightSelection();
}

export async function commentOnFile(file) {
  const anchor = { ...surface.getAnchor(file), start: "", end: "", side: "new", code: "", version: surface.getVersion() };
  selection = null;
  isSelecting = false;
  await surface.revealItem({ dataset: anchor });
  openEditor(anchor);
  highlightSelection();
}

function clearSelection() {
  isSelecting = isDragging = false;
  highlightSelection();
}

const getHandledLine = ({ target }) => canComment() && target.closest(surface.handleSelector)?.closest(surface.lineSelector);

function handlePointerDown(event) {
  pointerType = event.pointerType;
  const line = getHandledLine(event);
  if (!line) return isSelecting && clearSelection();
  if (pointerType !== "mouse" || event.button !== 0) return;
  event.preventDefault();  // A drag would otherwise select text.
  isDragging = selectLine(line, event.shiftKey);
}

function handlePointerOver({ target }) {
  const line = isDragging && target.closest(surface.lineSelector);
  if (line && extendSelection(line)) highlightSelection();
}

// A touch selects on `click`, so that a swipe over the line numbers still scrolls.
function handleClick(event) {
  const line = getHandledLine(event);
  const isFromPointer = event.detail > 0;
  if (line && !(isFromPointer && pointerType === "mouse") && selectLine(line, isFromPointer)) commentOnSelection();
}

function extendWithKeyboard(line, offset) {
  if (!isSelecting && !selectLine(line, false)) return;
  const lines = listLines(selection.container).filter((other) => surface.getNumbers(other, selection.side));
  const nextLine = lines[lines.indexOf(line) + offset];
  if (!nextLine) return;
  extendSelection(nextLine);
  surface.getFocusTarget(nextLine).focus();
  highlightSelection();
}

function handleKeyDown(event) {
  const line = canComment() && event.target.closest(surface.lineSelector);
  if (!line || surface.getFocusTarget(line) !== event.target || event.ctrlKey || event.metaKey || event.altKey) return;
  const offset = event.shiftKey && { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (offset) extendWithKeyboard(line, offset);
  else if (event.key === "c" || event.key === "Enter") (isSelecting || selectLine(line, false)) && commentOnSelection();
  else return event.key !== "Shift" && isSelecting && clearSelection();
  event.preventDefault();
  event.stopPropagation();
}

// Returns the focus to the last line of an editor that is about to close.
export function focusLineOfItem(item) {
  const line = listLinesOfItem(item).at(-1);
  if (line) surface.getFocusTarget(line).focus({ preventScroll: true });
}

export function enableSelection() {
  document.addEventListener("pointerdown", handlePointerDown);
  document.addEventListener("pointerover", handlePointerOver);
  document.addEventListener("pointerup", () => isDragging && commentOnSelection());
  document.addEventListener("pointercancel", () => isDragging && clearSelection());
  document.addEventListener("click", handleClick);
  document.addEventListener("keydown", handleKeyDown, true);
}
