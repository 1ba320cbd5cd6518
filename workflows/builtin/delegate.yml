version: 2
type: kandev_workflow
workflows:
  - name: Delegate
    description: An agent splits the work into subtasks, waits while they run, and verifies the result.
    subtask_workflow: Subtask
    steps:
      - name: Split
        color: bg-purple-500
        is_start_step: true
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        prompt: >
          {{task_prompt}}


          Split this work into parts. For each, call `create_task_kandev` with
          `parent_id: "self"` and a self-contained prompt: its agent sees nothing of this conversation.
          Parts run in parallel, so give a part that needs another's work that task's id in `blocked_by`.
          Then signal at once. You will be woken when they have all finished.


          If the work is too small to split, create no subtasks and signal with `blockers: "nothing to delegate"`.
          You then do it yourself in the next step.
        events:
          on_enter:
            - type: auto_start_agent
          on_turn_complete:
            # With no subtasks there is nothing to wait for.
            - type: move_to_step
              config: {step_position: 2, if: {blockers: true}}
            - type: move_to_next
          # Wakes an agent that created its subtasks but did not signal.
          on_children_completed:
            - type: move_to_step
              config: {step_position: 2}

      - name: Wait
        color: bg-neutral-400
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        events:
          on_children_completed:
            - type: move_to_next
          # Lets a user complete this step manually.
          on_turn_complete:
            - type: move_to_next

      - name: Verify
        color: bg-yellow-500
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        required_checks: ["*"]
        prompt: >
          {{task_prompt}}


          Check that all of this is now done and that the parts work together: read the changes and run the tests.
          Where a subtask failed or something is missing, do it yourself or create a new subtask for it. Commit.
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

      - name: Done
        color: bg-green-500
        allow_manual_move: true
        complete_task_on_enter: true
