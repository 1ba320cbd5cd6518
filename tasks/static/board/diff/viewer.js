// The entry point of the diff viewer. It starts when the Changes tab has received #diff-viewer.
//
// Other scripts use the exports, and these bubbling events: `diff:ready` on the viewer, and `diff:file-rendered` and
// `diff:lines-rendered` on a `.diff-file`. An element that they put after a `.diff-row` stays after that line.

import { createCounts, createElement, createErrorMessage, formatCount, formatNumber } from "./elements.js";
import { FileList } from "./file_list.js";
import { FileTree } from "./file_tree.js";
import { addShortcuts } from "./keyboard.js";
import { sendRequest } from "./requests.js";
import { getScroller } from "./viewport.js";

export { findLine } from "./rows.js";

const NARROW_WIDTH_PX = 720;  // Below this the tree covers the files, and the layout is unified.
const SCROLLED_OFFSET_PX = 500;  // From here until the user is back at the top, a phone hides the task's state.
const LAYOUT_KEY = "kandev-diff-layout";
const TREE_KEY = "kandev-diff-tree";
const EMPTY_MESSAGES = { review: "Nothing has changed since your last review.", turn: "No file has changed since the previous checkpoint." };
const getById = (id) => document.getElementById(id);
const { promise: readyPromise, resolve: markReady } = Promise.withResolvers();
let viewer, list, tree;
let files = [];
let filesByKey;  // Unset until the list of files has loaded.
let isOverlayOpen = false;

const getFileKey = ({ repositoryId, path }) => `${repositoryId}/${path}`;
const isNarrow = () => getScroller().clientWidth < NARROW_WIDTH_PX;
const isSplit = () => !isNarrow() && localStorage.getItem(LAYOUT_KEY) === "split";
const isTreeOpen = () => files.length > 0 && (isNarrow() ? isOverlayOpen : localStorage.getItem(TREE_KEY) !== "closed");

function renderLayout() {
  viewer.classList.toggle("narrow", isNarrow());
  getById("diff-sidebar").hidden = !isTreeOpen();
  getById("diff-tree-toggle").ariaExpanded = String(isTreeOpen());
  for (const button of viewer.querySelectorAll("[data-layout]")) button.ariaPressed = String((button.dataset.layout === "split") === isSplit());
  viewer.style.setProperty("--toolbar-height", `${viewer.querySelector(".diff-toolbar").getBoundingClientRect().height}px`);
  list?.setSplit(isSplit());
}

function setLayout(layout) {
  localStorage.setItem(LAYOUT_KEY, layout);
  renderLayout();
}

function setTreeOpen(isOpen) {
  if (isNarrow()) isOverlayOpen = isOpen;
  else localStorage.setItem(TREE_KEY, isOpen ? "open" : "closed");
  renderLayout();
  if (isOverlayOpen && viewer.getBoundingClientRect().top > getScroller().getBoundingClientRect().top) viewer.scrollIntoView();
}

function renderProgress() {
  getById("diff-progress").textContent = `${formatNumber(files.filter((file) => file.isViewed).length)} of ${formatNumber(files.length)} viewed`;
  tree.renderItems();
}

function renderTotals(...children) {
  getById("diff-totals").replaceChildren(createElement("strong", "", formatCount(files.length, "file")), ...children);
}

// Git compares every file for these, so the first screen does not wait for them.
async function loadCounts() {
  renderTotals();
  const counts = await sendRequest("counts").catch((error) => renderTotals(createErrorMessage(error, loadCounts)));
  if (!counts) return;
  const totals = [0, 1].map((side) => counts.reduce((sum, fileCounts) => sum + fileCounts[side], 0));
  renderTotals(...createCounts(totals, true));
  for (const file of files) {
    file.counts = counts[file.index];
    file.view?.renderCounts();
  }
  tree.renderItems();
}

function parseFiles(repositories) {
  let index = 0;
  return repositories.flatMap(({ id, subdirectory, files: values }) => {
    const prefix = subdirectory && `${subdirectory}/`;
    return values.map(([path, oldPath, status, oldMode, newMode, isGenerated, isViewed]) => (
      { index: index++, repositoryId: id, prefix, fullPath: prefix + path, path, oldPath, status, oldMode, newMode, isGenerated, isViewed }
    ));
  });
}

function openFile(file) {
  if (isNarrow()) setTreeOpen(false);
  history.replaceState(null, "", `#${new URLSearchParams({ path: file.fullPath })}`);
  list.showFile(file);
}

async function loadFiles() {
  const repositories = await sendRequest("files").catch((error) => getById("diff-files").replaceChildren(createErrorMessage(error, loadFiles)));
  if (!repositories) return;
  files = parseFiles(repositories);
  filesByKey = new Map(files.map((file) => [getFileKey(file), file]));
  renderLayout();
  if (files.length) {
    tree = new FileTree(files, openFile);
    list = new FileList(files, isSplit(), (file) => tree.setCurrentFile(file));
    tree.setCurrentFile(files[0]);
    const firstView = list.getView(files[0]);
    Promise.resolve(firstView.isFolded || firstView.lines.loadPage()).then(loadCounts);
    renderTotals();
    renderProgress();
    addShortcuts(list, {
      toggleLayout: () => setLayout(isSplit() ? "unified" : "split"),
      focusFilter() {
        setTreeOpen(true);
        getById("diff-filter").select();
        getById("diff-filter").focus();
      },
    });
  } else {
    getById("diff-files").replaceChildren(createElement("p", "empty-state", EMPTY_MESSAGES[viewer.dataset.scope] ?? "Nothing has changed yet."));
  }
  markReady();
  viewer.dispatchEvent(new Event("diff:ready", { bubbles: true }));
  revealFragment();
}

// A file that the diff has may have no `.diff-file` yet.
export const isAbsentFromDiff = (anchor) => filesByKey?.has(getFileKey(anchor)) === false;

// Each of `anchors` is the `{ repositoryId, path }` of one thread.
export function renderCommentCounts(anchors) {
  const anchorsByKey = Map.groupBy(anchors, getFileKey);
  for (const file of files) {
    file.commentCount = anchorsByKey.get(getFileKey(file))?.length ?? 0;
    file.view?.renderCommentCount();
  }
  tree?.renderItems();
}

// Resolves to the `.diff-line`, or without `line` to the `.diff-file`; to null if the diff has none.
// `path` is relative to its repository, or to the task's directory if `repositoryId` is omitted.
export async function revealLine({ repositoryId, path, side = "new", line, scrolls = true }) {
  await readyPromise;
  const file = repositoryId ? filesByKey.get(getFileKey({ repositoryId, path })) : files.find((candidate) => candidate.fullPath === path);
  if (!file) return null;
  const view = list.getView(file);
  if (scrolls) view.setFolded(false);
  const element = line ? await view.lines.loadLine(side, Number(line)) : null;
  if (scrolls && element) {
    element.scrollIntoView({ block: "center" });
    element.focus({ preventScroll: true });
  } else if (scrolls) {
    await list.showFile(file);
  }
  return line ? element : view.element;
}

function revealFragment() {
  const { path, repository, side, line } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (path) revealLine({ repositoryId: repository, path, side, line });
}

function startViewer() {
  if (viewer || !(viewer = getById("diff-viewer"))) return;
  loadFiles();
  const scopeSelect = getById("diff-scope");
  scopeSelect.addEventListener("change", () => location.assign(location.pathname + (scopeSelect.value && `?${scopeSelect.value}`)));
  // The Back button can restore this page with the option that was chosen to leave it.
  addEventListener("pageshow", () => (scopeSelect.value = scopeSelect.querySelector("[selected]").value));
  getById("diff-tree-toggle").addEventListener("click", () => setTreeOpen(!isTreeOpen()));
  for (const button of viewer.querySelectorAll("[data-layout]")) button.addEventListener("click", () => setLayout(button.dataset.layout));
  viewer.addEventListener("diff:viewed", renderProgress);
  getScroller().addEventListener("scroll", ({ target: { scrollTop } }) => {
    if (scrollTop <= 0 || scrollTop > SCROLLED_OFFSET_PX) viewer.classList.toggle("scrolled", scrollTop > 0);
  });
  addEventListener("hashchange", revealFragment);
  // In the next frame, because rendering resizes the observed elements.
  const observer = new ResizeObserver(() => requestAnimationFrame(renderLayout));
  for (const element of [getScroller(), viewer.querySelector(".diff-toolbar")]) observer.observe(element);
  renderLayout();
}

// A live update can resize the merge panel or the task's state, which are above the lines that the user is reading.
let filesTop = null;
const getFilesTop = () => getById("diff-files").getBoundingClientRect().top;
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  filesTop = viewer && getScroller().scrollTop && !viewer.contains(detail.target) ? getFilesTop() : null;
});
document.addEventListener("htmx:afterSwap", () => {
  if (filesTop !== null) getScroller().scrollTop += getFilesTop() - filesTop;
  filesTop = null;
});

document.addEventListener("htmx:afterSwap", startViewer);
startViewer();
