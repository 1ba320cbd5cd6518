// The lines of one file: its pages, which load as they come near the viewport, and the context between its hunks.

import { showToast } from "../forms.js";
import { createElement, createErrorMessage } from "./elements.js";
import { sendRequest } from "./requests.js";
import { createRows, findLine, MAX_CONTEXT_STEP, parseRows, renderCode } from "./rows.js";
import { highlightRows, tokenizeTexts } from "./syntax.js";
import { loadWhenNear, resizeElement } from "./viewport.js";

const ROW_HEIGHT_PX = 20;
const ESTIMATED_ROW_COUNT = 14;
const REVEALED_CONTEXT = 3;

export class FileLines {
  element = createElement("div", "diff-lines");
  pages = [];
  #hasAllPages = false;
  #sourceRuns = null;
  #lastExpansion = Promise.resolve();

  // `handleResponse` receives each page as the server sent it.
  constructor(file, isSplit, handleResponse) {
    Object.assign(this, { file, isSplit, handleResponse });
    this.#addPage([1, 1, ESTIMATED_ROW_COUNT]);
  }

  #addPage([oldLine, newLine, rowCount]) {
    const page = { index: this.pages.length, oldLine, newLine, element: createElement("div", "diff-page pending") };
    page.element.style.height = `${rowCount * ROW_HEIGHT_PX}px`;
    this.pages.push(page);
    this.element.append(page.element);
    loadWhenNear(page.element, () => this.loadPage(page));
  }

  // Never rejects: a failure is displayed in place of the page.
  loadPage(page = this.pages[0]) {
    return (page.request ??= sendRequest("page", { file: this.file.index, page: page.index }).then(
      // The first page adds the placeholders of the others.
      (response) => resizeElement(page.index ? page.element : this.element, () => this.#showPage(page, response)),
      (error) => {
        page.request = null;
        resizeElement(page.element, () => this.#fillPage(page, [createErrorMessage(error, () => this.loadPage(page))]));
      },
    ));
  }

  #fillPage(page, children) {
    page.element.classList.remove("pending");
    page.element.style.height = "";
    page.element.replaceChildren(...children);
  }

  #showPage(page, response) {
    if (response.sources) this.#sourceRuns = tokenizeTexts(this.file.path, response.sources);
    page.rows = parseRows(response.rows);
    this.#fillPage(page, this.#createRows(page.rows));
    if (!response.extents) this.#addPage([Infinity, Infinity, 10 * ESTIMATED_ROW_COUNT]);  // Its response has the rest.
    else if (!this.#hasAllPages) {
      this.#hasAllPages = true;
      for (const [index, extent] of response.extents.entries()) {
        if (this.pages[index]) [this.pages[index].oldLine, this.pages[index].newLine] = extent;
        else this.#addPage(extent);
      }
    }
    this.handleResponse(response, page.index);
    this.#publishRows(page.rows);
  }

  #createRows(rows) {
    return createRows(rows, this.isSplit, (row, count, edge) => this.#expandContext(row, count, edge));
  }

  #dispatchRendered() {
    this.element.closest(".diff-file").dispatchEvent(new Event("diff:lines-rendered", { bubbles: true }));
  }

  async #publishRows(rows) {
    this.#dispatchRendered();
    if (!rows.length) return;
    const highlightedRows = [...rows];
    await highlightRows(this.file.path, highlightedRows, this.#sourceRuns);
    for (const row of highlightedRows) if (row.syntaxRuns?.some(([scope]) => scope)) renderCode(row);
  }

  // Other scripts put comments between the rows. The same nodes are put back, so text that is being typed stays.
  setSplit(isSplit) {
    if (isSplit === this.isSplit) return;
    this.isSplit = isSplit;
    const focusedElement = document.activeElement;
    for (const page of this.pages.filter(({ rows }) => rows)) {
      const attachments = [];
      let lineData;
      for (const child of page.element.children) {
        if (child.matches(".diff-row")) lineData = [...child.querySelectorAll(".diff-line")].at(-1).dataset;
        else if (!child.matches(".diff-hunk")) attachments.unshift([child, child.dataset.line ? child.dataset : lineData]);
      }
      page.element.replaceChildren(...this.#createRows(page.rows));
      for (const [child, { side, line } = {}] of attachments) {
        (findLine(page.element, side, line)?.parentElement ?? page.element.lastChild).after(child);
      }
    }
    if (this.element.contains(focusedElement)) focusedElement.focus({ preventScroll: true });
    this.#dispatchRendered();
  }

  // One at a time, because each expansion changes the gap.
  #expandContext(row, count, edge) {
    const expansion = this.#lastExpansion.then(() => this.#insertContext(row, Math.min(count, row.hiddenCount), edge));
    return (this.#lastExpansion = expansion.catch((error) => showToast(error.message)));
  }

  // `edge` is "top", "bottom", or the number of the first line to show, which splits the gap in two.
  async #insertContext(gap, count, edge) {
    const gapStart = gap.newLine - gap.hiddenCount;
    const firstLine = Math.max(gapStart, { top: gapStart, bottom: gap.newLine - count }[edge] ?? edge);
    const lineCount = Math.min(count, gap.newLine - firstLine, MAX_CONTEXT_STEP);
    if (lineCount <= 0) return;
    const texts = await sendRequest("context", { file: this.file.index, line: firstLine, count: lineCount });
    const oldOffset = gap.oldLine - gap.newLine;
    const rows = parseRows(texts.map((text, index) => ["context", firstLine + index + oldOffset, firstLine + index, text]));
    const precedingGap = { ...gap, oldLine: firstLine + oldOffset, newLine: firstLine, hiddenCount: firstLine - gapStart, text: "@@ @@" };
    const followingGap = { ...gap, hiddenCount: gap.newLine - firstLine - lineCount };
    // The buttons of `gap` may have queued further expansions, so it stays the object of the part that remains.
    const isBottom = edge === "bottom";
    const oldElement = gap.element;
    Object.assign(gap, isBottom ? precedingGap : followingGap);
    const newRows = isBottom ? [gap, ...rows] : [precedingGap, ...rows, gap];
    const page = this.pages.find((candidate) => candidate.rows?.includes(gap));
    page.rows.splice(page.rows.indexOf(gap), 1, ...newRows);
    const focusedLabel = oldElement.contains(document.activeElement) && document.activeElement.textContent;
    const elements = this.#createRows(newRows);
    const insertRows = () => oldElement.replaceWith(...elements);
    if (typeof edge === "number") resizeElement(page.element, insertRows);  // The user did not ask for these lines.
    else insertRows();
    if (focusedLabel) {
      const buttons = gap.hiddenCount ? [...gap.element.querySelectorAll("button")] : [];
      const target = buttons.find((button) => button.textContent === focusedLabel) ?? buttons.at(-1);
      (target ?? findLine(page.element, "new", firstLine))?.focus({ preventScroll: true });
    }
    this.#publishRows(rows);
  }

  // Loads the page that has `line`, and the line itself if it is in a gap. Returns null if the file has no such line.
  async loadLine(side, line) {
    const key = side === "old" ? "oldLine" : "newLine";
    await this.loadPage();
    if (!findLine(this.element, side, line) && !this.#hasAllPages && this.pages[1]) await this.loadPage(this.pages[1]);
    const page = this.pages.findLast((candidate) => candidate[key] <= line);
    if (!page) return null;
    await this.loadPage(page);
    await (this.#lastExpansion = this.#lastExpansion.then(() => {
      const gap = page.rows?.find((row) => row.kind === "hunk" && row[key] - row.hiddenCount <= line && line < row[key]);
      const firstLine = gap && line + gap.newLine - gap[key] - REVEALED_CONTEXT;
      return gap && this.#insertContext(gap, 2 * REVEALED_CONTEXT + 1, firstLine).catch((error) => showToast(error.message));
    }));
    return findLine(this.element, side, line);
  }
}
