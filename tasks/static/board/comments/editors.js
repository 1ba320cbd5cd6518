// The forms that start a thread. Their anchors and their text are kept in `sessionStorage` until they are submitted.

import { editors, isStaleEditor, placeItems } from "./placement.js";
import { surface } from "./surfaces.js";

const STORAGE_KEY = `kandev-comment-editors:${location.pathname}`;
const anchors = new WeakMap();  // By editor.
const getTemplate = () => document.getElementById("comment-editor-template");
const getTextarea = (editor) => editor.querySelector("textarea");

export const canComment = () => getTemplate() !== null;
export const getLastEditor = () => [...editors].at(-1);

function saveEditors() {
  const entries = [...editors].map((editor) => [getTextarea(editor).id, anchors.get(editor)]);
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(entries));
}

function createEditor(fieldId) {
  const editor = document.importNode(getTemplate().content.firstElementChild, true);
  getTextarea(editor).id = fieldId;
  document.getElementById("comments").append(editor);
  htmx.process(editor);
  return editor;
}

function setAnchor(editor, anchor) {
  const { repositoryId, path, side, start, end, version, code } = anchor;
  anchors.set(editor, anchor);
  editors.delete(editor);
  editors.add(editor);
  Object.assign(editor.dataset, { repositoryId, path, side, startLine: start, line: end, anchorVersion: version });
  for (const field of editor.querySelectorAll("[data-anchor-field]")) field.remove();
  for (const [name, value] of Object.entries({ ...surface.getFields(anchor), line: start, line_end: end })) {
    const field = Object.assign(document.createElement("input"), { type: "hidden", name, value });
    field.dataset.anchorField = "";
    editor.append(field);
  }
  const lines = start === end ? `line ${start}` : `lines ${start} to ${end}`;
  const subject = start ? `${side === "old" ? "old " : ""}${lines}${path && ` of ${path}`}` : path;
  editor.querySelector("[data-editor-label]").textContent = `Comment on ${subject}`;
  editor.querySelector(".comment-code").textContent = code;
  editor.querySelector("[data-error]").replaceChildren();
}

// Moves `editor` to `anchor`. Without one it takes an editor that is empty or stale, or else creates one.
export function openEditor(anchor, editor) {
  editor ??= [...editors].find((candidate) => !getTextarea(candidate).value || isStaleEditor(candidate));
  editor ??= createEditor(`comment-new-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`);
  setAnchor(editor, anchor);
  saveEditors();
  placeItems();
  getTextarea(editor).focus({ preventScroll: true });
  editor.scrollIntoView({ block: "nearest" });
}

export function forgetEditor(editor) {
  editors.delete(editor);
  saveEditors();
}

export function restoreEditors() {
  if (!canComment()) return;
  for (const [fieldId, anchor] of JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]")) {
    if (sessionStorage.getItem(`kandev-draft:${fieldId}`)) setAnchor(createEditor(fieldId), anchor);
  }
}
