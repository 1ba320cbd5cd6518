// The entry point: dialogs, menus, search and keyboard shortcuts.

import { copyText } from "./clipboard.js";
import "./attachments.js";
import { openMoveDialog } from "./drag_drop.js";
import { showToast } from "./forms.js";
import { replaceUrl } from "./live_updates.js";

function toggleTheme() {
  const root = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const nextTheme = (root.dataset.theme || systemTheme) === "dark" ? "light" : "dark";
  root.dataset.theme = nextTheme === systemTheme ? "" : nextTheme;
  localStorage.setItem("kandev-theme", root.dataset.theme);
}

async function openFormDialog(button) {
  const dialog = document.getElementById("dialog");
  const isFormLoaded = () => dialog.firstElementChild?.dataset.url === button.dataset.url;
  if (!isFormLoaded()) dialog.replaceChildren();
  await htmx.ajax("GET", button.dataset.url, { source: dialog, target: dialog, swap: "inner-morph" }).catch(() => {});
  if (isFormLoaded()) dialog.showModal();
  else showToast("The form could not be loaded. Try again.");
}

// Keyed by the value of `data-click`.
const CLICK_HANDLERS = {
  theme: toggleTheme,
  dialog: openFormDialog,
  close: (button) => button.closest("dialog").close(),
  move: openMoveDialog,
  copy: copyText,
};
document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll("details.menu[open]")) menu.open = menu.contains(target);
  const button = target.closest("[data-click]");
  if (button) CLICK_HANDLERS[button.dataset.click](button);
});

function submitSearch(event) {
  const form = event.target.closest("form[role=search]");
  if (!form) return;
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
  replaceUrl(form.action + (query && `?${query}`));
}
document.addEventListener("input", submitSearch);
document.addEventListener("submit", submitSearch);

const SHORTCUT_HANDLERS = {
  "/": () => document.getElementById("search")?.focus(),
  n: () => document.getElementById("new-task")?.click(),
  m: openMoveDialog,
};
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector("details.menu[open]")?.removeAttribute("open");
  // A dialog keeps the focus briefly after it closes.
  const isEditing = event.target.closest("input, textarea, select, dialog") && !event.target.closest("dialog:not([open])");
  if (isEditing || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(SHORTCUT_HANDLERS, event.key)) return;
  event.preventDefault();
  SHORTCUT_HANDLERS[event.key](event.target);
});

function showAgentHelp() {
  const selectedAgent = document.querySelector("[name=agent]:checked")?.value;
  for (const help of document.querySelectorAll("[data-agent-help]")) help.hidden = help.dataset.agentHelp !== selectedAgent;
}
document.addEventListener("change", showAgentHelp);
showAgentHelp();

// On a narrow screen the tabs overflow.
document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });

function localizeTimes() {
  for (const element of document.querySelectorAll("time[data-local-time]")) {
    const date = new Date(element.dateTime);
    const dayFormat = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
    const timeFormat = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
    element.textContent = date.toLocaleString([], { ...dayFormat, ...timeFormat });
    element.removeAttribute("data-local-time");
  }
}
document.addEventListener("htmx:afterSwap", localizeTimes);
localizeTimes();
