// The entry point of comments: loads the threads of the current tab, keeps them up to date, and handles their buttons.

import { createRefresher } from "../live_updates.js";
import { SWAP_STYLES } from "../swap_styles.js";
import { forgetEditor, restoreEditors } from "./editors.js";
import { editors, placeItems, threads } from "./placement.js";
import { commentOnFile, enableSelection, focusLineOfItem, highlightSelection, highlightThreads } from "./selection.js";
import { surface } from "./surfaces.js";

const MIN_REFRESH_DELAY_MS = 200;
const getById = (id) => document.getElementById(id);
let state = { hash: "", draftCount: "0" };
let requestedVersion;
let linkedThreadId = location.hash.match(/^#(comment-[\w-]+)$/)?.[1];

function getThreadsUrl() {
  const { url, tab } = getById("comments").dataset;
  requestedVersion = surface.getVersion();
  return `${url}?${new URLSearchParams({ tab, revision: tab === "changes" ? requestedVersion : "", version: state.hash })}`;
}
const refreshThreads = createRefresher("comments", "threads", getThreadsUrl, MIN_REFRESH_DELAY_MS);

function updateThread(thread, newThread) {
  if (thread.dataset.state !== newThread.dataset.state) thread.querySelector("details").open = newThread.querySelector("details").open;
  for (const name of Object.keys(thread.dataset)) delete thread.dataset[name];
  Object.assign(thread.dataset, newThread.dataset);
  const editForms = [...thread.querySelectorAll("[data-comment-form=edit]")].map((form) => [form.parentElement.id, form]);
  for (const [, form] of editForms) form.remove();  // The server does not render these.
  SWAP_STYLES["inner-morph"](thread, newThread);
  for (const [commentId, form] of editForms) getById(commentId)?.append(form);
}

SWAP_STYLES.threads = (container, fragment) => {
  const [oldThreads, focusedElement] = [new Map(threads), document.activeElement];
  state = { ...fragment.getElementById("comments-state").dataset };
  threads.clear();
  for (const newThread of fragment.querySelectorAll("article")) {
    const thread = oldThreads.get(newThread.id) ?? container.appendChild(newThread);
    if (thread !== newThread) updateThread(thread, newThread);
    threads.set(thread.id, thread);
    htmx.process(thread);
  }
  for (const [id, thread] of oldThreads) if (!threads.has(id)) thread.remove();
  renderPage();
  if (focusedElement !== document.activeElement) focusedElement.focus({ preventScroll: true });
};

function renderPage() {
  placeItems();
  if (!surface.lineSelector) return;
  highlightSelection();
  highlightThreads([...threads.values()].filter(({ dataset }) => dataset.state !== "resolved"));
  renderToolbar();
  if (threads.has(linkedThreadId) && getById("review-toolbar")) showThread(threads.get(linkedThreadId));
}

function createIndexButton({ id, dataset }) {
  const button = Object.assign(document.createElement("button"), { type: "button" });
  Object.assign(button.dataset, { commentAction: "show", threadId: id, state: dataset.state });
  const createText = (tag, textContent) => Object.assign(document.createElement(tag), { className: "truncate", textContent });
  button.append(createText("code", dataset.state === "open" ? dataset.label : `${dataset.label} · ${dataset.state}`), createText("span", dataset.summary));
  return button;
}

function renderToolbar() {
  const index = getById("comment-index");
  if (!index || index.dataset.hash === state.hash) return;
  index.dataset.hash = state.hash;
  index.hidden = !threads.size;
  const unresolvedCount = [...threads.values()].filter(({ dataset }) => dataset.state !== "resolved").length;
  index.querySelector("summary span").textContent = unresolvedCount === threads.size ? threads.size : `${unresolvedCount} of ${threads.size}`;
  index.lastElementChild.replaceChildren(...[...threads.values()].map(createIndexButton));
  document.querySelector("[data-review-draft-count]").textContent = Number(state.draftCount) || "";
}

async function showThread(thread) {
  linkedThreadId = undefined;
  getById("comment-index").open = false;
  await surface.revealItem?.(thread);
  placeItems();
  for (const details of [thread.querySelector("details"), thread.closest("details")]) if (details) details.open = true;
  thread.focus({ preventScroll: true });
  thread.scrollIntoView({ block: "center" });
}

function openEditForm(button) {
  const comment = button.closest(".comment");
  const template = comment.querySelector("template");
  const form = comment.appendChild(document.importNode(template.content.firstElementChild, true));
  htmx.process(form);
  form.elements.body.value = template.dataset.body;
  form.elements.body.focus();
}

function closeForm(form, isSubmitted = false) {
  const hasFocus = form.contains(document.activeElement);
  form.elements.body.value = "";
  form.elements.body.dispatchEvent(new Event("input", { bubbles: true }));  // forms.js then forgets the saved text.
  if (editors.has(form)) {
    if (hasFocus) focusLineOfItem(form);
    forgetEditor(form);
    highlightSelection();
  } else if (hasFocus) {
    form.closest(".comment-thread").focus({ preventScroll: true });
  }
  // It keeps its space until its thread arrives, so that the page does not scroll in between.
  if (isSubmitted && form.matches(".comment-editor")) form.inert = true;
  else form.remove();
}

const removeSubmittedEditors = () => document.querySelectorAll(".comment-editor[inert]").forEach((editor) => editor.remove());

// Keyed by the value of `data-comment-action`.
const CLICK_HANDLERS = {
  edit: openEditForm,
  file: (button) => commentOnFile(button.closest(".diff-file")),
  cancel: (button) => closeForm(button.form),
  show: (button) => showThread(threads.get(button.dataset.threadId)),
};
document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-comment-action]");
  if (button) CLICK_HANDLERS[button.dataset.commentAction](button);
});

document.addEventListener("keydown", ({ key, target }) => {
  const form = key === "Escape" && target.closest("[data-comment-form=new], [data-comment-form=edit]");
  const initialText = form && (form.closest(".comment")?.querySelector("template").dataset.body ?? "");
  if (form && (form.elements.body.value === initialText || confirm("Discard this text?"))) closeForm(form);
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.target.id === "comments") removeSubmittedEditors();
  if (detail.requestConfig.verb !== "post") return;
  if (detail.successful && detail.elt.matches("[data-comment-form=new], [data-comment-form=edit]")) closeForm(detail.elt, true);
  refreshThreads();
});

function handleViewChange() {
  renderPage();
  if (surface.getVersion() !== requestedVersion) refreshThreads();
}
// The page is refreshed after each event and poll, so this needs no timer of its own.
document.addEventListener("htmx:afterSwap", ({ detail }) => {
  if (detail.target.id === "app") refreshThreads();
  if (detail.target.id !== "comments") handleViewChange();
});
for (const name of ["diff:ready", "diff:file-rendered", "diff:lines-rendered"]) document.addEventListener(name, handleViewChange);

if (surface.lineSelector) enableSelection();
restoreEditors();
renderPage();
refreshThreads();
