version: 2
type: kandev_workflow
workflows:
  - name: Plan and build
    description: An agent writes a plan, you approve it, and the agent builds it.
    subtask_workflow: Subtask
    steps:
      - name: Plan
        color: bg-purple-500
        is_start_step: true
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        prompt: >
          {{task_prompt}}


          Plan this work, and change no files yet. Read the code that it touches. Save the plan with
          `create_task_plan_kandev`: what will change, in what order, how you will test it, and what is uncertain.
          A user approves the plan before you build it.
        events:
          on_enter:
            - type: auto_start_agent
          on_turn_complete:
            - type: move_to_next
              config: {requires_approval: true}
          on_children_completed:
            - type: queue_run
              config: {reason: Your subtasks have finished. Check their results and continue.}

      - name: Build
        color: bg-blue-500
        allow_manual_move: true
        complete_task_on_enter: false
        auto_advance_requires_signal: true
        required_checks: ["*"]
        prompt: >
          {{task_prompt}}


          Build the approved plan, which `get_task_plan_kandev` returns. Test what you change, and commit it.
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
