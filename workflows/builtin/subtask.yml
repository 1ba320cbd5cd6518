version: 2
type: kandev_workflow
workflows:
  - name: Subtask
    description: One part of a larger task. It completes by itself, which wakes its parent.
    steps:
      - name: Work
        color: bg-blue-500
        is_start_step: true
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        required_checks: ["*"]
        prompt: >
          {{task_prompt}}


          This is one part of a larger task, so stay within its scope. Test what you change, and commit it.
          Your summary is what the parent task reads. If the work cannot be done, say why and set this task's state
          to FAILED with `update_task_kandev`, which notifies the parent.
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
