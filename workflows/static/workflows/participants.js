// The rows of one step's participants. They are stored as JSON in its hidden `participants` input.
"use strict";

class StepParticipants {
  constructor(card, labels) {
    Object.assign(this, { card, labels });
    this.input = card.querySelector("[name$=-participants]");
    this.container = card.querySelector(".kd-participants");
    this.participants = JSON.parse(this.input.value || "[]") ?? [];
  }

  writeInput() {
    this.input.value = JSON.stringify(this.participants);
    this.input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  renderRows() {
    const addButton = createElement("button", { type: "button", className: "kd-link" }, "Add a participant");
    addButton.addEventListener("click", () => {
      this.participants.push({ role: this.participants.at(-1)?.role ?? "reviewer", decision_required: true });
      this.writeInput();
      this.renderRows();
      this.container.querySelector(".kd-action:last-of-type select").focus();
    });
    this.container.replaceChildren(...this.participants.map((participant) => this.renderRow(participant)), addButton);
  }

  renderRow(participant) {
    const update = (values) => {
      Object.assign(participant, values);
      this.writeInput();
    };
    const isRequired = createElement("input", { type: "checkbox", checked: participant.decision_required ?? true });
    isRequired.addEventListener("change", () => update({ decision_required: isRequired.checked }));
    const removeButton = createElement("button", { type: "button", className: "kd-icon", ariaLabel: "Remove participant" }, "×");
    removeButton.addEventListener("click", () => {
      this.participants.splice(this.participants.indexOf(participant), 1);
      this.writeInput();
      this.renderRows();
      this.container.lastElementChild.focus();
    });
    const controls = [
      this.renderIdentitySelect(participant, update),
      createSelect("Participant's role", this.labels.roles, participant.role, (role) => update({ role })),
      createElement("label", { className: "kd-check" }, isRequired, "Decision required"),
    ];
    return createElement("div", { className: "kd-action" }, createElement("div", {}, ...controls), removeButton);
  }

  // An option's value is the JSON of the key and the id that it sets.
  renderIdentitySelect(participant, update) {
    const onChange = (value) => update({ agent_profile_id: undefined, user_id: undefined, ...JSON.parse(value) });
    const select = createSelect("Participant", [["{}", "Choose an agent or a member…"]], "{}", onChange);
    const groups = [["Agents", "agent_profile_id", this.labels.profiles], ["Members", "user_id", this.labels.members]];
    for (const [label, key, choices] of groups.filter(([, , choices]) => choices.length)) {
      const options = choices.map(([id, name]) => new Option(name, JSON.stringify({ [key]: id })));
      select.append(createElement("optgroup", { label }, ...options));
    }
    select.value = JSON.stringify({ agent_profile_id: participant.agent_profile_id, user_id: participant.user_id });
    return select;
  }

  getSummaryParts() {
    const names = Object.fromEntries([...this.labels.profiles, ...this.labels.members]);
    const listedNames = this.participants.map((row) => names[row.agent_profile_id ?? row.user_id] ?? "…");
    return listedNames.length ? [`Participants: ${listedNames.join(", ")}`] : [];
  }
}
