// One file of the diff: its header, its "Viewed" mark, its images and its lines.

import { showToast } from "../forms.js";
import { createButton, createCounts, createElement, createTextNodes, formatCount } from "./elements.js";
import { FileLines } from "./file_lines.js";
import { buildUrl, sendRequest } from "./requests.js";
import { getViewport, resizeElement } from "./viewport.js";

const IMAGE_NAME = /\.(png|jpe?g|gif|webp|avif|bmp|ico|svg)$/i;  // `IMAGE_TYPES` on the server.
const SUBMODULE_MODE = "160000";
const MODE_LABELS = { 100755: "Executable", 120000: "Symbolic link", [SUBMODULE_MODE]: "Submodule" };
const STATUS_LABELS = { added: "Added", deleted: "Deleted", renamed: "Renamed" };
const createMessage = (...children) => createElement("p", "diff-message", ...children);

function listLabels({ status, oldMode, newMode, isGenerated }) {
  const mode = newMode || oldMode;
  const hasModeChanged = oldMode && oldMode !== mode;
  const modeLabel = hasModeChanged ? `${oldMode} → ${newMode}` : (mode !== "100755" || !oldMode) && MODE_LABELS[mode];
  return [STATUS_LABELS[status], modeLabel, isGenerated && "Generated"].filter(Boolean);
}

export class FileView {
  #lastMarkRequest = Promise.resolve();
  #wasUnfolded = false;

  constructor(file, isSplit) {
    this.file = file;
    this.element = document.importNode(document.getElementById("diff-file-template").content.firstElementChild, true);
    Object.assign(this.element.dataset, { repositoryId: file.repositoryId, path: file.path, index: file.index });
    if (file.oldPath) this.element.dataset.oldPath = file.oldPath;
    this.content = this.#find(".diff-file-content");
    this.lines = new FileLines(file, false, (response, pageIndex) => this.#handleResponse(response, pageIndex));
    this.lines.isSplit = isSplit && this.#hasTwoSides();
    this.content.append(this.lines.element);
    this.placeholder = createMessage();
    this.element.append(this.placeholder);
    this.#renderHeader();
    this.renderCounts();
    this.#renderFold(file.isViewed || file.isGenerated);
  }

  #find = (selector) => this.element.querySelector(selector);
  #hasTwoSides = () => Boolean(this.file.oldMode && this.file.newMode);
  #buildDownloadUrl = (side) => buildUrl("download", { file: this.file.index, side });

  #renderHeader() {
    const { file } = this;
    const oldName = file.oldPath ? [createElement("span", "muted", ...createTextNodes(file.prefix + file.oldPath), " → ")] : [];
    this.#find("h2 code").append(...oldName, ...createTextNodes(file.fullPath));
    this.#renderLabels();
    const [foldButton, checkbox, downloadLink] = [".diff-fold", ".diff-viewed input", ".diff-download"].map(this.#find);
    foldButton.ariaLabel = file.fullPath;
    foldButton.addEventListener("click", () => this.setFolded(!this.isFolded));
    checkbox.checked = file.isViewed;
    checkbox.addEventListener("change", () => this.setViewed(checkbox.checked));
    downloadLink.href = this.#buildDownloadUrl(file.newMode ? "new" : "old");
    downloadLink.hidden = (file.newMode || file.oldMode) === SUBMODULE_MODE;
    const copyButton = this.#find(".diff-copy");
    copyButton.hidden = !navigator.clipboard;  // It needs HTTPS or localhost.
    copyButton.addEventListener("click", () =>
      navigator.clipboard.writeText(file.fullPath).then(() => showToast("The path was copied."), (error) => showToast(error.message)),
    );
  }

  #renderLabels() {
    this.#find(".diff-labels").replaceChildren(...listLabels(this.file).map((label) => createElement("span", "", label)));
  }

  renderCounts() {
    this.#find(".diff-counts").replaceChildren(...createCounts(this.file.counts));
  }

  renderCommentCount() {
    const [element, { commentCount }] = [this.#find(".comment-count"), this.file];
    const text = commentCount ? formatCount(commentCount, "comment") : "";
    if (element.textContent !== text) element.textContent = text;
  }

  #renderFold(isFolded) {
    this.isFolded = this.content.hidden = isFolded;
    this.#find(".diff-fold").ariaExpanded = String(!isFolded);
    this.placeholder.hidden = !isFolded || !this.file.isGenerated || this.file.isViewed || this.#wasUnfolded;
    if (this.placeholder.hidden) return;
    this.placeholder.replaceChildren("This file is generated. ", createButton("", "Show the diff", () => this.setFolded(false)));
  }

  setFolded(isFolded) {
    const isHeaderStuck = this.element.getBoundingClientRect().top < getViewport().top;
    if (this.placeholder.contains(document.activeElement)) this.focus();
    this.#wasUnfolded ||= !isFolded;
    this.#renderFold(isFolded);
    if (isFolded && isHeaderStuck) this.element.scrollIntoView();
  }

  focus() {
    this.#find(".diff-fold").focus({ preventScroll: true });
  }

  setSplit(isSplit) {
    this.lines.setSplit(isSplit && this.#hasTwoSides());
  }

  #renderViewed(isViewed) {
    this.file.isViewed = this.#find(".diff-viewed input").checked = isViewed;
    this.element.dispatchEvent(new Event("diff:viewed", { bubbles: true }));
  }

  setViewed(isViewed) {
    this.#renderViewed(isViewed);
    this.setFolded(isViewed);
    this.#lastMarkRequest = this.#lastMarkRequest
      .then(() => sendRequest("viewed", { file: this.file.index }, isViewed ? "PUT" : "DELETE"))
      .catch((error) => {
        this.#renderViewed(!isViewed);
        showToast(`The mark was not saved. ${error.message}`);
      });
  }

  #handleResponse(response, pageIndex) {
    if (response.is_truncated) this.content.append(createMessage("The rest is too long to show. Download the file to read it."));
    if (pageIndex) return;
    const isUnchanged = !response.rows.length && !response.is_binary && !response.is_truncated;
    const isImage = IMAGE_NAME.test(this.file.path) && (response.is_binary || (!isUnchanged && /\.svg$/i.test(this.file.path)));
    if (isImage) this.lines.element.before(this.#createImages());
    else if (response.is_binary) this.content.append(createMessage("This is a binary file."));
    else if (isUnchanged) this.content.append(createMessage(this.#hasTwoSides() ? "The content has not changed." : "This file is empty."));
    if (response.is_minified && !this.file.isGenerated) {
      this.file.isGenerated = true;
      this.#renderLabels();
      this.#renderFold(!this.#wasUnfolded);
    }
  }

  #createImages() {
    const sides = [["old", "Before", this.file.oldMode], ["new", "After", this.file.newMode]].filter(([, , mode]) => mode);
    const container = createElement("div", "diff-images");
    for (const [side, name] of sides) {
      const label = sides.length > 1 ? name : STATUS_LABELS[this.file.status];
      const [image, caption] = [new Image(), createElement("figcaption", "", label)];
      const figure = createElement("figure", "", caption);
      figure.dataset.side = side;
      image.alt = `${label}: ${this.file.fullPath}`;
      image.addEventListener("load", () => resizeElement(container, () => {
        caption.append(` · ${image.naturalWidth} × ${image.naturalHeight}`);
        figure.append(image);
      }));
      image.addEventListener("error", () => caption.append(" · The image cannot be displayed."));
      image.src = this.#buildDownloadUrl(side);
      container.append(figure);
    }
    return container;
  }
}
