// Moving a card: by drag and drop, or through a dialog that works with a keyboard and on a touch screen.

const dialog = document.getElementById("move-dialog");
let draggedCard = null;
let draggedVersion;  // From the start of the drag: a refresh may update the card before the drop.

const moveCard = (card, stepId) =>
  htmx
    .ajax("POST", card.dataset.moveUrl, { source: card, swap: "none", headers: { "Kandev-Version": draggedVersion }, values: { step_id: stepId } })
    .catch(() => {});  // forms.js displays the error.

function getDropTarget(event) {
  const column = draggedCard && event.target.closest?.("[data-step-id][data-droppable]");
  return column && column.dataset.stepId !== draggedCard.dataset.currentStepId ? column : null;
}

function highlightDropTarget(dropTarget) {
  for (const column of document.querySelectorAll("[data-step-id]")) {
    column.toggleAttribute("data-drop-target", column === dropTarget);
  }
}

document.addEventListener("dragstart", (event) => {
  draggedCard = event.target.closest?.("[data-move-url]");
  draggedVersion = draggedCard?.dataset.version;
  if (draggedCard) event.dataTransfer.setData("text/plain", draggedCard.querySelector("a").href);
});
document.addEventListener("dragover", (event) => {
  const column = getDropTarget(event);
  if (column) event.preventDefault();
  highlightDropTarget(column);
});
document.addEventListener("drop", (event) => {
  const column = getDropTarget(event);
  if (!column) return;
  event.preventDefault();
  // A refresh during the drag may have removed the card, and htmx sends no request from a detached element.
  moveCard(document.getElementById(draggedCard.id) ?? column.appendChild(draggedCard), column.dataset.stepId);
});
document.addEventListener("dragend", () => {
  draggedCard = null;
  highlightDropTarget(null);
});

export function openMoveDialog(element) {
  const card = element.closest("[data-move-url]");
  if (!card) return;
  const form = dialog.querySelector("form");
  form.setAttribute("hx-post", card.dataset.moveUrl);
  form.dataset.version = card.dataset.version;
  htmx.process(form);
  form.querySelector("[data-title]").textContent = card.querySelector("a").textContent;
  form.querySelector("[data-error]").replaceChildren();
  const buttons = [...form.querySelectorAll("[name=step_id]")];
  const currentIndex = buttons.findIndex((button) => button.value === card.dataset.currentStepId);
  buttons.forEach((button, index) => (button.disabled = index === currentIndex || button.hasAttribute("data-forbidden")));
  dialog.showModal();
  buttons.slice(currentIndex).find((button) => !button.disabled)?.focus();
}

dialog?.addEventListener("keydown", (event) => {
  const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!direction) return;
  event.preventDefault();
  const buttons = [...dialog.querySelectorAll("[name=step_id]:enabled")];
  buttons.at((buttons.indexOf(document.activeElement) + direction) % buttons.length)?.focus();
});
