// The htmx swap styles that update the page with Idiomorph, preserving user input, open <details> and the focus.

import { holdListUnderPointer } from "./pointer_guard.js";
import { Idiomorph } from "./vendor/idiomorph-0.8.0.esm.js";

const CLIENT_ATTRIBUTES = ["open", "data-drop-target"];  // Set in the browser; the server does not know their values.

function isEdited(element) {
  if (element.matches("[type=radio], [type=checkbox]")) return element.checked !== element.defaultChecked;
  if (element.matches("input, textarea")) return element.value !== element.defaultValue;
  if (!element.matches("select")) return false;
  return element.selectedIndex !== Math.max(0, [...element.options].findIndex((option) => option.defaultSelected));
}

const containsUnsentText = (element) =>
  [...element.querySelectorAll("textarea")].some((field) => isEdited(field) && field.value.trim());

// When an item is prepended to a list, Idiomorph matches the whitespace between the items and moves every item to do so.
// That defeats the browser's scroll anchoring, so the visible items would shift.
function removeTextChildren(list) {
  for (const node of [...list.childNodes]) if (node.nodeType === Node.TEXT_NODE) node.remove();
}

// Idiomorph skips the operation when a callback returns false.
const callbacks = {
  beforeNodeMorphed(oldNode, newNode) {
    if (!(oldNode instanceof Element)) return true;
    if (oldNode.hasAttribute("data-morph-list")) [oldNode, newNode].forEach(removeTextChildren);
    return !(oldNode.hasAttribute("data-morph-skip") || isEdited(oldNode) || oldNode.isEqualNode(newNode));
  },
  beforeAttributeUpdated: (name) => !CLIENT_ATTRIBUTES.includes(name),
  beforeNodeRemoved(node) {
    if (!(node instanceof Element && containsUnsentText(node))) return true;
    node.setAttribute("data-stale", "");
    return false;
  },
};

const morphElement = (oldElement, newElement) => Idiomorph.morph(oldElement, newElement, { callbacks });

export const SWAP_STYLES = {
  morph(target, fragment) {
    const restoreHeights = holdListUnderPointer(fragment, containsUnsentText);
    morphElement(target, fragment.getElementById(target.id));
    restoreHeights();
  },
  "inner-morph": (target, fragment) => Idiomorph.morph(target, fragment.childNodes, { morphStyle: "innerHTML", callbacks }),
  // The response holds only the conversation entries that are new or have changed.
  upsert(target, fragment) {
    for (const newElement of [...fragment.children]) {
      const oldElement = document.getElementById(newElement.id);
      if (oldElement) morphElement(oldElement, newElement);
      else target.append(newElement);
    }
  },
};
