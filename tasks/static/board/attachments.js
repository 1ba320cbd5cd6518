// Uploads the files that are pasted into, dropped on or picked for a form. The form submits their ids.

import { getCsrfToken } from "./forms.js";

const MAX_FILE_COUNT = 10;
const MAX_TOTAL_BYTES = 100 * 2 ** 20;
const MAX_TEXT_LENGTH = 200000;  // The server refuses a longer description or message.
const uploads = new WeakMap();  // By list item: {name, size, id, isImage, controller, completion}.

const getField = (element) => element.closest?.("form")?.querySelector("[data-uploads-url]");
const listItems = (field) => [...field.querySelectorAll("li")];
const listUploads = (field) => listItems(field).map((item) => uploads.get(item));
const getDraftKey = (field) => field.dataset.draftKey && `kandev-uploads:${field.dataset.draftKey}`;
const showError = (field, text) => field.closest("form").querySelector("[data-error]").replaceChildren(text);
const formatSize = (size) =>
  size < 1024 ? `${size} bytes` : size < 2 ** 20 ? `${(size / 1024).toFixed(1)} KB` : `${(size / 2 ** 20).toFixed(1)} MB`;

function sendRequest(url, options) {
  return fetch(url, { method: "POST", headers: { "X-CSRFToken": getCsrfToken(), "HX-Request": "true" }, ...options });
}

function saveDraft(field) {
  const storedUploads = listUploads(field).filter((upload) => upload.id);
  if (getDraftKey(field)) sessionStorage.setItem(getDraftKey(field), JSON.stringify(storedUploads, ["id", "name", "size", "isImage"]));
}

function addItem(field, upload) {
  const item = field.querySelector("template").content.firstElementChild.cloneNode(true);
  uploads.set(item, upload);
  item.querySelector("button").addEventListener("click", () => removeUpload(field, item));
  field.querySelector("ul").append(item);
  renderItem(field, item);
  return item;
}

function renderItem(field, item) {
  const { id, name, size, isImage } = uploads.get(item);
  item.querySelector(".truncate").textContent = item.title = name;
  item.querySelector(".hint").textContent = id ? formatSize(size) : "Uploading…";
  item.querySelector("button").ariaLabel = `Remove ${name}`;
  item.ariaBusy = id ? null : "true";
  if (id) item.append(Object.assign(document.createElement("input"), { type: "hidden", name: "attachment_id", value: id }));
  if (isImage) Object.assign(item.querySelector("img"), { src: `${field.dataset.uploadsUrl}/${id}/content`, hidden: false });
}

function removeUpload(field, item) {
  const { id, controller } = uploads.get(item);
  controller?.abort();
  item.remove();
  saveDraft(field);
  showError(field, "");
  field.closest("form").querySelector("[data-pick-files]").focus();
  if (id) sendRequest(`${field.dataset.uploadsUrl}/${id}/delete`, { keepalive: true }).catch(() => {});  // It also expires.
}

// Returns whether the form may be submitted: the file is stored, or the user has removed it.
async function uploadFile(field, item, file) {
  const upload = uploads.get(item);
  const body = new FormData();
  body.append("file", file, "upload");
  body.append("name", file.name);  // A multipart header cannot carry every character.
  let reason = "The file cannot be read, or the server did not respond.";
  try {
    const response = await sendRequest(field.dataset.uploadsUrl, { body, signal: upload.controller.signal });
    if (response.ok) {
      Object.assign(upload, await response.json());
      renderItem(field, item);
      saveDraft(field);
      return true;
    }
    const isText = response.headers.get("Content-Type")?.startsWith("text/plain");
    reason = isText ? await response.text() : `The server responded with status ${response.status}.`;
  } catch (error) {
    if (error.name === "AbortError") return true;
  }
  item.remove();
  showError(field, `${file.name} was not attached. ${reason}`);
  return false;
}

function addFiles(field, files) {
  showError(field, "");
  for (const file of files) {
    const current = listUploads(field);
    if (current.length >= MAX_FILE_COUNT || current.reduce((sum, { size }) => sum + size, file.size) > MAX_TOTAL_BYTES) {
      showError(field, `${file.name} was not attached. The limit is ${MAX_FILE_COUNT} files and ${MAX_TOTAL_BYTES / 2 ** 20} MiB in all.`);
      continue;
    }
    const upload = { name: file.name, size: file.size, controller: new AbortController() };
    upload.completion = uploadFile(field, addItem(field, upload), file);
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-pick-files]")) getField(target).querySelector("[type=file]").click();
});
document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-uploads-url] [type=file]")) return;
  addFiles(getField(target), [...target.files]);
  target.value = "";
});

document.addEventListener("paste", (event) => {
  const field = getField(event.target);
  const { files, types } = event.clipboardData;
  const text = event.clipboardData.getData("text/plain");
  const isFormattedText = text && types.includes("text/html");  // An office program adds a picture of it.
  const isLongText = text.length > MAX_TEXT_LENGTH;
  if (!field || !(isLongText || (files.length && !isFormattedText))) return;
  event.preventDefault();
  addFiles(field, isLongText ? [new File([text], "pasted.txt")] : [...files]);
});

// The whole page is the drop target, because a drop that misses would replace the page with the file.
function findDropField(event) {
  const container = document.querySelector("dialog[open]") ?? document;
  const fields = event.dataTransfer?.types.includes("Files") ? container.querySelectorAll("[data-uploads-url]") : [];
  return [...fields].find((field) => !field.closest("dialog:not([open])"));
}
document.addEventListener("dragover", (event) => {
  if (!findDropField(event)) return;
  event.preventDefault();
  document.body.toggleAttribute("data-file-drag", true);
});
document.addEventListener("dragleave", ({ relatedTarget }) => relatedTarget || document.body.removeAttribute("data-file-drag"));
document.addEventListener("drop", (event) => {
  document.body.removeAttribute("data-file-drag");
  const field = findDropField(event);
  if (!field) return;
  event.preventDefault();
  addFiles(field, [...event.dataTransfer.files]);
});

// A submission waits for the uploads, and is abandoned if one fails.
const waitingFields = new WeakSet();
document.addEventListener("htmx:confirm", async (event) => {
  const field = event.detail.verb === "post" && getField(event.detail.elt);
  const listPending = () => listUploads(field).filter((upload) => !upload.id);
  if (!field || !listPending().length) return;
  event.preventDefault();
  if (waitingFields.has(field)) return;
  waitingFields.add(field);
  let isComplete = true;
  while (isComplete && listPending().length) {
    isComplete = (await Promise.all(listPending().map((upload) => upload.completion))).every(Boolean);
  }
  waitingFields.delete(field);
  if (isComplete) event.detail.issueRequest();
});

document.addEventListener("htmx:beforeSend", ({ detail: { elt, xhr, requestConfig } }) => {
  const field = requestConfig.verb === "post" && getField(elt);
  if (!field) return;
  const submittedItems = listItems(field);
  xhr.addEventListener("load", () => {
    if (xhr.status >= 300) return;
    for (const item of submittedItems) item.remove();
    saveDraft(field);
  });
});

function restoreDrafts() {
  for (const field of document.querySelectorAll("[data-uploads-url]")) {
    if (!getDraftKey(field) || listItems(field).length) continue;
    for (const upload of JSON.parse(sessionStorage.getItem(getDraftKey(field)) ?? "[]")) addItem(field, upload);
  }
}
document.addEventListener("htmx:afterSwap", restoreDrafts);
restoreDrafts();
