version: 2
type: kandev_workflow
workflows:
  - name: Kanban
    description: An agent does the work, and you review and merge it.
    subtask_workflow: Subtask
    steps:
      - name: Backlog
        color: bg-neutral-400
        is_start_step: true
        allow_manual_move: true
        complete_task_on_enter: false
        events:
          on_turn_start:
            - type: move_to_next

      - name: In progress
        color: bg-blue-500
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        required_checks: ["*"]
        prompt: >
          {{task_prompt}}


          Test what you change, and commit it. A user reviews it next, so say in your summary what to look at.
        events:
          on_enter:
            - type: auto_start_agent
          on_turn_complete:
            - type: move_to_next
          on_children_completed:
            - type: queue_run
              config: {reason: Your subtasks have finished. Check their results and continue.}

      # A message sends the task back to its agent. Only a user completes it: by merging its work, or by moving it to
      # Done, which merges nothing. The move that requires approval keeps an agent from moving it there.
      - name: Review
        color: bg-yellow-500
        allow_manual_move: true
        complete_task_on_enter: false
        events:
          on_turn_start:
            - type: move_to_previous
          on_turn_complete:
            - type: move_to_next
              config: {requires_approval: true}

      - name: Done
        color: bg-green-500
        allow_manual_move: true
        complete_task_on_enter: true
