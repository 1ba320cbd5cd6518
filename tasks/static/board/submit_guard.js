// Ignores a second submit of a plain form. The browser would discard the first response, and with it the new session
// cookie of a sign-in, a sign-up or a password change.

const GUARD_DURATION_MS = 10_000;  // It expires, so that a submit that the user has stopped can be repeated.
let guardEndTime = 0;

document.addEventListener("submit", (event) => {
  if (performance.now() < guardEndTime) event.preventDefault();
  else guardEndTime = performance.now() + GUARD_DURATION_MS;
});
addEventListener("pagehide", () => (guardEndTime = 0));  // The Back button may restore this page.
