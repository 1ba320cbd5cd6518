// Moves each thread and editor to its slot. A move keeps the element, and so the text that was typed into it.

import { surface } from "./surfaces.js";

export const threads = new Map();  // By element id, oldest first. It also has the reviews of the conversation.
export const editors = new Set();

// An editor's line numbers are those of the version on which it was opened.
export const isStaleEditor = (item) => editors.has(item) && item.dataset.anchorVersion !== surface.getVersion();

function findSlot(item) {
  const detachedParent = document.getElementById("detached-comments");
  const slot = isStaleEditor(item) ? detachedParent && { parent: detachedParent } : surface.findSlot(item);
  return slot ?? { parent: document.getElementById("comments") };
}

export function placeItems() {
  const focusedElement = document.activeElement;
  const lastItems = new Map();  // By slot.
  surface.prepare?.();
  for (const item of [...threads.values(), ...editors]) {
    const { parent, previous: slotStart, isInline } = findSlot(item);
    const previous = lastItems.get(slotStart ?? parent) ?? slotStart;
    const next = previous ? previous.nextElementSibling : parent.firstElementChild;
    if (next !== item) previous ? previous.after(item) : parent.prepend(item);
    lastItems.set(slotStart ?? parent, item);
    item.classList.toggle("is-inline", Boolean(isInline));
  }
  if (focusedElement !== document.activeElement) focusedElement.focus({ preventScroll: true });
  surface.renderCounts?.([...threads.values()].map(({ dataset }) => dataset).filter(({ state }) => state !== "resolved"));
}
