// The list of steps. Their DOM order is the order that is saved.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  const editor = document.getElementById("step-editor");
  if (!editor) return;
  const list = document.getElementById("steps");
  const labels = JSON.parse(document.getElementById("editor-labels").textContent);
  const actions = new Map();
  const participants = new Map();
  const getCards = () => [...list.children].filter((card) => actions.has(card));
  const getField = (card, name) => card.querySelector(`[name="${card.dataset.step}-${name}"]`);
  const getStepName = (card) => getField(card, "name").value.trim() || "New step";
  const getToggle = (card) => card.querySelector(".kd-toggle");
  let steps = [];

  function registerCard(card) {
    actions.set(card, new StepActions(card, labels, () => steps));
    participants.set(card, new StepParticipants(card, labels));
  }

  function renderHeader(card) {
    const flags = {
      is_start_step: "Start",
      auto_advance_requires_signal: "Waits for the signal",
      complete_task_on_enter: "Completes the task",
    };
    const enabledFlags = Object.keys(flags).filter((name) => getField(card, name).checked);
    const summaries = [participants, actions].flatMap((editors) => editors.get(card).getSummaryParts());
    const parts = [...enabledFlags.map((name) => flags[name]), ...summaries];
    card.querySelector(".kd-step-name").textContent = getStepName(card);
    card.querySelector(".kd-summary").textContent = parts.join(" · ");
  }

  // Rebuild the selects that list steps, after a rename, an addition or a move. A collapsed card defers this.
  function renderBody(card) {
    for (const [name, fixedOptionCount] of [["pull_from", 1], ["resumed_session", 2]]) {
      const select = getField(card, name);
      const selectedId = select.value;
      const others = steps.filter(([id]) => id !== card.dataset.step || id === selectedId);
      select.replaceChildren(...[...select.options].slice(0, fixedOptionCount), ...others.map(([id, text]) => new Option(text, id)));
      select.value = selectedId;
    }
    actions.get(card).renderTriggers();
    participants.get(card).renderRows();
    if ("readOnly" in editor.dataset) {
      for (const control of editor.querySelectorAll("input, select, textarea, button:not(.kd-toggle)")) control.disabled = true;
    }
  }

  function refreshCards() {
    steps = getCards().map((card) => [card.dataset.step, getStepName(card)]);
    for (const card of getCards()) {
      renderHeader(card);
      if (getToggle(card).ariaExpanded === "true") renderBody(card);
    }
  }

  function setExpanded(card, isExpanded = true) {
    getToggle(card).ariaExpanded = String(isExpanded);
    if (isExpanded) renderBody(card);
  }

  function handleReorder(card) {
    refreshCards();
    getField(card, "events").dispatchEvent(new Event("input", { bubbles: true })); // Arms the unsaved-form warning.
  }

  // `crypto.randomUUID` is unavailable over plain HTTP.
  function generateUuid() {
    const getHexDigit = () => (crypto.getRandomValues(new Uint8Array(1))[0] % 16).toString(16);
    return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, getHexDigit);
  }

  document.getElementById("add-step").addEventListener("click", () => {
    list.insertAdjacentHTML("beforeend", document.getElementById("empty-step").innerHTML.replaceAll("__new__", generateUuid()));
    const card = list.lastElementChild;
    for (const other of getCards()) setExpanded(other, false);
    registerCard(card);
    setExpanded(card);
    refreshCards();
    getField(card, "name").focus();
  });

  list.addEventListener("click", ({ target }) => {
    const card = target.closest(".kd-step");
    if (target.closest(".kd-toggle")) setExpanded(card, getToggle(card).ariaExpanded !== "true");
    if (target.dataset.shift) {
      if (target.dataset.shift < 0) card.previousElementSibling?.before(card);
      else card.nextElementSibling?.after(card);
      target.focus();
      handleReorder(card);
    }
  });
  list.addEventListener("end", ({ item }) => handleReorder(item));
  list.addEventListener("input", ({ target }) => {
    const card = target.closest(".kd-step");
    if (target === getField(card, "is_start_step") && target.checked) {
      for (const other of getCards()) getField(other, "is_start_step").checked = other === card;
      refreshCards();
    } else if (target === getField(card, "name")) refreshCards();
    else renderHeader(card);
  });
  for (const link of document.querySelectorAll("[data-open]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault(); // Unfold interprets a URL fragment as a tab name.
      const card = document.getElementById(`step-${link.dataset.open}`);
      setExpanded(card);
      card.scrollIntoView({ block: "center" });
    });
  }

  [...list.children].forEach(registerCard);
  refreshCards();
});
