// Keeps the page up to date. A stream event only triggers a refetch; a slow poll covers the events that are lost.

import { addListener, broadcastEvent, isLeader, subscribeToEvents } from "./event_stream.js";
import { guardChangedControls } from "./pointer_guard.js";
import { SWAP_STYLES } from "./swap_styles.js";

const POLL_INTERVAL_MS = 15000;
const TURN_POLL_INTERVAL_MS = 3000;  // On SQLite, a runner in another process publishes no message events.
const MAX_THROTTLE_DELAY_MS = 5000;
const AUTOSCROLL_THRESHOLD_PX = 40;
const getById = (id) => document.getElementById(id);
const settings = document.body.dataset;
let pageTitle = document.title;
let inboxCount = Number(sessionStorage.getItem("kandev-inbox-count"));
let refreshUrl = settings.refreshUrl;

htmx.defineExtension("morph", {
  handleSwap(style, target, fragment) {
    if (!Object.hasOwn(SWAP_STYLES, style)) return false;
    guardChangedControls(() => SWAP_STYLES[style](target, fragment));
    pageTitle = fragment.title || pageTitle;
    renderInboxCount();  // htmx is configured with `ignoreTitle`, because it would set the title without the count.
    return [target];
  },
});

// Allows one request at a time, then waits in proportion to its duration, so that a slow server gets fewer requests.
function throttleRequests(sendRequest, minDelayMs) {
  let isRunning = false;
  let isPending = false;
  return async function scheduleRequest() {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    while (isPending) {
      isPending = false;
      const startTime = performance.now();
      await sendRequest()?.catch(() => {});  // The `htmx:afterRequest` listener displays a failure.
      const delayMs = Math.min(MAX_THROTTLE_DELAY_MS, minDelayMs + 2 * (performance.now() - startTime));
      await new Promise((resolve) => setTimeout(resolve, delayMs));
    }
    isRunning = false;
  };
}

export function createRefresher(elementId, swap, getUrl, minDelayMs) {
  return throttleRequests(() => {
    const target = getById(elementId);
    return target && getUrl() && !document.hidden ? htmx.ajax("GET", getUrl(), { source: target, target, swap }) : null;
  }, minDelayMs);
}

const refreshPage = createRefresher("app", "morph", () => refreshUrl, 200);
// The revision of the diff on the page. The server leaves that diff in place, and reports if the files have changed.
export const getDisplayedRevision = () => getById("merge-summary")?.dataset.revision ?? "";
// The page's query selects the scope of the diff.
const getDiffUrl = () => `${getById("changes").dataset.url}${location.search || "?"}&revision=${getDisplayedRevision()}`;
const refreshDiff = createRefresher("changes", "inner-morph", getDiffUrl, 1000);
const refreshConversation = createRefresher("conversation", "upsert", () => getById("cursor").dataset.url, 120);
const refreshInboxCount = throttleRequests(async () => {
  const response = await fetch(settings.inboxCountUrl, { headers: { "HX-Request": "true" } });
  if (response.ok) broadcastEvent({ kind: "count", count: (await response.json()).needs });
}, 500);
const refreshRunningTurn = () => document.querySelector("[data-running-turn]") && refreshConversation();

export function refreshAll() {
  refreshPage();
  refreshConversation();
  refreshDiff();
  refreshInboxCount();
}

export function replaceUrl(url) {
  refreshUrl = url;
  history.replaceState(null, "", url);
  refreshPage();
}

function renderInboxCount(count = inboxCount) {
  inboxCount = count;
  document.title = count ? `(${count}) ${pageTitle}` : pageTitle;
  for (const badge of document.querySelectorAll("[data-inbox-count]")) badge.textContent = count || "";
  sessionStorage.setItem("kandev-inbox-count", count);
}

addListener((event) => {
  if (event.kind === "count") return renderInboxCount(event.count);
  if (event.kind === "messages") return refreshRunningTurn();
  refreshPage();
  if (isLeader()) refreshInboxCount();
  const isOwnEvent = !event.taskId || event.taskId === settings.taskId;
  if (isOwnEvent) refreshConversation();
  if (isOwnEvent || getById("merge-queue")) refreshDiff();  // Its position in the queue depends on other tasks.
});

function renderConnectionState(state) {
  for (const banner of document.querySelectorAll("[data-connection]")) banner.hidden = banner.dataset.connection !== state;
}
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  const { status } = detail.xhr;
  if (status === 404 && detail.target.id === "app") return renderConnectionState("deleted");
  if (status === 404) return;
  renderConnectionState(status === 401 ? "signed-out" : status === 0 || status > 501 ? "lost" : "");
});

// Restores the focus after a swap, since moving a card to another column blurs it where `moveBefore` is unsupported.
// Also restores the conversation's distance from the bottom, if it was at the bottom or earlier messages were added.
let focusedElement, bottomOffset;
document.addEventListener("htmx:beforeSwap", () => {
  focusedElement = document.activeElement;
  const panel = getById("conversation-panel");
  bottomOffset = panel ? panel.scrollHeight - panel.scrollTop - panel.clientHeight : Infinity;
});
document.addEventListener("htmx:afterSwap", ({ detail }) => {
  if (focusedElement !== document.activeElement) getById(focusedElement.id)?.focus({ preventScroll: true });
  if (detail.target.id === "load-earlier") scrollToBottom(bottomOffset);
  else if (bottomOffset < AUTOSCROLL_THRESHOLD_PX) scrollToBottom();
});

export function scrollToBottom(offset = 0) {
  const panel = getById("conversation-panel");
  panel?.scrollTo(0, panel.scrollHeight - panel.clientHeight - offset);
}

renderInboxCount();
scrollToBottom();
refreshInboxCount();
refreshDiff();
subscribeToEvents(settings.eventsUrl);
setInterval(refreshRunningTurn, TURN_POLL_INTERVAL_MS);
setInterval(() => (!document.hidden || isLeader() || !navigator.locks) && refreshAll(), POLL_INTERVAL_MS);
document.addEventListener("list-released", refreshPage);
document.addEventListener("visibilitychange", () => document.hidden || refreshAll());
