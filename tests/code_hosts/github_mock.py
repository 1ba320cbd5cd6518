"""A GitHub Enterprise Server on loopback. Each exchange must also be valid for github.com."""

import hmac
import json

from tests.code_hosts.github_graphql_mock import GraphQLApi, count_points, parse_query
from tests.code_hosts.loopback import LoopbackServer, Response
from tests.code_hosts.mock_project import ApiError, MockProject
from tests.code_hosts.openapi import load_description

API_VERSION = "2022-11-28"  # That of the descriptions, and the default without the header.
DESCRIPTION_NAMES = ("ghes-3.17", "api.github.com")
REPOSITORY_PATH = "/repos/{owner}/{repo}"


class GitHubProject(MockProject):
    kind = "github"
    api_prefix = "/api/v3"

    def __init__(self):
        super().__init__()
        self.storage = LoopbackServer(lambda request: Response(body=self._find_log(request.path[1:]).encode()))
        self.graphql_points = 0
        self.repository_errors = {}  # The GraphQL error for each repository name.
        self._routes = {
            f"GET {REPOSITORY_PATH}": self._get_repository,
            f"GET {REPOSITORY_PATH}/collaborators/{{username}}/permission": self._get_permission,
            f"GET {REPOSITORY_PATH}/actions/jobs/{{job_id}}/logs": self._get_log,
            f"POST {REPOSITORY_PATH}/pulls": self._create_pull_request,
            f"PATCH {REPOSITORY_PATH}/pulls/{{pull_number}}": self._update_pull_request,
            f"PUT {REPOSITORY_PATH}/pulls/{{pull_number}}/merge": self._merge_pull_request,
            f"POST {REPOSITORY_PATH}/issues/{{issue_number}}/comments": self._create_comment,
        }

    def __enter__(self):
        self.storage.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.storage.__exit__()
        super().__exit__()

    def create_response(self, request):
        descriptions = [load_description("openapi", name) for name in DESCRIPTION_NAMES]
        assert request.headers["user-agent"] and request.headers.get("x-github-api-version", API_VERSION) == API_VERSION
        if not (account := self.authenticate_request(request)):
            return Response(401, descriptions[0].complete_error({"message": "Bad credentials"}))
        body = json.loads(request.body or b"{}")
        if (request.method, request.path) == ("POST", "/api/graphql"):
            document = parse_query(body["query"])
            self.graphql_points += count_points(document)
            return Response(200, GraphQLApi(self, account).execute_document(document, body["variables"]))
        route, parameters = self.find_route(request, self._routes)
        for description in descriptions:
            description.validate_request(route, parameters, request)
        try:
            if not (repository := self.find_repository(f"{parameters.pop('owner')}/{parameters.pop('repo')}")):
                raise ApiError(404, "Not Found")
            response = self._routes[route](account, repository, body, **parameters)
        except ApiError as error:
            errors = [{"code": "custom", "message": error.message}]
            content = (
                {"message": "Validation Failed", "errors": errors}
                if error.status == 422
                else {"message": error.message}
            )
            response = Response(error.status, content)
        for description in descriptions:
            if route.endswith("/permission") and response.status == 403:  # Only the prose documentation has it.
                content = description.complete_error(response.body)
            else:
                content = description.complete_response(route, response.status, response.body)
        return Response(response.status, content, response.headers)

    def build_webhook(self, event, subject):
        name, payload = {
            "push": lambda: ("push", {"after": subject}),
            "status": lambda: ("status", {"sha": subject.commit}),
            "comment": lambda: ("issue-comment-created", {"issue": {"number": subject.number}}),
        }[event]()
        description = load_description("openapi-webhooks", "api.github.com")
        payload = description.complete_webhook(name, payload | {"repository": {"full_name": self.name}})
        return {"X-GitHub-Event": name.removesuffix("-created").replace("-", "_")}, payload

    def sign_webhook(self, body, secret):
        return {"X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()}

    def _render_repository(self, repository):
        url = f"{self.url}/{repository.name}"
        return {"full_name": repository.name, "html_url": url, "clone_url": f"{url}.git", "default_branch": "main"}

    def _get_repository(self, account, repository, _):
        permissions = {"admin": account == self.owner, "push": account in repository.writers, "pull": True}
        parent = {"parent": self._render_repository(repository.parent)} if repository.parent else {}
        return Response(200, self._render_repository(repository) | {"permissions": permissions} | parent)

    def _get_permission(self, account, repository, _, username):
        if account not in repository.writers:
            raise ApiError(403, "Must have push access to view collaborator permission.")
        return Response(
            200, {"permission": "write" if username in [item.login for item in repository.writers] else "read"}
        )

    def _find_log(self, job_id):
        return next(check.log for check in self.checks if str(check.id) == job_id)

    def _get_log(self, account, repository, _, job_id):
        return Response(302, None, {"Location": f"{self.storage.url}/{job_id}?signature=signed"})

    def _create_pull_request(self, account, repository, body):
        owner, _, branch = body["head"].rpartition(":")
        head_repository = self.find_repository(f"{owner}/project") if owner else repository
        assert body.get("head_repo", head_repository.name) == head_repository.name
        if self.has_open_pull_request(head_repository, branch):
            raise ApiError(422, f"A pull request already exists for {body['head']}.")
        values = (body["base"], body["title"], body["body"], body["draft"])
        return Response(201, {"number": self.add_pull_request(account, head_repository, branch, *values).number})

    def _update_pull_request(self, account, repository, body, pull_number):
        pull_request = self.pull_requests[int(pull_number)]
        if account not in (*repository.writers, pull_request.author):
            raise ApiError(403, "Resource not accessible by personal access token")
        for name in body.keys() & {"title", "body", "state"}:
            setattr(pull_request, name, body[name])
        return Response(200, {"number": pull_request.number})

    def _merge_pull_request(self, account, repository, body, pull_number):
        pull_request = self.pull_requests[int(pull_number)]
        for is_rejected, status, message in (
            (account not in repository.writers, 404, "Not Found"),
            (body["sha"] != pull_request.head_commit, 409, "Head branch was modified. Review and try the merge again."),
            (pull_request.is_checking, 405, "Base branch was modified. Review and try the merge again."),
            (self.has_conflict(pull_request) or pull_request.state != "open", 405, "Pull Request is not mergeable"),
            (
                body["merge_method"] in self.disabled_strategies,
                405,
                "Rebase merges are not allowed on this repository.",
            ),
            (self.count_missing_approvals(pull_request), 405, "At least 1 approving review is required."),
        ):
            if is_rejected:
                raise ApiError(status, message)
        self.complete_merge(pull_request)
        return Response(200, {"sha": pull_request.merge_commit, "merged": True})

    def _create_comment(self, account, repository, body, issue_number):
        return Response(201, {"id": self.add_thread(int(issue_number), account, body["body"]).comments[0].id})
