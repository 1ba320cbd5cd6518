// Copies the text of the `code` element beside a button.

import { showToast } from "./forms.js";

export async function copyText(button) {
  const code = button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {  // The clipboard API needs https or localhost.
    getSelection().selectAllChildren(code);
    if (!document.execCommand("copy")) return showToast("The browser refused to copy. The text is selected.");
  }
  showToast("Copied.");
}
