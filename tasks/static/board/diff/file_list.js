// The files of the diff, in order. They are created in groups, as each group comes near the viewport.

import { createElement } from "./elements.js";
import { FileView } from "./file_view.js";
import { getDistanceToViewport, getScroller, getViewport, keepInPosition, loadWhenNear, resizeElement } from "./viewport.js";
import { findLine } from "./rows.js";

const GROUP_SIZE = 10;
const ESTIMATED_FILE_HEIGHT_PX = 300;
const CURRENT_FILE_OFFSET_PX = 24;

export class FileList {
  element = document.getElementById("diff-files");
  #groups = [];
  #isCurrentFilePinned = false;  // The user chose it, and it may be too near the end to be scrolled to the top.

  constructor(files, isSplit, handleCurrentFile) {
    Object.assign(this, { files, isSplit, handleCurrentFile, currentFile: files[0] });
    for (let start = 0; start < files.length; start += GROUP_SIZE) {
      const group = createElement("div", "diff-group");
      group.style.height = `${Math.min(GROUP_SIZE, files.length - start) * ESTIMATED_FILE_HEIGHT_PX}px`;
      this.#groups.push(group);
      loadWhenNear(group, () => this.getView(files[start]));
    }
    this.element.replaceChildren(...this.#groups);
    const scroller = getScroller();
    scroller.addEventListener("scroll", () => this.#trackCurrentFile());
    for (const type of ["wheel", "touchmove"]) scroller.addEventListener(type, () => (this.#isCurrentFilePinned = false), { passive: true });
    this.element.addEventListener("focusin", ({ target }) => this.#pinFile(files[target.closest(".diff-file")?.dataset.index]));
    // Side by side, a selection of text stays in the column in which it began.
    this.element.addEventListener("pointerdown", ({ target }) => {
      this.element.dataset.selectedSide = target.closest(".split .diff-line")?.dataset.side ?? "";
    });
  }

  getView(file) {
    if (file.view) return file.view;
    const groupIndex = Math.floor(file.index / GROUP_SIZE);
    const group = this.#groups[groupIndex];
    const views = this.files
      .slice(groupIndex * GROUP_SIZE, (groupIndex + 1) * GROUP_SIZE)
      .map((member) => (member.view = new FileView(member, this.isSplit)));
    resizeElement(group, () => {
      group.style.height = "";
      group.append(...views.map((view) => view.element));
    });
    for (const view of views) view.element.dispatchEvent(new Event("diff:file-rendered", { bubbles: true }));
    return file.view;
  }

  #setCurrentFile(file) {
    if (file === this.currentFile) return;
    this.currentFile = file;
    this.handleCurrentFile(file);
  }

  #pinFile(file) {
    if (!file) return;
    this.#isCurrentFilePinned = true;
    this.#setCurrentFile(file);
  }

  #findFirstVisible(elements) {
    const top = getViewport().top + CURRENT_FILE_OFFSET_PX;
    return [...elements].find((element) => element.getBoundingClientRect().bottom > top);
  }

  #trackCurrentFile() {
    if (this.#isCurrentFilePinned && !getDistanceToViewport(this.currentFile.view.element)) return;
    this.#isCurrentFilePinned = false;
    const element = this.#findFirstVisible(this.element.querySelectorAll(".diff-file"));
    if (element) this.#setCurrentFile(this.files[element.dataset.index]);
  }

  // A folded file stays folded, as its header may be all that the user wants.
  async showFile(file) {
    const view = this.getView(file);
    this.#pinFile(file);
    view.element.scrollIntoView();
    view.focus();
    if (view.isFolded || view.lines.pages[0].rows) return;
    await view.lines.loadPage();
    if (this.#isCurrentFilePinned && this.currentFile === file) view.element.scrollIntoView();
  }

  setSplit(isSplit) {
    if (isSplit === this.isSplit) return;
    this.isSplit = isSplit;
    const view = this.currentFile?.view;
    const updateViews = () => this.files.forEach((file) => file.view?.setSplit(isSplit));
    const focusedLine = document.activeElement.matches(".diff-line") ? document.activeElement : null;
    const anchor = view && (focusedLine ?? this.#findFirstVisible(view.element.querySelectorAll(".diff-line")));
    if (!anchor) return updateViews();
    const [container, { side, line }] = [anchor.closest(".diff-file"), anchor.dataset];
    keepInPosition(() => findLine(container, side, line), "top", updateViews);
    if (focusedLine) findLine(container, side, line).focus({ preventScroll: true });
  }
}
