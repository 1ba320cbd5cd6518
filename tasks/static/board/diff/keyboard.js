// The viewer's keyboard shortcuts, which #diff-shortcuts lists.

import { getDistanceToViewport, getViewport } from "./viewport.js";

// `step` is 1 for the next and -1 for the previous.
const orderByStep = (items, step) => (step > 0 ? [...items] : [...items].reverse());

function getFocusedLine() {
  const line = document.activeElement.closest(".diff-line");
  return line && !getDistanceToViewport(line) ? line : null;
}

function moveToFile(list, step) {
  const file = list.files[list.currentFile.index + step];
  if (file) list.showFile(file);
}

async function moveToChange(list, step) {
  const origin = getFocusedLine()?.parentElement;
  const isAhead = (y) => step * (y - (origin?.getBoundingClientRect().top ?? getViewport().top)) > 1;
  for (let index = list.currentFile.index; list.files[index]; index += step) {
    const view = list.getView(list.files[index]);
    const { pages } = view.lines;
    if (!view.isFolded) await view.lines.loadPage();
    for (let pageIndex = step > 0 ? 0 : pages.length - 1; pages[pageIndex] && !view.isFolded; pageIndex += step) {
      const { element } = pages[pageIndex];
      if (!isAhead(element.getBoundingClientRect()[step > 0 ? "bottom" : "top"])) continue;
      await view.lines.loadPage(pages[pageIndex]);
      const row = orderByStep(element.querySelectorAll("[data-change-start]"), step).find((start) => isAhead(start.getBoundingClientRect().top));
      if (!row) continue;
      row.scrollIntoView({ block: "center" });
      return [...row.querySelectorAll(".diff-line")].at(-1).focus({ preventScroll: true });
    }
  }
}

// Stays in its column where that has a line.
function moveToLine(line, step) {
  const rows = [...line.closest(".diff-file").querySelectorAll(".diff-row")];
  const row = rows[rows.indexOf(line.parentElement) + step];
  const target = row?.querySelector(`.diff-line[data-side=${line.dataset.side}]`) ?? row?.querySelector(".diff-line");
  target?.focus({ preventScroll: true });
  target?.scrollIntoView({ block: "nearest" });
  return target;
}

export function addShortcuts(list, { toggleLayout, focusFilter }) {
  const getCurrentView = () => list.getView(list.currentFile);
  const handlers = {
    j: () => moveToFile(list, 1),
    k: () => moveToFile(list, -1),
    n: () => moveToChange(list, 1),
    p: () => moveToChange(list, -1),
    v() {
      getCurrentView().setViewed(!list.currentFile.isViewed);
      if (list.currentFile.isViewed) moveToFile(list, 1);
    },
    x() {
      getCurrentView().focus();
      getCurrentView().setFolded(!getCurrentView().isFolded);
    },
    s: toggleLayout,
    t: focusFilter,
    "?": () => document.getElementById("diff-shortcuts").togglePopover(),
  };
  // At the first and the last line of a file, an arrow key scrolls.
  const lineHandlers = {
    ArrowDown: (line) => moveToLine(line, 1),
    ArrowUp: (line) => moveToLine(line, -1),
    ArrowLeft: (line) => line.parentElement.querySelector(".diff-line").focus(),
    ArrowRight: (line) => [...line.parentElement.querySelectorAll(".diff-line")].at(-1).focus(),
  };
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const isEditing = target.closest("input:not([type=checkbox]), textarea, select, dialog[open], [contenteditable]");
    if (isEditing || event.ctrlKey || event.metaKey || event.altKey) return;
    if (Object.hasOwn(handlers, key)) {
      event.preventDefault();
      handlers[key]();
    } else if (Object.hasOwn(lineHandlers, key) && !event.shiftKey && target.matches(".diff-line") && lineHandlers[key](target)) {
      event.preventDefault();
    }
  });
}
