// Builds elements. Paths and code only ever become text nodes.

export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

export function createButton(className, label, handleClick) {
  const button = createElement("button", className, label);
  button.addEventListener("click", handleClick);
  return button;
}

export const formatNumber = (number) => number.toLocaleString("en-US");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

// A count of 0 is omitted, unless `includesZero`.
export function createCounts([additions, deletions] = [], includesZero = false) {
  const counts = [["added-count", "+", additions], ["removed-count", "−", deletions]];
  return counts
    .filter(([, , count]) => count || includesZero)
    .flatMap(([className, sign, count]) => [" ", createElement("span", className, sign + formatNumber(count))]);
}

// Control characters, and those that are invisible or reorder text, could make code look like other code.
const HIDDEN_CHARACTER = /([\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}])/u;

export function createTextNodes(text) {
  return text.split(HIDDEN_CHARACTER).map((part, index) => {
    if (index % 2 === 0) return part;
    return createElement("span", "diff-character", `U+${part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
  });
}

export function createErrorMessage(error, retry) {
  const message = createElement("p", "diff-message", error.message, " ", createButton("", "Try again", retry));
  message.role = "alert";
  return message;
}
