// The tree of changed files. Only the rows in view are in the document.

import { createCounts, createElement, formatCount } from "./elements.js";

const ROW_HEIGHT_PX = 28;  // As in diff.css.
const OVERSCAN_ROW_COUNT = 8;
const INDENT_PX = 12;
const STATUS_LETTERS = { added: "A", deleted: "D", modified: "M", renamed: "R" };

function buildNodes(files) {
  const root = { children: [], directories: new Map() };
  for (const file of files) {
    const names = file.fullPath.split("/");
    let parent = root;
    for (const name of names.slice(0, -1)) {
      if (!parent.directories.has(name)) {
        parent.children.push({ name, children: [], directories: new Map() });
        parent.directories.set(name, parent.children.at(-1));
      }
      parent = parent.directories.get(name);
    }
    parent.children.push({ name: names.at(-1), file });
  }
  return root.children;
}

// A chain of directories without other entries is one row.
function* listRows(nodes, level = 1) {
  for (const [index, firstNode] of nodes.entries()) {
    let [node, name] = [firstNode, firstNode.name];
    while (node.children?.length === 1 && !node.children[0].file) name += `/${(node = node.children[0]).name}`;
    yield { node, name, level, position: index + 1, siblingCount: nodes.length };
    if (node.children && !node.isCollapsed) yield* listRows(node.children, level + 1);
  }
}

export class FileTree {
  element = document.getElementById("diff-tree");
  #content = createElement("div");
  #items = new Map();  // By row index.
  #activeIndex = 0;

  constructor(files, openFile) {
    Object.assign(this, { files, openFile });
    this.element.append(this.#content);
    this.#filterFiles("");
    const filter = document.getElementById("diff-filter");
    filter.addEventListener("input", () => this.#filterFiles(filter.value));
    filter.addEventListener("keydown", (event) => {
      if (event.key === "ArrowDown") this.element.focus();
      else if (event.key === "Enter") this.#activateRow(this.rows.findIndex((row) => row.node.file));
      else return;
      event.preventDefault();
    });
    this.element.addEventListener("scroll", () => this.#renderWindow());
    this.element.addEventListener("click", ({ target }) => this.#activateRow(Number(target.closest("[role=treeitem]")?.dataset.index)));
    this.element.addEventListener("keydown", (event) => this.#handleKey(event));
    new ResizeObserver(() => this.#renderWindow()).observe(this.element);
  }

  #filterFiles(query) {
    const terms = query.toLowerCase().split(/\s+/).filter(Boolean);
    this.nodes = buildNodes(this.files.filter((file) => terms.every((term) => file.fullPath.toLowerCase().includes(term))));
    this.#activeIndex = 0;
    this.#updateRows();
  }

  #updateRows() {
    this.rows = [...listRows(this.nodes)];
    this.#content.style.height = `${this.rows.length * ROW_HEIGHT_PX}px`;
    this.element.hidden = !this.rows.length;
    this.#items.clear();
    this.#content.replaceChildren();
    this.#renderWindow();
  }

  // Items are updated in place: replacing one between the press and the release of a button would lose the click.
  #renderWindow() {
    const start = Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT_PX) - OVERSCAN_ROW_COUNT);
    const end = Math.min(this.rows.length, start + Math.ceil(this.element.clientHeight / ROW_HEIGHT_PX) + 2 * OVERSCAN_ROW_COUNT);
    for (const [index, item] of this.#items) {
      if ((index < start || index >= end) && this.#items.delete(index)) item.remove();
    }
    for (let index = end - 1; index >= start; index--) {
      if (this.#items.has(index)) continue;
      this.#items.set(index, this.#createItem(index));
      this.#content.insertBefore(this.#items.get(index), this.#items.get(index + 1) ?? null);
    }
    this.renderItems();
  }

  #createItem(index) {
    const { node, name, level, position, siblingCount } = this.rows[index];
    const marker = createElement("span", "diff-tree-marker", STATUS_LETTERS[node.file?.status] ?? "");
    const item = createElement("div", "", marker, createElement("span", "truncate", name), createElement("span", "diff-counts"));
    Object.assign(item, { id: `diff-tree-${index}`, role: "treeitem", title: node.file?.fullPath ?? name });
    Object.assign(item, { ariaLevel: level, ariaPosInSet: position, ariaSetSize: siblingCount });
    Object.assign(item.style, { top: `${index * ROW_HEIGHT_PX}px`, paddingLeft: `${Math.min(level - 1, 8) * INDENT_PX + 6}px` });
    item.dataset.index = index;
    marker.ariaHidden = "true";
    if (node.file) marker.dataset.status = node.file.status;
    else item.ariaExpanded = String(!node.isCollapsed);
    return item;
  }

  renderItems() {
    for (const [index, item] of this.#items) {
      const { file } = this.rows[index].node;
      item.classList.toggle("active", index === this.#activeIndex);
      item.ariaSelected = String(Boolean(file) && file === this.currentFile);
      if (!file) continue;
      item.classList.toggle("viewed", file.isViewed);
      item.lastChild.dataset.commentCount = file.commentCount || "";
      item.ariaDescription = [file.status, file.isViewed && "viewed", file.commentCount && formatCount(file.commentCount, "comment")].filter(Boolean).join(", ");
      if (!item.lastChild.hasChildNodes()) item.lastChild.append(...createCounts(file.counts));
    }
    this.element.setAttribute("aria-activedescendant", this.#items.get(this.#activeIndex)?.id ?? "");
  }

  #moveTo(index) {
    if (!this.rows[index]) return;
    this.#activeIndex = index;
    const [top, { scrollTop, clientHeight }] = [index * ROW_HEIGHT_PX, this.element];
    if (clientHeight) this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT_PX - clientHeight));
    this.#renderWindow();
  }

  setCurrentFile(file) {
    this.currentFile = file;
    this.#moveTo(this.rows.findIndex((row) => row.node.file === file));
    this.renderItems();
  }

  #activateRow(index) {
    const node = this.rows[index]?.node;
    if (!node) return;
    this.#activeIndex = index;
    if (node.file) return this.openFile(node.file);
    node.isCollapsed = !node.isCollapsed;
    this.#updateRows();
  }

  #handleKey(event) {
    const index = this.#activeIndex;
    const { node, level } = this.rows[index];
    const findParent = () => this.rows.findLastIndex((row, rowIndex) => rowIndex < index && row.level < level);
    const handlers = {
      ArrowDown: () => this.#moveTo(index + 1),
      ArrowUp: () => this.#moveTo(index - 1),
      Home: () => this.#moveTo(0),
      End: () => this.#moveTo(this.rows.length - 1),
      ArrowRight: () => (node.isCollapsed ? this.#activateRow(index) : node.children && this.#moveTo(index + 1)),
      ArrowLeft: () => (node.children && !node.isCollapsed ? this.#activateRow(index) : this.#moveTo(findParent())),
      Enter: () => this.#activateRow(index),
      " ": () => this.#activateRow(index),
    };
    if (!Object.hasOwn(handlers, event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    handlers[event.key]();
  }
}
