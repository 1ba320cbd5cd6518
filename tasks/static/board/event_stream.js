// One event stream for all tabs: a browser allows six connections per host, which a stream per tab would exhaust.
// The leader is the tab that holds the lock. It opens the stream and broadcasts the events to the other tabs.

const CHANNEL_NAME = "kandev-events";
const LOCK_NAME = "kandev-events";
const RECONNECT_DELAY_MS = 1500;
const channel = new BroadcastChannel(CHANNEL_NAME);
const listeners = [];
let currentSource = null;

export const isLeader = () => currentSource !== null;
export const addListener = (listener) => listeners.push(listener);
const notifyListeners = (event) => listeners.forEach((listener) => listener(event));
channel.onmessage = ({ data }) => notifyListeners(data);

export function broadcastEvent(event) {
  channel.postMessage(event);
  notifyListeners(event);
}

function openStream(url) {
  const source = (currentSource = new EventSource(url));
  source.onopen = () => broadcastEvent({ kind: "tasks" });  // Events may have been missed while disconnected.
  source.onmessage = ({ data }) => broadcastEvent({ kind: "tasks", taskId: JSON.parse(data).task_id });
  source.addEventListener("messages", () => broadcastEvent({ kind: "messages" }));
  source.onerror = () => {
    source.close();  // EventSource does not reconnect after an error response, such as a proxy's during a restart.
    broadcastEvent({ kind: "lost" });
    setTimeout(() => currentSource === source && openStream(url), RECONNECT_DELAY_MS);
  };
}

function closeStream() {
  currentSource?.close();
  currentSource = null;
}

export function subscribeToEvents(url) {
  if (!navigator.locks) {
    // Web Locks need a secure context, which plain HTTP to another host is not. Each visible tab opens its own stream.
    const syncWithVisibility = () => (document.hidden ? closeStream() : currentSource || openStream(url));
    document.addEventListener("visibilitychange", syncWithVisibility);
    return syncWithVisibility();
  }
  let pendingRequest;
  const requestLock = (steal) => {
    pendingRequest?.abort();
    const controller = (pendingRequest = new AbortController());
    navigator.locks
      .request(LOCK_NAME, steal ? { steal } : { signal: controller.signal }, () => new Promise(() => openStream(url)))
      .catch(() => {
        if (controller.signal.aborted) return;
        closeStream();
        requestLock(false);
      });
  };
  // Mobile browsers suspend hidden tabs, so the visible tab steals the lock.
  document.addEventListener("visibilitychange", () => document.hidden || isLeader() || requestLock(true));
  requestLock(!document.hidden);
}
