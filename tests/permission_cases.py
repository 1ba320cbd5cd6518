"""The request and the expected status, by caller, of every REST route and MCP tool. See test_permissions.py."""

import uuid

import mcp_gateway.dispatcher  # noqa: F401  (Importing it registers the tools in `TOOLS`.)
from kandev.core.serialization import encode_json

OK = 200
WORKFLOW_DOCUMENT = {
    "version": 1,
    "type": "kandev_workflow",
    "workflows": [{"name": "New", "steps": [{"name": "A", "position": 0}]}],
}
QUESTIONS = [{"prompt": "Which?"}]

# The expected status for each kind of user.
USERS = ("superuser", "staff", "admin", "member", "outside_staff", "outsider")
ANYONE = dict.fromkeys(USERS, OK)
MEMBERS = {**ANYONE, "outside_staff": 404, "outsider": 404}
ADMINS = {**MEMBERS, "member": 403}
STAFF = {**ANYONE, "admin": 403, "member": 403, "outsider": 403}
STAFF_MEMBERS = {**ADMINS, "admin": 403}
OWNER = {**dict.fromkeys(USERS, 404), "member": OK}
COMMENT_AUTHOR = {**ADMINS, "superuser": 403, "staff": 403, "admin": 403, "member": OK}
# Authorized, but the task's state conflicts.
MEMBERS_INVALID = {user: 400 if status == OK else status for user, status in MEMBERS.items()}
MEMBERS_CONFLICT = {user: 409 if status == OK else status for user, status in MEMBERS.items()}

# The expected status for each session, keyed by the relation of its task to `task`.
SESSIONS = ("own", "grandparent", "parent", "creator", "sibling", "child", "unrelated", "foreign")
ALL_SESSIONS = dict.fromkeys(SESSIONS, OK)
CAN_READ = {**ALL_SESSIONS, "foreign": 404}
CAN_CHANGE = {**CAN_READ, "sibling": 403, "child": 403, "unrelated": 403}
CAN_MESSAGE = {**CAN_READ, "own": 403, "unrelated": 403}
CAN_STOP = {**CAN_CHANGE, "own": 403, "creator": 403}
NO_SESSION = dict.fromkeys(SESSIONS, 400)  # The tool is not in their tool list.
NO_USER = dict.fromkeys(USERS, 400)

# By route: the key of the id in its path, the statuses for users, and the request body.
REST_CASES = {
    "GET workspaces": (None, ANYONE),
    "POST workspaces": (None, {**ANYONE, "member": 403}, {"name": "New"}),
    "GET workspaces/{id}": ("workspace", MEMBERS),
    "PATCH workspaces/{id}": ("workspace", ADMINS, {"name": "New"}),
    "DELETE workspaces/{id}": ("empty_workspace", STAFF_MEMBERS),
    "GET workspaces/{id}/repositories": ("workspace", MEMBERS),
    "POST workspaces/{id}/repositories": ("workspace", STAFF_MEMBERS, {"name": "New", "local_path": "$checkout"}),
    "GET repositories/{id}": ("repository", MEMBERS),
    "PATCH repositories/{id}": ("repository", STAFF_MEMBERS, {"setup_script": "true"}),
    "DELETE repositories/{id}": ("repository", STAFF_MEMBERS),
    "GET workspaces/{id}/members": ("workspace", MEMBERS),
    "POST workspaces/{id}/members": ("workspace", STAFF_MEMBERS, {"username": "someone"}),
    "PATCH members/{id}": ("membership", ADMINS, {"role": "admin"}),
    "DELETE members/{id}": ("membership", ADMINS),
    "GET workspaces/{id}/invitations": ("workspace", ADMINS),
    "POST workspaces/{id}/invitations": ("workspace", ADMINS),
    "POST invitations/{id}/revoke": ("invitation", {**ADMINS, "member": 404}),
    "POST invitations/accept": (None, dict.fromkeys(USERS, 404), {"token": "unknown"}),
    "GET agent-profiles": (None, ANYONE),
    "POST agent-profiles": (None, STAFF, {"name": "New", "command": ["true"]}),
    "GET agent-profiles/{id}": ("profile", ANYONE),
    "PATCH agent-profiles/{id}": ("profile", STAFF, {"command": ["true"]}),
    "DELETE agent-profiles/{id}": ("profile", STAFF),
    "GET code-hosts": (None, STAFF),
    "POST code-hosts": (None, STAFF, {"kind": "github", "url": "https://code.invalid"}),
    "GET code-hosts/{id}": ("code_host", STAFF),
    "PATCH code-hosts/{id}": ("code_host", STAFF, {"token": "new-token"}),
    "DELETE code-hosts/{id}": ("code_host", STAFF),
    "GET tokens": (None, ANYONE),
    "POST tokens": (None, ANYONE),
    "DELETE tokens/{id}": ("token", OWNER),
    "GET workflows": (None, ANYONE),
    "POST workflows": (None, ADMINS, {"workspace_id": "$workspace", "name": "New"}),
    "GET workspaces/{id}/workflows": ("workspace", MEMBERS),
    "POST workspaces/{id}/workflows": ("workspace", ADMINS, {"name": "New"}),
    "GET workflows/{id}": ("workflow", MEMBERS),
    "PATCH workflows/{id}": ("workflow", ADMINS, {"name": "New"}),
    "DELETE workflows/{id}": ("unused_workflow", ADMINS),
    "GET workflows/{id}/lint": ("workflow", MEMBERS),
    "GET workflows/{id}/workflow/steps": ("workflow", MEMBERS),
    "PUT workflows/{id}/workflow/steps/reorder": ("unused_workflow", ADMINS, {"step_ids": ["$unused_step"]}),
    "POST workflow/steps": (None, ADMINS, {"workflow_id": "$workflow", "name": "New"}),
    "GET workflow/steps/{id}": ("step", MEMBERS),
    "PATCH workflow/steps/{id}": ("step", ADMINS, {"name": "New"}),
    "PUT workflow/steps/{id}": ("step", ADMINS, {"name": "New"}),
    "DELETE workflow/steps/{id}": ("unused_step", ADMINS),
    "GET workflows/{id}/export": ("workflow", MEMBERS),
    "GET workspaces/{id}/workflows/export": ("workspace", MEMBERS),
    "POST workspaces/{id}/workflows/import": ("workspace", ADMINS, WORKFLOW_DOCUMENT),
    "POST tasks": (None, MEMBERS, {"workspace_id": "$workspace", "title": "New"}),
    "POST tasks/bulk": (None, MEMBERS, {"tasks": [{"workspace_id": "$workspace", "title": "New"}]}),
    "PATCH tasks/bulk": (None, MEMBERS, {"ids": ["$task"], "state": "BLOCKED"}),
    "GET tasks/{id}": ("task", MEMBERS),
    "PATCH tasks/{id}": ("task", MEMBERS, {"title": "New"}),
    "DELETE tasks/{id}": ("idle", MEMBERS),
    "POST tasks/{id}/move": ("task", MEMBERS, {"workflow_step_id": "$step"}),
    "POST tasks/{id}/archive": ("task", MEMBERS),
    "POST tasks/{id}/unarchive": ("task", MEMBERS),
    "POST tasks/{id}/detach": ("task", MEMBERS),
    "POST tasks/{id}/start": ("idle", MEMBERS),
    "POST tasks/{id}/cancel": ("task", MEMBERS),
    "POST tasks/{id}/stop": ("task", MEMBERS),
    "POST tasks/{id}/approve": ("task", MEMBERS_CONFLICT),
    "POST tasks/{id}/complete-step": ("task", MEMBERS),
    "POST tasks/{id}/messages": ("task", MEMBERS, {"content": "Hello."}),
    "GET tasks/{id}/plan": ("task", MEMBERS),
    "PUT tasks/{id}/plan": ("task", MEMBERS, {"content": "New."}),
    "GET tasks/{id}/documents": ("task", MEMBERS),
    "GET tasks/{id}/sessions": ("task", MEMBERS),
    "GET tasks/{id}/decisions": ("task", MEMBERS),
    "GET tasks/{id}/pull-requests": ("task", MEMBERS),
    "POST tasks/{id}/pull-requests": ("idle", MEMBERS_CONFLICT),
    "POST tasks/{id}/pull-requests/merge": ("idle", MEMBERS_CONFLICT),
    "GET pull-requests/{id}": ("pull_request", MEMBERS),
    "PATCH pull-requests/{id}": ("pull_request", MEMBERS, {"auto_merge_enabled": True}),
    "DELETE pull-requests/{id}": ("pull_request", MEMBERS),
    "GET tasks/{id}/runs": ("task", MEMBERS),
    "GET tasks/{id}/events": ("task", MEMBERS),
    "GET tasks/{id}/usage": ("task", MEMBERS),
    "POST tasks/{id}/merge": ("idle", MEMBERS_CONFLICT),
    "POST tasks/{id}/push": ("idle", MEMBERS_CONFLICT),
    "POST tasks/{id}/update-from-base": ("idle", MEMBERS_CONFLICT),
    "POST tasks/{id}/rerun-setup": ("idle", MEMBERS_CONFLICT),
    "GET tasks/{id}/attempts": ("task", MEMBERS),
    "POST tasks/{id}/duplicate": ("idle", MEMBERS_INVALID, {"agent_profile_ids": [str(uuid.UUID(int=1))]}),
    "POST tasks/{id}/keep": ("idle", MEMBERS_CONFLICT),
    "GET tasks/{id}/preview": ("task", MEMBERS),
    "POST tasks/{id}/start-preview": ("idle", MEMBERS_CONFLICT),
    "POST tasks/{id}/stop-preview": ("idle", MEMBERS),
    "POST tasks/{id}/restore": ("idle", MEMBERS_CONFLICT, {"checkpoint_id": str(uuid.UUID(int=1))}),
    "GET tasks/{id}/comments": ("task", MEMBERS),
    "POST tasks/{id}/comments": ("task", MEMBERS, {"body": "New."}),
    "GET comments/{id}": ("comment", MEMBERS),
    "PATCH comments/{id}": ("comment", MEMBERS, {"resolved": True}),
    "DELETE comments/{id}": ("comment", COMMENT_AUTHOR),
    "GET tasks/{id}/reviews": ("task", MEMBERS),
    "POST tasks/{id}/reviews": ("task", MEMBERS, {"decision": "changes_requested", "body": "New."}),
    "GET tasks/{id}/checkpoints": ("task", MEMBERS),
    "GET tasks/{id}/diff": ("idle", MEMBERS_CONFLICT),
    "GET task-sessions/{id}": ("session", MEMBERS),
    "GET task-sessions/{id}/messages": ("session", MEMBERS),
    "GET messages/{id}/attachment": ("message", MEMBERS),
    "POST attachments": (None, NO_USER),  # The body is not multipart. tests/attachments sends one that is.
    "GET attachments": (None, ANYONE),
    "GET attachments/{id}": ("attachment", MEMBERS),
    "GET attachments/{id}/content": ("attachment", MEMBERS),
    "DELETE attachments/{id}": ("upload", OWNER),
    "GET tasks/{id}/attachments": ("task", MEMBERS),
    "GET workspaces/{id}/tasks": ("workspace", MEMBERS),
    "GET workflows/{id}/tasks": ("workflow", MEMBERS),
    "GET attention": (None, ANYONE),
    "GET questions": (None, ANYONE),
    "POST questions/{id}/answer": ("question", MEMBERS, {"rejected": True}),
    "GET events": (None, ANYONE),
}

TASK, WORKFLOW, WORKSPACE = {"task_id": "$task"}, {"workflow_id": "$workflow"}, {"workspace_id": "$workspace"}
DEPENDENCY = {**TASK, "depends_on_task_id": "$idle"}
DOCUMENT = {**TASK, "document_key": "spec"}
# By tool: the statuses for users, the statuses for sessions, and the arguments.
MCP_CASES = {
    "record_step_decision": (NO_USER, NO_SESSION, {"decision": "approved", "reason": "Right."}),
    "step_complete": (NO_USER, ALL_SESSIONS, {"summary": "Done."}),
    "ask_user_question": (NO_USER, {**ALL_SESSIONS, "child": 400}, {"questions": QUESTIONS}),
    "ask_parent_question": (NO_USER, {**NO_SESSION, "child": OK}, {"questions": QUESTIONS}),
    "create_task": (MEMBERS, CAN_CHANGE, {**WORKSPACE, "title": "New", "parent_id": "$task"}),
    "update_task": (NO_USER, CAN_CHANGE, {**TASK, "title": "New"}),
    "attach_file": (NO_USER, ALL_SESSIONS, {"path": "report.md"}),
    "set_task_title": (NO_USER, ALL_SESSIONS, {"title": "New"}),
    "add_branch_to_task": (NO_USER, CAN_CHANGE, {**TASK, "repository_id": "$repository"}),
    "update_repository_base_branch": (NO_USER, CAN_CHANGE, {**TASK, "base_branch": "release"}),
    "update_task_state": (MEMBERS, NO_SESSION, {**TASK, "state": "BLOCKED"}),
    "move_task": (MEMBERS, CAN_CHANGE, {**TASK, **WORKFLOW, "workflow_step_id": "$step"}),
    "archive_task": (MEMBERS, CAN_CHANGE, TASK),
    "delete_task": (MEMBERS, {**CAN_CHANGE, "creator": 403}, {**TASK, "cascade": True}),  # It did not create the child.
    "stop_task": (NO_USER, CAN_STOP, TASK),
    "message_task": (NO_USER, CAN_MESSAGE, {**TASK, "prompt": "Hello."}),
    "add_task_dependency": (MEMBERS, CAN_CHANGE, DEPENDENCY),
    "remove_task_dependency": (MEMBERS, CAN_CHANGE, DEPENDENCY),
    "create_task_plan": (NO_USER, CAN_CHANGE, {**TASK, "content": "New."}),
    "update_task_plan": (NO_USER, CAN_CHANGE, {**TASK, "content": "New."}),
    "get_task_change_requests": (MEMBERS, CAN_READ, TASK),
    "manage_task_change_request": (
        MEMBERS,
        CAN_CHANGE,
        {**TASK, "operation": "unlink", "provider": "gitea", "repository_id": "", "number": 2},
    ),
    "update_task_change_request_automation": (
        MEMBERS,
        CAN_CHANGE,
        {"target": "$pull_request", "patch": {"auto_fix_enabled": False}},
    ),
    "report_change_request_auto_fix_outcome": (
        NO_USER,
        dict.fromkeys(SESSIONS, 409),
        {"outcome": "blocked", "summary": "No access."},
    ),
    "get_task_plan": (NO_USER, CAN_READ, TASK),
    "list_task_documents": (NO_USER, {**NO_SESSION, "office": OK}, TASK),
    "get_task_document": (NO_USER, {**NO_SESSION, "office": OK}, DOCUMENT),
    "write_task_document": (NO_USER, {**NO_SESSION, "office": 403}, {**DOCUMENT, "content": "New."}),
    "list_comments": (MEMBERS, CAN_READ, TASK),
    "reply_to_comment": (MEMBERS, CAN_CHANGE, {"comment_id": "$comment", "body": "New."}),
    "resolve_comment": (MEMBERS, CAN_CHANGE, {"comment_id": "$comment"}),
    "publish_review_findings": (MEMBERS, CAN_CHANGE, {**TASK, "findings": [{"title": "New"}]}),
    "list_related_tasks": (NO_USER, CAN_READ, TASK),
    "list_task_sessions": (MEMBERS, CAN_READ, TASK),
    "get_task_conversation": (MEMBERS, CAN_READ, TASK),
    "list_workspaces": (ANYONE, ALL_SESSIONS, {}),
    "list_agents": (ANYONE, ALL_SESSIONS, {}),
    "list_workflows": (MEMBERS, CAN_READ, WORKSPACE),
    "list_workflow_steps": (MEMBERS, CAN_READ, WORKFLOW),
    "list_tasks": (MEMBERS, CAN_READ, WORKFLOW),
    "list_pending_questions": (ANYONE, NO_SESSION, {}),
    "answer_question": (MEMBERS, NO_SESSION, {"pending_id": "$question", "rejected": True}),
    "list_repositories": (MEMBERS, CAN_READ, WORKSPACE),
    "create_workflow": (ADMINS, NO_SESSION, {**WORKSPACE, "name": "New"}),
    "update_workflow": (ADMINS, NO_SESSION, {**WORKFLOW, "name": "New"}),
    "delete_workflow": (ADMINS, NO_SESSION, {"workflow_id": "$unused_workflow"}),
    "export_workflow": (MEMBERS, NO_SESSION, WORKFLOW),
    "import_workflow": (ADMINS, NO_SESSION, {**WORKSPACE, "document": encode_json(WORKFLOW_DOCUMENT).decode()}),
    "create_workflow_step": (ADMINS, NO_SESSION, {**WORKFLOW, "name": "New"}),
    "update_workflow_step": (ADMINS, NO_SESSION, {"step_id": "$step", "name": "New"}),
    "delete_workflow_step": (ADMINS, NO_SESSION, {"step_id": "$unused_step"}),
    "reorder_workflow_steps": (ADMINS, NO_SESSION, {"workflow_id": "$unused_workflow", "step_ids": ["$unused_step"]}),
}
