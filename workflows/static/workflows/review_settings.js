// The controls for a move's quorum, and for the actions of reviews and pull requests. They mutate the action's `config`.
"use strict";

class ReviewSettings {
  static ROLE_ACTIONS = ["ensure_participant_seat", "queue_run_for_each_participant"];
  static COUNT_PREFIX = "n_approve:";
  // [key, label, default]
  static PULL_REQUEST_FLAGS = [
    ["draft", "As a draft", false],
    ["auto_fix_enabled", "Auto-fix", true],
    ["auto_merge_enabled", "Auto-merge", false],
  ];

  constructor(editor, action) {
    Object.assign(this, { editor, action, labels: editor.labels });
  }

  // Return the controls by their key in `config`.
  renderActionControls() {
    const { type } = this.action;
    if (ReviewSettings.ROLE_ACTIONS.includes(type)) return { role: this.renderSelect("Role", "role", this.labels.roles) };
    if (type === "run_code_review") {
      const options = [["", "The default agent"], ...this.labels.profiles];
      return { agent_profile_id: this.renderSelect("Reviewed by", "agent_profile_id", options) };
    }
    if (type === "queue_run") return { target: this.renderTargetSelect() };
    if (type !== "create_pull_request") return {};
    return Object.fromEntries(ReviewSettings.PULL_REQUEST_FLAGS.map((flag) => [flag[0], this.renderCheckbox(...flag)]));
  }

  renderSelect(label, key, options, defaultValue = "") {
    const onChange = (value) => this.editor.setConfigValue(this.action, key, value === defaultValue ? undefined : value);
    return createSelect(label, options, this.action.config?.[key] || defaultValue, onChange);
  }

  renderTargetSelect() {
    const options = [
      ["primary", "The task's own agent"],
      ...this.labels.roles.map(([role]) => [`participant_role:${role}`, `Each ${role}`]),
      ...this.labels.profiles.map(([id, name]) => [`agent_profile_id:${id}`, `${name}, to review`]),
    ];
    return this.renderSelect("Recipient", "target", options, "primary");
  }

  renderCheckbox(key, label, defaultValue) {
    const input = createElement("input", { type: "checkbox", checked: this.action.config?.[key] ?? defaultValue });
    const getValue = () => (input.checked === defaultValue ? undefined : input.checked);
    input.addEventListener("change", () => this.editor.setConfigValue(this.action, key, getValue()));
    return createElement("label", { className: "kd-check" }, input, label);
  }

  // It may also stand directly in `config`. An edit moves it into `if`.
  getQuorum() {
    return this.action.config?.if?.wait_for_quorum ?? this.action.config?.wait_for_quorum ?? undefined;
  }

  setQuorum(quorum) {
    this.action.config = { ...this.action.config, wait_for_quorum: undefined };
    this.editor.setGuardValue(this.action, "wait_for_quorum", quorum);
  }

  renderQuorumControls() {
    const quorum = this.getQuorum();
    const { COUNT_PREFIX } = ReviewSettings;
    const hasCount = quorum?.threshold.startsWith(COUNT_PREFIX);
    const setThreshold = (value) => {
      const threshold = value === COUNT_PREFIX ? `${value}1` : value;
      this.setQuorum(value ? { role: this.getQuorum()?.role ?? "reviewer", threshold } : undefined);
      this.editor.applyChange();
    };
    const options = [["", "Without a quorum"], ...Object.entries(this.labels.thresholds), [COUNT_PREFIX, "If a number approve…"]];
    const controls = [createSelect("Quorum", options, hasCount ? COUNT_PREFIX : (quorum?.threshold ?? ""), setThreshold)];
    if (quorum) {
      const roles = this.labels.roles.map(([role]) => [role, `Among the ${role}s`]);
      controls.push(createSelect("Counted role", roles, quorum.role, (role) => this.setQuorum({ ...this.getQuorum(), role })));
    }
    if (hasCount) {
      const input = createElement("input", { type: "number", value: quorum.threshold.slice(COUNT_PREFIX.length) });
      input.addEventListener("input", () => this.setQuorum({ ...this.getQuorum(), threshold: COUNT_PREFIX + input.value }));
      controls.push(createElement("label", { className: "kd-check kd-number" }, "Approvals", input));
    }
    return controls;
  }
}
