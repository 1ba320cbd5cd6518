// The controls for one step's actions. They mutate its `events`, so keys that have no control are preserved.
"use strict";

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createSelect(label, options, value, onChange) {
  const select = createElement("select", { ariaLabel: label }, ...options.map(([key, text]) => new Option(text, key)));
  select.value = value;
  select.addEventListener("change", () => onChange(select.value));
  return select;
}

class StepActions {
  static TEXT_KEYS = {
    queue_run: ["reason"],
    queue_run_for_each_participant: ["reason"],
    set_session_mode: ["mode"],
    set_workflow_data: ["key", "value"],
  };
  // The triggers that are shown, even if empty, on a step with that entry action.
  static RELATED_TRIGGERS = { merge_to_base: ["on_merged", "on_merge_failed"], create_pull_request: ["on_pr_ready"] };

  constructor(card, labels, listSteps) {
    Object.assign(this, { card, labels, listSteps });
    this.input = card.querySelector("[name$=-events]");
    this.events = JSON.parse(this.input.value || "{}", StepActions.reviveExactNumber) ?? {};
    this.showAllTriggers = false;
  }

  // Keep the source text of numbers: a double would round a 19-digit id in a payload.
  static reviveExactNumber(key, value, context) {
    return typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
  }

  writeInput() {
    this.input.value = JSON.stringify(this.events);
    this.input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  // Write the hidden input, render again and restore the focus.
  applyChange() {
    const getControls = () => [...this.card.querySelectorAll(".kd-triggers :is(select, input, button)")];
    const focusedIndex = getControls().indexOf(document.activeElement);
    this.writeInput();
    this.renderTriggers();
    getControls()[focusedIndex]?.focus();
  }

  renderTriggers() {
    const relatedTriggers = (this.events.on_enter ?? []).flatMap(({ type }) => StepActions.RELATED_TRIGGERS[type] ?? []);
    const visibleTriggers = this.labels.triggers.filter(
      (trigger, index) =>
        index < 3 ||
        this.showAllTriggers ||
        this.events[trigger.name]?.length ||
        relatedTriggers.includes(trigger.name),
    );
    const parts = visibleTriggers.map((trigger) => this.renderTrigger(trigger));
    if (visibleTriggers.length < this.labels.triggers.length) {
      const showAll = () => (this.showAllTriggers = true);
      parts.push(this.createButton("More triggers: a message, a failure, a merge, a pull request, a comment, a heartbeat…", "kd-link", showAll));
    }
    this.card.querySelector(".kd-triggers").replaceChildren(...parts);
  }

  renderTrigger(trigger) {
    const actions = this.events[trigger.name] ?? [];
    const typeOptions = trigger.actions.map((type) => [type, this.labels.actions[type]]);
    const [label, emptyLabel] = actions.length ? ["Add an action", "Add an action…"] : [trigger.title, "Do nothing"];
    const addSelect = createSelect(label, [["", emptyLabel], ...typeOptions], "", (type) => {
      this.events[trigger.name] = [...actions, this.buildAction(type)];
      this.applyChange();
    });
    addSelect.classList.toggle("kd-add", actions.length > 0);
    const rows = actions.map((action, index) => this.renderAction(trigger, typeOptions, actions, index));
    const help = createElement("p", { className: "kd-help" }, trigger.help_text);
    const key = createElement("code", { className: "kd-key", ariaHidden: "true" }, trigger.name);
    const legend = createElement("legend", {}, trigger.title, key);
    return createElement("fieldset", { className: "kd-field" }, legend, ...rows, addSelect, help);
  }

  buildAction(type, previous = {}) {
    if (ReviewSettings.ROLE_ACTIONS.includes(type)) return { type, config: { role: previous.config?.role ?? "reviewer" } };
    if (!type.startsWith("move_") || !previous.type?.startsWith("move_")) return { type };
    const { step_id, ...config } = previous.config ?? {};
    return { ...previous, type, config };
  }

  renderAction(trigger, typeOptions, actions, index) {
    const action = actions[index];
    const label = index ? `${trigger.title}, action ${index + 1}` : trigger.title;
    const typeSelect = createSelect(label, [["", "Do nothing"], ...typeOptions], action.type, (type) => {
      actions.splice(index, 1, ...(type ? [this.buildAction(type, action)] : []));
      this.applyChange();
    });
    const isMove = action.type.startsWith("move_");
    const settings = isMove ? this.renderMoveSettings(trigger, action) : this.renderTextInputs(action);
    const editableKeys = ["step_id", "if", "requires_approval", "wait_for_quorum", ...(StepActions.TEXT_KEYS[action.type] ?? [])];
    const reviewControls = new ReviewSettings(this, action).renderActionControls();
    settings.unshift(...Object.values(reviewControls));
    editableKeys.push(...Object.keys(reviewControls));
    if (action.type === "merge_to_base") {
      settings.push(this.renderStrategySelect(action));
      editableKeys.push("strategy");
    }
    if (action.type === "configure_session") {
      settings.push(...new SessionRules(this, action).renderControls());
      editableKeys.push("rules");
    }
    if (trigger.name === "on_heartbeat" && (index === 0 || action.config?.cadence_seconds)) {
      settings.push(this.renderCadenceInput(action));
      editableKeys.push("cadence_seconds");
    }
    const otherKeys = Object.keys(action.config ?? {}).filter(
      (key) => !editableKeys.includes(key) && action.config[key] !== "this",
    );
    if (otherKeys.length) settings.push(createElement("span", { className: "kd-help" }, `Also kept: ${otherKeys.join(", ")}`));
    const buttons = [this.createButton("×", "kd-icon", () => actions.splice(index, 1), "Remove action")];
    if (index) {
      const moveUp = () => actions.splice(index - 1, 0, ...actions.splice(index, 1));
      buttons.unshift(this.createButton("↑", "kd-icon", moveUp, "Move action up"));
    }
    return createElement("div", { className: "kd-action" }, createElement("div", {}, typeSelect, ...settings), ...buttons);
  }

  renderMoveSettings(trigger, action) {
    const settings = [];
    if (action.type === "move_to_step") {
      const selectedId = action.config?.step_id ?? "";
      const steps = this.listSteps().filter(([id]) => id !== this.card.dataset.step || id === selectedId);
      const onChange = (id) => this.setConfigValue(action, "step_id", id || undefined);
      settings.push(createSelect("Target step", [["", "Choose a step…"], ...steps], selectedId, onChange));
    }
    for (const [name, [label, emptyLabel, values]] of Object.entries(this.labels.guards)) {
      const current = action.config?.if?.[name] ?? undefined;
      if (!trigger.guards.includes(name) && current === undefined) continue;
      const options = [["", emptyLabel], ...values.map(([value, text]) => [JSON.stringify(value), text])];
      const onChange = (value) => this.setGuardValue(action, name, value ? JSON.parse(value) : undefined);
      settings.push(createSelect(label, options, JSON.stringify(current) ?? "", onChange));
    }
    const reviewSettings = new ReviewSettings(this, action);
    if (trigger.guards.includes("wait_for_quorum") || reviewSettings.getQuorum()) {
      settings.push(...reviewSettings.renderQuorumControls());
    }
    const approval = createElement("input", { type: "checkbox", checked: Boolean(action.config?.requires_approval) });
    approval.addEventListener("change", () => this.setConfigValue(action, "requires_approval", approval.checked || undefined));
    return [...settings, createElement("label", { className: "kd-check" }, approval, "Needs approval")];
  }

  renderStrategySelect(action) {
    const onChange = (strategy) => this.setConfigValue(action, "strategy", strategy || undefined);
    return createSelect("Merge strategy", this.labels.merge_strategies, action.config?.strategy ?? "", onChange);
  }

  renderCadenceInput(action) {
    const value = JSON.stringify(action.config?.cadence_seconds ?? undefined) ?? "";
    const input = createElement("input", { type: "number", placeholder: this.labels.default_cadence_seconds, value });
    input.addEventListener("input", () => this.setConfigValue(action, "cadence_seconds", input.valueAsNumber || undefined));
    return createElement("label", { className: "kd-check kd-number" }, "Idle seconds", input);
  }

  renderTextInputs(action) {
    return (StepActions.TEXT_KEYS[action.type] ?? []).map((key) => {
      const stored = action.config?.[key] ?? "";
      const label = key[0].toUpperCase() + key.slice(1);
      const value = typeof stored === "string" ? stored : JSON.stringify(stored);
      const input = createElement("input", { type: "text", ariaLabel: label, placeholder: label, value });
      input.addEventListener("input", () => this.setConfigValue(action, key, input.value));
      return input;
    });
  }

  setConfigValue(action, key, value) {
    action.config = { ...action.config, [key]: value };
    this.writeInput();
  }

  setGuardValue(action, name, value) {
    const guard = { ...action.config?.if, [name]: value };
    this.setConfigValue(action, "if", JSON.stringify(guard) === "{}" ? undefined : guard);
  }

  createButton(text, className, onClick, ariaLabel = null) {
    const button = createElement("button", { type: "button", className, ariaLabel }, text);
    button.addEventListener("click", () => {
      onClick();
      this.applyChange();
    });
    return button;
  }

  getSummaryParts() {
    const names = Object.fromEntries(this.listSteps());
    const formatAction = (action) =>
      action.type === "move_to_step"
        ? `move to ${names[action.config?.step_id] ?? "…"}`
        : this.labels.actions[action.type].toLowerCase();
    return this.labels.triggers
      .filter((trigger) => this.events[trigger.name]?.length)
      .map((trigger) => `${trigger.short_title}: ${this.events[trigger.name].map(formatAction).join(", ")}`);
  }
}
