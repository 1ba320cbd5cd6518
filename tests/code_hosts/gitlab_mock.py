"""A GitLab on loopback that follows the REST API's documentation (doc/api/ of GitLab 18)."""

import hashlib
import json
import math
import re
from urllib.parse import unquote, urlencode

from tests.code_hosts.loopback import Response
from tests.code_hosts.mock_project import MAX_PAGE_SIZE, ApiError, MockProject

MERGE_REQUEST_PATH = "/projects/{project}/merge_requests/{iid}"
COMMIT_PATH = "/projects/{project}/repository/commits/{ref}"
STATUSES = {"pending": "running", "failure": "failed"}


def render_user(account):
    return {"id": account.id, "username": account.login}


def validate_text(text):
    assert not re.search(r"^/(close|merge)\b", text.replace("\r", ""), re.MULTILINE), "GitLab would run a quick action."
    return text.rstrip()


class GitLabProject(MockProject):
    """A route's parameters are its function's, so an undocumented one raises `TypeError`."""

    kind = "gitlab"
    api_prefix = "/api/v4"
    name = "acme/team/project"

    def __init__(self):
        super().__init__()
        self.head_pipeline, self.statuses = None, []
        self._routes = {
            "GET /user": render_user,
            "GET /users/{user_id}": lambda _, user_id: {"bot": self.accounts[int(user_id) - 1].is_bot},
            "GET /projects/{project}": self._get_project,
            "GET /projects/{project}/members/all/{user_id}": self._get_member,
            "GET /projects/{project}/jobs/{job_id}/trace": self._get_trace,
            "GET /projects/{project}/merge_requests": self._list_merge_requests,
            "POST /projects/{project}/merge_requests": self._create_merge_request,
            f"GET {COMMIT_PATH}": self._get_commit,
            f"GET {COMMIT_PATH}/statuses": self._list_statuses,
            f"GET {MERGE_REQUEST_PATH}": lambda _, project, iid: self._render_merge_request(iid),
            f"PUT {MERGE_REQUEST_PATH}": self._update_merge_request,
            f"PUT {MERGE_REQUEST_PATH}/merge": self._merge,
            f"GET {MERGE_REQUEST_PATH}/approvals": self._get_approvals,
            f"GET {MERGE_REQUEST_PATH}/reviewers": self._list_reviewers,
            f"GET {MERGE_REQUEST_PATH}/discussions": self._list_discussions,
            f"GET {MERGE_REQUEST_PATH}/discussions/{{key}}": self._get_discussion,
            f"POST {MERGE_REQUEST_PATH}/discussions/{{key}}/notes": self._create_reply,
            f"POST {MERGE_REQUEST_PATH}/notes": self._create_note,
        }

    def create_response(self, request):
        if not (account := self.authenticate_request(request)):
            return Response(401, {"error": "invalid_token", "error_description": "Token is expired."})
        route, parameters = self.find_route(request, self._routes)
        parameters = {key: unquote(value) for key, value in parameters.items()} | request.query
        parameters |= json.loads(request.body or b"{}")
        page_number, page_size = int(parameters.pop("page", 1)), min(int(parameters.pop("per_page", 20)), MAX_PAGE_SIZE)
        try:
            if "project" in parameters:
                parameters["project"] = self._require(self.find_repository(parameters["project"]), "Project")
            if "iid" in parameters:
                parameters["iid"] = self._require(self.pull_requests.get(int(parameters["iid"])), "Merge Request")
            body, headers = self._routes[route](account, **parameters), {}
        except ApiError as error:
            return Response(error.status, {"message": error.message})
        if isinstance(body, list):
            page_numbers = {"first": 1, "last": math.ceil(len(body) / page_size) or 1}
            page_numbers |= {"next": page_number + 1} if page_number < page_numbers["last"] else {}
            urls = {
                name: f"{self.url}{request.path}?{urlencode(request.query | {'page': number})}"
                for name, number in page_numbers.items()
            }
            headers["Link"] = ", ".join(f'<{url}>; rel="{name}"' for name, url in urls.items())
            body = body[(page_number - 1) * page_size : page_number * page_size]
        headers["ETag"] = f'W/"{hashlib.sha256(repr(body).encode()).hexdigest()}"'
        status = (
            304 if request.headers.get("if-none-match") == headers["ETag"] else 201 if request.method == "POST" else 200
        )
        self.statuses.append(status)
        return Response(status, b"" if status == 304 else body, headers)

    def request_changes(self, number, account, body):
        """A review's summary is an ordinary note."""
        super().request_changes(number, account, body)
        self.post_comment(number, account, body)

    def build_webhook(self, event, subject):
        header, payload = {
            "push": lambda: ("Push Hook", {"object_kind": "push", "after": subject, "checkout_sha": subject}),
            "status": lambda: (
                "Pipeline Hook",
                {
                    "object_kind": "pipeline",
                    "object_attributes": {"iid": 77, "sha": subject.commit},
                    "merge_request": None,
                },
            ),
            "comment": lambda: ("Note Hook", {"object_kind": "note", "merge_request": {"iid": subject.number}}),
        }[event]()
        return {"X-Gitlab-Event": header}, payload | {"project": {"path_with_namespace": self.name}}

    def sign_webhook(self, body, secret):
        return {"X-Gitlab-Token": secret}

    def _require(self, value, name):
        if not value:
            raise ApiError(404, f"404 {name} Not Found")
        return value

    def _get_project(self, account, project):
        url = f"{self.url}/{project.name}"
        return {
            "id": project.id,
            "path_with_namespace": project.name,
            "web_url": url,
            "http_url_to_repo": f"{url}.git",
            "default_branch": "main",
            "merge_method": "merge" if "rebase" in self.disabled_strategies else "ff",
        } | ({"forked_from_project": self._get_project(account, project.parent)} if project.parent else {})

    def _get_member(self, _, project, user_id):
        account = self.accounts[int(user_id) - 1]
        self._require(account != self.linter, "Member")
        return render_user(account) | {"access_level": 30 if account in project.writers else 20}

    def _get_trace(self, _, project, job_id):
        return self._require(next(check.log for check in self.checks if str(check.id) == job_id), "Job").encode()

    def _get_commit(self, _, project, ref):
        commit = self._require(self.resolve_ref(project, ref), "Commit")
        return {"id": commit, "project_id": project.id, "parent_ids": self.commit_parents.get(commit, [])}

    def _list_statuses(self, _, project, ref):
        """Each run is in a pipeline of its own, so all are listed. `ref` must be a commit."""
        return [
            {
                "id": check.id,
                "name": check.name,
                "status": STATUSES.get(check.state, check.state),
                "allow_failure": False,
                "target_url": check.url or None,
                "description": check.description or None,
                "pipeline_id": check.id,
            }
            | check.extra_fields
            for check in self.checks
            if check.commit == ref
        ]

    def _get_merge_status(self, item):
        conditions = {
            "not_open": item.state != "open",
            "draft_status": item.is_draft,
            "checking": item.is_checking,
            "conflict": self.has_conflict(item),
            "not_approved": self.count_missing_approvals(item),
        }
        return next((status for status, applies in conditions.items() if applies), "mergeable")

    def _render_merge_request(self, item):
        return {
            "iid": item.number,
            "web_url": f"{self.url}/{self.name}/-/merge_requests/{item.number}",
            "state": {"open": "opened"}.get(item.state, item.state),
            "draft": item.is_draft,
            "title": item.title,
            "description": item.body or None,
            "author": render_user(item.author),
            "source_project_id": item.head_repository.id,
            "target_project_id": self.repository.id,
            "source_branch": item.head_branch,
            "target_branch": item.base_branch,
            "sha": item.head_commit,
            "merge_commit_sha": item.merge_commit,
            "squash_commit_sha": None,
            "detailed_merge_status": self._get_merge_status(item),
            "has_conflicts": self.has_conflict(item) and not item.is_checking,
            "diff_refs": {"start_sha": self.repository.branches[item.base_branch], "head_sha": item.head_commit},
            "head_pipeline": self.head_pipeline,
        }

    def _list_merge_requests(self, _, project, source_branch, state):
        assert state == "all"
        items = [
            self._render_merge_request(item)
            for item in self.pull_requests.values()
            if item.head_branch == source_branch
        ]
        return [{key: item[key] for key in item.keys() - {"diff_refs", "head_pipeline"}} for item in reversed(items)]

    def _create_merge_request(
        self, account, project, source_branch, target_branch, target_project_id, title, description
    ):
        assert target_project_id == self.repository.id
        if self.has_open_pull_request(project, source_branch):
            raise ApiError(409, ["Another open merge request already exists for this source branch: !1"])
        item = self.add_pull_request(account, project, source_branch, target_branch)
        return self._update_merge_request(account, project, item, title, description)

    def _update_merge_request(self, account, project, iid, title=None, description=None, state_event=None):
        if account not in (*project.writers, iid.author):
            raise ApiError(403, "403 Forbidden")
        if state_event:
            iid.state = {"close": "closed", "reopen": "open"}[state_event]
        else:
            iid.title, iid.body, iid.is_draft = title, validate_text(description), title.startswith("Draft:")
        return self._render_merge_request(iid)

    def _merge(self, account, project, iid, sha, squash):
        if account not in project.writers:
            raise ApiError(401, "401 Unauthorized")
        if self._get_merge_status(iid) != "mergeable":
            raise ApiError(405, "405 Method Not Allowed")
        if sha != iid.head_commit:
            raise ApiError(409, f"SHA does not match HEAD of source branch: {iid.head_commit}")
        self.complete_merge(iid)
        return self._render_merge_request(iid)

    def _get_approvals(self, _, project, iid):
        users = [
            {"user": render_user(item.author)} for item in self.list_effective_reviews(iid) if item.state == "APPROVED"
        ]
        return {"approvals_left": self.count_missing_approvals(iid), "approved_by": users}

    def _list_reviewers(self, _, project, iid):
        states = {"APPROVED": "approved", "CHANGES_REQUESTED": "requested_changes"}
        return [
            {"user": render_user(item.author), "state": states[item.state]} for item in self.list_effective_reviews(iid)
        ]

    def _list_discussions(self, _, project, iid):
        discussions = list(map(self._render_discussion, iid.threads))
        for review in iid.reviews:
            body = "requested changes" if review.state == "CHANGES_REQUESTED" else "approved this merge request"
            note = self._render_note(review) | {"body": body, "system": True}
            discussions.append({"id": f"{review.id:040x}", "individual_note": True, "notes": [note]})
        return discussions

    def _render_note(self, note):
        fields = {"id": note.id, "body": note.body, "author": render_user(note.author), "created_at": note.created_at}
        return fields | {"system": False, "resolvable": False, "internal": False}

    def _render_discussion(self, thread):
        position = {"old_path": thread.path, "new_path": thread.path, "old_line": None, "new_line": None}
        position |= {f"{thread.side}_line": thread.line, "head_sha": thread.commit, "position_type": "text"}
        position["line_range"] = thread.start_line and {"start": {f"{thread.side}_line": thread.start_line}}
        fields = {"resolvable": True, "resolved": thread.is_resolved, "position": position} if thread.path else {}
        notes = [self._render_note(comment) | fields for comment in thread.comments]
        return {"id": f"{thread.id:040x}", "individual_note": not thread.path, "notes": notes}

    def _find_thread(self, pull_request, key):
        return self._require(
            next((item for item in pull_request.threads if item.id == int(key, 16)), None), "Discussion"
        )

    def _get_discussion(self, _, project, iid, key):
        return self._render_discussion(self._find_thread(iid, key))

    def _create_reply(self, account, project, iid, key, body):
        thread = self._find_thread(iid, key)
        assert thread.path, "The reply would turn a note into an unresolved thread."
        self.add_comment(iid, thread, account, validate_text(body))
        return self._render_note(thread.comments[-1])

    def _create_note(self, account, project, iid, body, internal=False):
        return self._render_note(self.add_thread(iid.number, account, validate_text(body)).comments[0])
