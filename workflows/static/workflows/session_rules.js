// The controls for the rules of a `configure_session` action. They mutate its `config`.
"use strict";

class SessionRules {
  static OPERATIONS = [["set", "Set"], ["keep", "Keep as they are"], ["restore_original", "Restore the original"]];

  constructor(editor, action) {
    Object.assign(this, { editor, action });
  }

  static parseOptions(text) {
    const pairs = text.split(",").filter((pair) => pair.trim()).map((pair) => pair.split("="));
    return Object.fromEntries(pairs.map(([name, ...value]) => [name.trim(), value.join("=").trim()]));
  }

  renderControls() {
    const rules = this.action.config?.rules ?? [];
    const addRule = () => (this.action.config = { ...this.action.config, rules: [...rules, { operation: "set" }] });
    return [...rules.map((rule) => this.renderRule(rules, rule)), this.editor.createButton("Add a rule", "kd-link", addRule)];
  }

  renderRule(rules, rule) {
    const setOperation = (operation) => {
      Object.assign(rule, { operation, model: undefined, config_options: undefined });
      this.editor.applyChange();
    };
    const controls = [
      this.renderInput("Agent name", "Agent, such as Claude", rule.agent_name, (text) => (rule.agent_name = text)),
      createSelect("Operation", SessionRules.OPERATIONS, rule.operation, setOperation),
    ];
    if (rule.operation === "set") {
      const options = Object.entries(rule.config_options ?? {}).map((pair) => pair.join("=")).join(", ");
      const setOptions = (text) => (rule.config_options = SessionRules.parseOptions(text));
      controls.push(
        this.renderInput("Model", "Model", rule.model, (text) => (rule.model = text.trim() || undefined)),
        this.renderInput("Options", "Options: name=value, …", options, setOptions),
      );
    }
    const removeButton = this.editor.createButton("×", "kd-icon", () => rules.splice(rules.indexOf(rule), 1), "Remove rule");
    return createElement("div", { className: "kd-action kd-rule" }, createElement("div", {}, ...controls), removeButton);
  }

  renderInput(ariaLabel, placeholder, value, onInput) {
    const input = createElement("input", { type: "text", ariaLabel, placeholder, value: value ?? "" });
    input.addEventListener("input", () => {
      onInput(input.value);
      this.editor.writeInput();
    });
    return input;
  }
}
