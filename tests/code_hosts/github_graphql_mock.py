"""GitHub's GraphQL API. graphql-core validates each query and each result against the published schema."""

import functools
import json

import graphql

from tests.code_hosts.install import install_octokit
from tests.code_hosts.mock_project import MAX_PAGE_SIZE


class TypedError(Exception):
    def __init__(self, error_type, message):
        super().__init__(message)
        self.error_type = error_type


@functools.cache
def load_schema():
    introspection = json.loads((install_octokit() / "graphql-schema" / "schema.json").read_bytes())
    return graphql.build_client_schema(introspection.get("data", introspection), assume_valid=True)


@functools.cache
def parse_query(query):
    document = graphql.parse(query)
    assert not (errors := graphql.validate(load_schema(), document)), errors
    return document


def count_points(document):
    """GitHub's formula: the requests for all connections if every page is full, divided by 100, and at least 1."""
    fragments = {item.name.value: item for item in document.definitions if item.kind == "fragment_definition"}

    def count_requests(node, parent_count):
        node = fragments[node.name.value] if node.kind == "fragment_spread" else node
        arguments = getattr(node, "arguments", None) or ()
        limit = next((int(item.value.value) for item in arguments if item.name.value in ("first", "last")), None)
        children = node.selection_set.selections if node.selection_set else ()
        return (parent_count if limit else 0) + sum(
            count_requests(item, parent_count * (limit or 1)) for item in children
        )

    return max(count_requests(document.definitions[0], 1) / 100, 1)  # GitHub rounds, which this does not rely on.


def create_connection(nodes, **fields):
    def get_page(_, first=None, last=None, after=None):
        assert 1 <= (first or last) <= 100
        start = int(after or 0) if first else max(len(nodes) - last, 0)
        end = start + min(first, MAX_PAGE_SIZE) if first else len(nodes)
        page_info = {"hasNextPage": end < len(nodes), "hasPreviousPage": start > 0, "endCursor": str(end)}
        return {"nodes": nodes[start:end], "pageInfo": page_info, **fields}

    return get_page


class GraphQLApi:
    """The resolvers for one request of `account`."""

    def __init__(self, project, account):
        self.project, self.account = project, account

    def execute_document(self, document, variables):
        root = {
            "viewer": {"login": self.account.login},
            "repository": self.resolve_repository,
            "node": lambda _, id: self.render_thread(self.find_thread(id)[1]),
            "addPullRequestReviewThreadReply": self.add_reply,
        }
        result = graphql.execute_sync(load_schema(), document, root, variable_values=variables)
        for error in result.errors or ():
            assert isinstance(error.original_error, TypedError), error
        errors = [item.formatted | {"type": item.original_error.error_type} for item in result.errors or ()]
        return {"data": result.data} | ({"errors": errors} if errors else {})

    def find_thread(self, node_id):
        for pull_request in self.project.pull_requests.values():
            for thread in pull_request.threads:
                if node_id == f"PRRT_{thread.id}":
                    return pull_request, thread
        raise TypedError("NOT_FOUND", f"Could not resolve to a node with the global id of '{node_id}'")

    def add_reply(self, _, input):
        pull_request, thread = self.find_thread(input["pullRequestReviewThreadId"])
        self.project.add_comment(pull_request, thread, self.account, input["body"])
        return {"comment": self.render_comment(thread.comments[-1])}

    def resolve_repository(self, _, owner, name, **defaults):
        if error := self.project.repository_errors.get(f"{owner}/{name}"):
            raise error
        if not (repository := self.project.find_repository(f"{owner}/{name}")):
            raise TypedError("NOT_FOUND", f"Could not resolve to a Repository with the name '{owner}/{name}'.")

        def resolve_pull_request(_, number):
            if number not in self.project.pull_requests:
                raise TypedError("NOT_FOUND", f"Could not resolve to a PullRequest with the number of {number}.")
            return self.render_pull_request(self.project.pull_requests[number])

        def resolve_pull_requests(info, headRefName, **arguments):
            items = [item for item in self.project.pull_requests.values() if item.head_branch == headRefName]
            return create_connection(list(map(self.render_pull_request, items)))(info, **arguments)

        def resolve_object(_, expression):
            commit = self.project.resolve_ref(repository, expression)
            return commit and {"__typename": "Commit", "statusCheckRollup": self.render_rollup(commit)}

        return {"pullRequest": resolve_pull_request, "pullRequests": resolve_pull_requests, "object": resolve_object}

    def render_pull_request(self, item):
        project = self.project
        decision = "REVIEW_REQUIRED" if project.count_missing_approvals(item) else "APPROVED"
        mergeable = "CONFLICTING" if project.has_conflict(item) else "MERGEABLE"
        comments = create_connection(
            [self.render_comment(thread.comments[0]) for thread in item.threads if not thread.path]
        )
        reviews = create_connection(list(map(self.render_review, item.reviews)))
        return {
            "number": item.number,
            "url": f"{project.url}/{project.name}/pull/{item.number}",
            "state": item.state.upper(),
            "isDraft": item.is_draft,
            "title": item.title,
            "body": item.body,
            "author": self.render_actor(item.author),
            "headRepository": {"nameWithOwner": item.head_repository.name},
            "headRefName": item.head_branch,
            "headRefOid": item.head_commit,
            "baseRefName": item.base_branch,
            "baseRefOid": project.repository.branches[item.base_branch],
            "mergeCommit": item.merge_commit and {"oid": item.merge_commit},
            "mergeable": "UNKNOWN" if item.is_checking else mergeable,
            "reviewDecision": decision if project.required_approvals else None,
            "updatedAt": item.updated_at,
            "totalCommentsCount": sum(len(thread.comments) for thread in item.threads),
            "comments": comments,
            "reviews": reviews,
            "reviewThreads": create_connection([self.render_thread(thread) for thread in item.threads if thread.path]),
            "statusCheckRollup": self.render_rollup(item.head_commit),
        }

    def render_actor(self, account):
        return account and {"__typename": "Bot" if account.is_bot else "User", "login": account.login}

    def render_comment(self, comment):
        return {
            "id": f"C_{comment.id}",
            "body": comment.body,
            "url": f"{self.project.url}/comments/{comment.id}",
            "createdAt": comment.created_at,
            "author": self.render_actor(comment.author),
            "authorAssociation": "OWNER" if comment.author == self.project.owner else "MEMBER",
        }

    def render_review(self, review):
        return self.render_comment(review) | {
            "state": review.state,
            "submittedAt": review.created_at,
            "updatedAt": review.created_at,
            "authorCanPushToRepository": review.author in self.project.repository.writers,
            "commit": {"oid": review.commit},
        }

    def render_thread(self, thread):
        lines = self.project.commit_files[thread.commit][thread.path].splitlines()[: thread.line]
        position = {
            "state": "SUBMITTED",
            "diffHunk": "\n+".join([f"@@ -0,0 +1,{len(lines)} @@", *lines]),
            "originalLine": thread.line,
            "originalStartLine": thread.start_line,
            "originalCommit": {"oid": thread.commit},
        }
        return {
            "__typename": "PullRequestReviewThread",
            "id": f"PRRT_{thread.id}",
            "isResolved": thread.is_resolved,
            "path": thread.path,
            "diffSide": {"old": "LEFT", "new": "RIGHT"}[thread.side],
            "comments": create_connection([self.render_comment(comment) | position for comment in thread.comments]),
        }

    def render_rollup(self, commit):
        """It has the latest status of each context, and every check run."""
        checks = {
            item.name if item.log is None else item.id: item for item in self.project.checks if item.commit == commit
        }
        nodes = [self.render_check(check) | check.extra_fields for check in checks.values()]
        counts = {"checkRunCountsByState": [], "statusContextCountsByState": []}
        for state in sorted({check.state for check in checks.values()}):
            for name, is_job in zip(counts, (True, False), strict=True):
                count = sum(item.state == state and is_job == (item.log is not None) for item in checks.values())
                counts[name].append({"state": state.upper(), "count": count})
        return {"contexts": create_connection(nodes, **counts)} if nodes else None

    def render_check(self, check):
        if check.log is None:
            return {
                "__typename": "StatusContext",
                "id": f"SC_{check.id}",
                "context": check.name,
                "state": check.state.upper(),
                "createdAt": check.created_at,
                "targetUrl": check.url or None,
                "description": check.description or None,
            }
        return {
            "__typename": "CheckRun",
            "id": f"CR_{check.id}",
            "databaseId": check.id,
            "name": check.name,
            "status": "IN_PROGRESS" if check.state == "pending" else "COMPLETED",
            "conclusion": None if check.state == "pending" else check.state.upper(),
            "detailsUrl": f"{self.project.url}/{self.project.name}/actions/runs/1/job/{check.id}",
            "checkSuite": {
                "app": {"slug": "github-actions"},
                "workflowRun": {"event": "push", "workflow": {"name": "ci"}},
            },
        }
