version: 2
type: kandev_workflow
workflows:
  - name: Build and review
    description: An agent builds, and reviewers decide. After three rounds the task waits for you.
    subtask_workflow: Subtask
    steps:
      - name: Build
        color: bg-blue-500
        is_start_step: true
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        required_checks: ["*"]
        max_visits: 3
        prompt: >
          {{task_prompt}}


          This is round {step_entry_number}. If a review's findings follow, fix each of them.
          Test what you change, and commit it. The reviewers see only the files and your report.
          If you cannot finish, give the reason in `blockers` when you signal, and a user will review it.
        events:
          on_enter:
            - type: auto_start_agent
          on_turn_complete:
            - type: move_to_next
              config: {if: {blockers: false}}
          on_children_completed:
            - type: queue_run
              config: {reason: Your subtasks have finished. Check their results and continue.}

      # Without participants, the default agent reviews. It starts no agent of its own, so its prompt is the reviewers'.
      - name: Review
        color: bg-yellow-500
        allow_manual_move: true
        complete_task_on_enter: false
        prompt: >
          Review the change against the task, and run the tests.
          Request changes only for what must be fixed: the task then returns to its author with your findings.
        events:
          on_enter:
            - type: ensure_participant_seat
              config: {role: reviewer}
            - type: queue_run_for_each_participant
              config: {role: reviewer}
          # A message returns the task to Build, so that what its agent then changes is checked.
          on_turn_start:
            - type: move_to_previous
          on_turn_complete:
            - type: move_to_next
              config: {if: {wait_for_quorum: {role: reviewer, threshold: all_approve}}}
            # Not any_reject, so that the author gets the findings of every reviewer.
            - type: move_to_previous
              config: {if: {wait_for_quorum: {role: reviewer, threshold: all_decide}}}

      - name: Done
        color: bg-green-500
        allow_manual_move: true
        complete_task_on_enter: true
