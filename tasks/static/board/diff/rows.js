// Renders the rows of a patch, unified or side by side.

import { createButton, createElement, createTextNodes, formatCount } from "./elements.js";
import { markChangedWords, pairRows } from "./words.js";

const CONTEXT_STEP = 20;
export const MAX_CONTEXT_STEP = 1000;  // `MAX_CONTEXT_LINES` on the server.

// Converts the server's rows. "No newline at end of file" becomes a property of its line.
export function parseRows(values) {
  const rows = [];
  for (const [kind, oldLine, newLine, text, hiddenCount] of values) {
    if (kind === "note") rows.at(-1).ending = "No newline at end of file";
    else rows.push({ kind, oldLine, newLine, text: text.replace(/\r$/, ""), hiddenCount, hasCrlf: text.endsWith("\r") });
  }
  const lines = rows.filter((row) => row.kind !== "hunk" && !row.ending);
  if (lines.some((row) => !row.hasCrlf)) {
    for (const row of lines) if (row.hasCrlf && row.kind !== "context") row.ending = "CRLF";
  }
  markChangedWords(rows);
  return rows;
}

// Yields `[text, value]` for the `[value, length]` runs, and then the rest of `text`.
function* splitText(text, runs = []) {
  let offset = 0;
  for (const [value, length] of runs) yield [text.slice(offset, (offset += length)), value];
  if (offset < text.length) yield [text.slice(offset)];
}

function createCodeNodes({ text, syntaxRuns = [], wordRuns }) {
  const [nodes, remainingRuns] = [[], syntaxRuns.map((run) => [...run])];
  for (const [part, isChanged] of splitText(text, wordRuns)) {
    const partRuns = [];
    for (let length = part.length; length && remainingRuns.length; ) {
      const runLength = Math.min(length, remainingRuns[0][1]);
      partRuns.push([remainingRuns[0][0], runLength]);
      length -= runLength;
      if (!(remainingRuns[0][1] -= runLength)) remainingRuns.shift();
    }
    const tokens = [...splitText(part, partRuns)].flatMap(([token, scope]) =>
      scope ? createElement("span", `syntax-${scope}`, ...createTextNodes(token)) : createTextNodes(token),
    );
    nodes.push(...(isChanged ? [createElement("mark", "", ...tokens)] : tokens));
  }
  return nodes.filter(Boolean);
}

export function renderCode(row) {
  for (const code of row.codeElements ?? []) code.replaceChildren(...createCodeNodes(row));
}

function createNumber(number) {
  const element = createElement("span", "diff-number");
  if (number) element.dataset.number = number;  // Generated content is left out of copied text.
  return element;
}

function createLine(row, side, numbers) {
  if (!row) return createElement("div", "diff-filler");
  const code = createElement("code", "", ...createCodeNodes(row));
  if (row.ending) code.dataset.ending = row.ending;
  row.codeElements.push(code);
  const line = createElement("div", `diff-line ${row.kind}`, ...numbers.map(createNumber), code);
  Object.assign(line.dataset, { side, line: side === "old" ? row.oldLine : row.newLine });
  line.tabIndex = -1;
  return line;
}

// `expand(row, count, edge)` shows `count` hidden lines at the "top" or the "bottom" of the gap that precedes `row`.
function createHunkRow(row, expand) {
  const buttons = [];
  const addButton = (label, name, count, edge) => {
    buttons.push(createButton("ghost", label, () => expand(row, count, edge)));
    buttons.at(-1).ariaLabel = buttons.at(-1).title = name;
  };
  const [isFileStart, isFileEnd] = [row.newLine - row.hiddenCount === 1, !row.text];
  if (row.hiddenCount > CONTEXT_STEP) {
    if (!isFileStart) addButton("↓", `Show the next ${CONTEXT_STEP} lines`, CONTEXT_STEP, "top");
    if (!isFileEnd) addButton("↑", `Show the previous ${CONTEXT_STEP} lines`, CONTEXT_STEP, "bottom");
  }
  const count = Math.min(row.hiddenCount, MAX_CONTEXT_STEP);
  const label = `Show ${formatCount(count, "line")}${count < row.hiddenCount ? ` of ${row.hiddenCount.toLocaleString("en-US")}` : ""}`;
  addButton(label, label, count, isFileStart && !isFileEnd ? "bottom" : "top");
  row.element = createElement("div", "diff-hunk", ...buttons, createElement("code", "truncate", row.text.replace(/^@@.*?@@ ?/, "")));
  row.element.hidden = !row.hiddenCount;
  return row.element;
}

export function createRows(rows, isSplit, expand) {
  const pairs = isSplit ? pairRows(rows) : rows.map((row) => [row.kind !== "added" && row, row.kind !== "removed" && row]);
  for (const row of rows) row.codeElements = [];
  let wasChanged = false;
  return Array.from(pairs, ([oldRow, newRow]) => {
    const row = newRow || oldRow;
    const [isChanged, followsChange] = [row.kind === "added" || row.kind === "removed", wasChanged];
    wasChanged = isChanged;
    if (row.kind === "hunk") return createHunkRow(row, expand);
    const [oldLine, newLine] = [oldRow?.oldLine, newRow?.newLine];
    const lines = isSplit
      ? [createLine(oldRow, "old", [oldLine]), createLine(newRow, "new", [newLine])]
      : [createLine(row, newRow ? "new" : "old", [oldLine, newLine])];
    const element = createElement("div", isSplit ? "diff-row split" : "diff-row", ...lines);
    if (oldLine) element.dataset.oldLine = oldLine;
    if (newLine) element.dataset.newLine = newLine;
    if (isChanged && !followsChange) element.dataset.changeStart = "";
    return element;
  });
}

// In the unified layout, an unchanged line is found by its number on either side.
export function findLine(container, side, line) {
  const row = container.querySelector(`.diff-row[data-${side === "old" ? "old" : "new"}-line="${Number(line)}"]`);
  return (side === "old" ? row?.firstElementChild : row?.lastElementChild) ?? null;
}
