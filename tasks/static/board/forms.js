// What every form shares: the CSRF token, the idempotency key, the version, saved drafts and error display.

import { getDisplayedRevision, refreshAll, scrollToBottom } from "./live_updates.js";
import { guardAllControls } from "./pointer_guard.js";

const TOAST_DURATION_MS = 8000;
const getDraftKey = (field) => `kandev-draft:${field.id}`;
const isSuccessful = (xhr) => xhr.status >= 200 && xhr.status < 300;
const VERSION_HEADER = "Kandev-Version";
const idempotencyKeys = new WeakMap();  // By form.
let toastTimer;

export function showToast(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_DURATION_MS);
}

// Read from the cookie, because signing in again rotates the token while this page is still open.
export const getCsrfToken = () => document.cookie.match(`(?:^|; )${document.body.dataset.csrfCookie}=([^;]*)`)?.[1];

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRFToken"] = getCsrfToken();
  if (detail.verb !== "post") return;
  if (!idempotencyKeys.has(detail.elt)) idempotencyKeys.set(detail.elt, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  detail.headers["Idempotency-Key"] = idempotencyKeys.get(detail.elt);
  detail.headers[VERSION_HEADER] ??= detail.elt.closest("[data-version]")?.dataset.version ?? "";
  // A refresh gives the Approve form the task's current revision, but the user approves the diff that is on the page.
  if (detail.formData.has("expected_revision") && getDisplayedRevision()) {
    detail.formData.set("expected_revision", getDisplayedRevision());
  }
});

document.addEventListener("htmx:beforeRequest", ({ detail }) => {
  if (detail.requestConfig.verb === "post") detail.elt.querySelector("[data-error]")?.replaceChildren();
});

function getErrorMessage(xhr) {
  if (xhr.getResponseHeader("Content-Type")?.startsWith("text/plain")) return xhr.responseText;
  if (xhr.status === 0) return "The server did not respond. Your input is kept: try again.";
  return `The server responded with status ${xhr.status}. Your input is kept: try again.`;
}

function handleFailure(form, xhr) {
  // No refresh updates the version of a dialog. The user has now been told what changed.
  if (form.closest("dialog") && xhr.getResponseHeader(VERSION_HEADER)) form.dataset.version = xhr.getResponseHeader(VERSION_HEADER);
  // A refresh skips such a field until a refusal has told the user that its value is out of date.
  if (xhr.status === 409) form.querySelector("input[data-morph-skip]")?.removeAttribute("data-morph-skip");
  const errorElement = form.isConnected && form.querySelector("[data-error]");
  if (errorElement) errorElement.textContent = getErrorMessage(xhr);
  else showToast(getErrorMessage(xhr));
}

function handleSuccess(form, xhr, submittedTexts) {
  for (const [field, text] of submittedTexts) {
    if (field.value.startsWith(text)) field.value = field.value.slice(text.length);  // Keeps text typed after submitting.
    saveDraft(field);
  }
  // Rotate the key only on success: a retry after a lost response must submit the same key.
  idempotencyKeys.delete(form);
  guardAllControls();  // A second click would be a new submission, or would hit what a closing menu or dialog covered.
  if (form.closest("dialog")) form.reset();
  form.closest("dialog")?.close();
  form.closest("details.menu")?.removeAttribute("open");
  if (form.matches(".composer")) scrollToBottom();
  if (xhr.getResponseHeader("Idempotent-Replayed")) showToast(`That was already done, so it was not repeated. ${xhr.responseText}`.trim());
  else if (xhr.responseText) showToast(xhr.responseText);
}

// Listens on the XHR, not on the form, because a refresh may remove the form before the response arrives.
document.addEventListener("htmx:beforeSend", ({ detail: { elt: form, xhr, requestConfig } }) => {
  if (requestConfig.verb !== "post") return;
  const submittedTexts = [...form.querySelectorAll("textarea")].map((field) => [field, field.value]);
  xhr.addEventListener("loadend", () => {
    if (isSuccessful(xhr)) handleSuccess(form, xhr, submittedTexts);
    else handleFailure(form, xhr);
    refreshAll();
  });
});

function saveDraft(field) {
  if (field.value && field.matches("[data-draft]")) sessionStorage.setItem(getDraftKey(field), field.value);
  else sessionStorage.removeItem(getDraftKey(field));
}
document.addEventListener("input", ({ target }) => target.matches("textarea") && saveDraft(target));

function restoreDrafts() {
  for (const field of document.querySelectorAll("textarea[data-draft]")) {
    field.value ||= sessionStorage.getItem(getDraftKey(field)) ?? "";
  }
}
document.addEventListener("htmx:afterSwap", restoreDrafts);
restoreDrafts();

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.form) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});
