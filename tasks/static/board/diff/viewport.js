// Scrolling, and loading the placeholders that come near the viewport.

const PRELOAD_MARGIN_PX = 500;
const MAX_CONCURRENT_LOADS = 3;
const loaders = new WeakMap();  // By placeholder.
const nearPlaceholders = new Set();
let observer;
let loadCount = 0;

export const getScroller = () => document.querySelector(".diff-panel");

// The part of the window in which files are visible.
export function getViewport() {
  const top = document.querySelector(".diff-toolbar").getBoundingClientRect().bottom;
  return { top, bottom: getScroller().getBoundingClientRect().bottom };
}

export function getDistanceToViewport(element) {
  const [rect, viewport] = [element.getBoundingClientRect(), getViewport()];
  return Math.max(0, rect.top - viewport.bottom, viewport.top - rect.bottom);
}

// Calls `update`, and scrolls so that `edge` of the element from `getElement` stays where it was.
export function keepInPosition(getElement, edge, update) {
  const oldPosition = getElement().getBoundingClientRect()[edge];
  update();
  getScroller().scrollTop += getElement().getBoundingClientRect()[edge] - oldPosition;
}

// Calls `update`, which changes the height of `element`. Not every browser has scroll anchoring.
export function resizeElement(element, update) {
  const [rect, viewport] = [element.getBoundingClientRect(), getViewport()];
  // The last files cannot be scrolled to the top, so the loading of a file above would push one out of the viewport.
  const focusedElement = document.activeElement.closest("#diff-files *");
  const isAboveFocus = focusedElement && !getDistanceToViewport(focusedElement) && rect.bottom <= focusedElement.getBoundingClientRect().top;
  const isAboveViewport = rect.top < viewport.top && rect.bottom < viewport.bottom;
  if (rect.height && isAboveFocus) keepInPosition(() => focusedElement, "top", update);
  else if (rect.height && isAboveViewport) keepInPosition(() => element, "bottom", update);
  else update();
}

// Calls `load` once, when `placeholder` is near. One that is scrolled past before its turn is not loaded.
export function loadWhenNear(placeholder, load) {
  observer ??= new IntersectionObserver(handleIntersections, { root: getScroller(), rootMargin: `${PRELOAD_MARGIN_PX}px 0px` });
  loaders.set(placeholder, load);
  observer.observe(placeholder);
}

function handleIntersections(entries) {
  for (const { target, isIntersecting } of entries) nearPlaceholders[isIntersecting ? "add" : "delete"](target);
  startLoads();
}

function startLoads() {
  while (loadCount < MAX_CONCURRENT_LOADS && nearPlaceholders.size) {
    const [placeholder] = [...nearPlaceholders].sort((a, b) => getDistanceToViewport(a) - getDistanceToViewport(b));
    nearPlaceholders.delete(placeholder);
    observer.unobserve(placeholder);
    loadCount++;
    Promise.resolve().then(loaders.get(placeholder)).finally(() => {
      loadCount--;
      startLoads();
    });
  }
}
