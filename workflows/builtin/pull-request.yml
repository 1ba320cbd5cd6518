version: 2
type: kandev_workflow
workflows:
  - name: Pull request
    description: An agent builds, opens a pull request and fixes it until it is ready. You approve its merge.
    subtask_workflow: Subtask
    steps:
      # Each fix round visits this step and the next, so max_visits exceeds a pull request's limit of ten rounds.
      - name: Build
        color: bg-blue-500
        is_start_step: true
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        required_checks: ["*"]
        max_visits: 15
        prompt: >
          {{task_prompt}}


          Test what you change, and commit it. Kandev pushes your branch and opens the pull request, so do neither.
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

      # Auto-fix returns the task to Build for a failed check, a review or a conflict.
      - name: Pull request
        color: bg-yellow-500
        allow_manual_move: true
        complete_task_on_enter: false
        max_visits: 15
        events:
          on_enter:
            - type: create_pull_request
          on_pr_ready:
            - type: move_to_next
              config: {requires_approval: true}

      # The pull request's merge completes the task, whoever merges it and on whichever step.
      - name: Merge
        color: bg-purple-500
        allow_manual_move: true
        complete_task_on_enter: false
        events:
          on_enter:
            - type: merge_pull_request

      - name: Done
        color: bg-green-500
        allow_manual_move: true
        complete_task_on_enter: true
