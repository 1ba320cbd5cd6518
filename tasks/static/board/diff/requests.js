// The requests of tasks/board/views/diff_viewer.py. The token ties each of them to the revision on the page.

import { getCsrfToken } from "../forms.js";

export function buildUrl(name, parameters = {}) {
  const { url, token } = document.getElementById("diff-viewer").dataset;
  return `${url}/${name}?${new URLSearchParams({ token, ...parameters })}`;
}

export const sendRequest = (name, parameters, method) => fetchJson(buildUrl(name, parameters), method);

// Rejects with an error whose message is for the user.
export async function fetchJson(url, method = "GET") {
  const headers = { "HX-Request": "true", "X-CSRFToken": getCsrfToken() };
  const response = await fetch(url, { method, headers, keepalive: method !== "GET" }).catch(() => {
    throw new Error("The server did not respond.");
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const isText = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new Error(isText ? await response.text() : `The server responded with status ${response.status}.`);
}
