// The page that compares attempts. Each opened file shows the first page of every attempt's patch.

import { createElement, createErrorMessage } from "./diff/elements.js";
import { fetchJson } from "./diff/requests.js";
import { createRows, parseRows, renderCode } from "./diff/rows.js";
import { highlightRows } from "./diff/syntax.js";

function createChangesLink(cell, path, text) {
  const link = createElement("a", "", text);
  link.href = `${cell.dataset.changesUrl}#${new URLSearchParams({ path })}`;
  return createElement("p", "diff-message", link);
}

async function loadLines(cell, path) {
  cell.dataset.isRequested = "";
  const page = await fetchJson(cell.dataset.url).catch((error) => cell.replaceChildren(createErrorMessage(error, () => loadLines(cell, path))));
  if (!page) return;
  const rows = parseRows(page.rows);
  cell.replaceChildren(...createRows(rows, false, () => {}));
  if (!rows.length || page.is_truncated || page.extents?.length !== 1) {
    cell.append(createChangesLink(cell, path, rows.length ? "See the rest" : "See this file"));
  }
  await highlightRows(path, rows, null);
  rows.forEach(renderCode);
}

function loadOpenFiles() {
  for (const cell of document.querySelectorAll(".attempt-file[open] [data-url]:not([data-is-requested])")) {
    loadLines(cell, cell.closest(".attempt-file").dataset.path);
  }
}
document.addEventListener("toggle", loadOpenFiles, true);
document.addEventListener("htmx:afterSettle", loadOpenFiles);
loadOpenFiles();
