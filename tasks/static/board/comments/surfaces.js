// The views that show comments: the diff, the plan and the conversation. Each finds the slot of a thread or an editor.
// A slot is `{ parent, previous }`: the item goes into `parent`, after the element `previous` or else first.
// A view with selectable lines also reads a line's numbers, as `{ start, end }`, and an anchor's form fields.

import { getDisplayedRevision } from "../live_updates.js";

const getById = (id) => document.getElementById(id);
const { tab } = getById("comments").dataset;
const { findLine, isAbsentFromDiff, renderCommentCounts, revealLine } = tab === "changes" ? await import("../diff/viewer.js") : {};
const getDetachedSlot = () => getById("detached-comments") && { parent: getById("detached-comments") };
const getRevealTarget = ({ repositoryId, path, side, line }) => ({ repositoryId, path, side, line: Number(line) || undefined });
const requestedItems = new WeakSet();  // Those whose line has been requested from the viewer.

// In the other scopes, the old side is a checkpoint and not the base.
const acceptsSide = (side) => side === "new" || getById("diff-viewer").dataset.scope === "task";

function findFile({ repositoryId, path }) {
  return document.querySelector(`.diff-file[data-repository-id="${CSS.escape(repositoryId)}"][data-path="${CSS.escape(path)}"]`);
}

const diffSurface = {
  lineSelector: ".diff-line[data-line]",
  handleSelector: ".diff-line[data-line] > .diff-number",
  getVersion: getDisplayedRevision,
  getContainer: (line) => line.closest(".diff-file"),
  getFocusTarget: (line) => line,
  getSide: (line) => (acceptsSide(line.dataset.side) ? line.dataset.side : null),
  getNumbers(line, side) {
    const isShared = line.matches(".context:only-child");  // In the unified layout it stands for both sides.
    const number = Number((line.dataset.side === side || isShared) && line.closest(".diff-row").dataset[`${side}Line`]);
    return number ? { start: number, end: number } : null;
  },
  getText: (line) => line.querySelector("code").textContent,
  getAnchor: (file) => ({ repositoryId: file.dataset.repositoryId, path: file.dataset.path }),
  getFields: (anchor) => ({ repository_id: anchor.repositoryId, path: anchor.path, side: anchor.side, expected_revision: anchor.version, code: anchor.code }),
  findSlot(item) {
    const { side, line } = item.dataset;
    const file = findFile(item.dataset);
    if (!file) return isAbsentFromDiff(item.dataset) ? { parent: getById("other-file-comments").lastElementChild } : null;
    const isInline = line && acceptsSide(side);
    const row = isInline && findLine(file, side, Number(line))?.closest(".diff-row");
    if (row) return { parent: row.parentElement, previous: row, isInline };
    if (isInline && file.querySelector(".diff-page.pending:first-child")) return null;
    if (isInline && file.querySelector(".diff-row") && !requestedItems.has(item)) {
      requestedItems.add(item);
      revealLine({ ...getRevealTarget(item.dataset), scrolls: false });
    }
    return { parent: file.querySelector(".diff-file-notes") };
  },
  renderCounts: renderCommentCounts,
  revealItem: (item) => revealLine({ ...getRevealTarget(item.dataset), line: acceptsSide(item.dataset.side) && Number(item.dataset.line) || undefined }),
};

const getPlan = () => document.querySelector(".plan-content");

function addPlanHandles(plan) {
  for (const block of plan.querySelectorAll("[data-source-line]:not(:has(> .plan-handle))")) {
    const handle = Object.assign(document.createElement("button"), { type: "button", className: "plan-handle" });
    handle.setAttribute("aria-label", `Comment on line ${block.dataset.sourceLine}`);
    block.prepend(handle);
  }
}

function getPlanSlotElement(block) {
  const outerBlock = block.closest("table, pre") ?? block;
  const existing = outerBlock.matches("li") ? outerBlock.querySelector(":scope > .plan-comments") : outerBlock.nextElementSibling;
  if (existing?.matches(".plan-comments")) return existing;
  const element = Object.assign(document.createElement("div"), { className: "plan-comments" });
  if (outerBlock.matches("li")) outerBlock.insertBefore(element, outerBlock.querySelector(":scope > :is(ul, ol)"));
  else outerBlock.after(element);
  return element;
}

const planSurface = {
  lineSelector: "[data-source-line]",
  handleSelector: ".plan-handle",
  prepare: () => getPlan() && addPlanHandles(getPlan()),
  getVersion: () => getPlan()?.dataset.planVersion ?? "",
  getContainer: getPlan,
  getFocusTarget: (block) => block.querySelector(".plan-handle"),
  getSide: () => "new",
  getNumbers: ({ dataset }) => ({ start: Number(dataset.sourceLine), end: Number(dataset.sourceLineEnd) }),
  getText: (block) => [...block.childNodes].filter((node) => !node.matches?.("ul, ol, .plan-comments")).map((node) => node.textContent).join("").trim(),
  getAnchor: () => ({ repositoryId: "", path: "" }),
  getFields: (anchor) => ({ target: "plan", expected_plan_version: anchor.version }),
  findSlot({ dataset }) {
    const blocks = dataset.line ? [...(getPlan()?.querySelectorAll(this.lineSelector) ?? [])] : [];
    const block = blocks.findLast((candidate) => Number(candidate.dataset.sourceLine) <= Number(dataset.line));
    return block ? { parent: getPlanSlotElement(block), isInline: true } : getDetachedSlot();
  },
};

const conversationSurface = {
  getVersion: () => "",
  findSlot(item) {
    const [parent, time] = [getById("conversation"), Date.parse(item.dataset.time)];
    const previous = [...parent.querySelectorAll(":scope > .entry[data-time]")].findLast((entry) => Date.parse(entry.dataset.time) <= time);
    return previous || !getById("load-earlier") ? { parent, previous } : null;
  },
};

const SURFACES = { changes: diffSurface, plan: planSurface, conversation: conversationSurface };
export const surface = SURFACES[tab];
