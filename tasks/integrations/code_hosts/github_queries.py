"""The GraphQL documents for GitHub, and the conversion of their results. REST has no thread resolution."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from tasks.integrations.code_hosts.base import (
    Check,
    CheckStatus,
    Comment,
    CommentKind,
    DiffSide,
    PullRequest,
    PullRequestState,
    Review,
    ReviewState,
)
from tasks.integrations.code_hosts.http_host import Json, filter_web_url

PAGE_INFO = "pageInfo { hasNextPage endCursor }"
PULL_REQUEST_FIELDS = """number url state isDraft title body author { login } headRepository { nameWithOwner }
    headRefName headRefOid baseRefName baseRefOid mergeCommit { oid } mergeable reviewDecision"""
_COMMENT_FIELDS = "id body url createdAt authorAssociation author { __typename login }"
LINE_COMMENT_FIELDS = f"{_COMMENT_FIELDS} state diffHunk originalLine originalStartLine originalCommit {{ oid }}"
# The fields of the nodes of each connection in a snapshot.
SNAPSHOT_CONNECTIONS = {
    "comments": _COMMENT_FIELDS,
    "reviews": f"{_COMMENT_FIELDS} state submittedAt authorCanPushToRepository commit {{ oid }}",
    "reviewThreads": f"""id isResolved path diffSide
        comments(first: 100) {{ {PAGE_INFO} nodes {{ {LINE_COMMENT_FIELDS} }} }}""",
}
CHECK_FIELDS = """__typename
    ... on StatusContext { id context state createdAt targetUrl description }
    ... on CheckRun {
        databaseId name status conclusion detailsUrl title
        checkSuite { app { slug } workflowRun { event workflow { name } } }
    }"""
# GitHub charges one point for 100 connections, so these three cost 6 points for 200 pull requests.
# Checks, thread resolution and conflicts do not change `updatedAt`. The counts cover the checks beyond the last 100.
FINGERPRINT_FRAGMENT = f"""fragment Fingerprint on PullRequest {{
    {PULL_REQUEST_FIELDS} updatedAt totalCommentsCount
    reviews(last: 100) {{ nodes {{ id state updatedAt }} }}
    reviewThreads(last: 100) {{ pageInfo {{ hasPreviousPage }} nodes {{ id isResolved }} }}
    statusCheckRollup {{ contexts(last: 100) {{
        checkRunCountsByState {{ state count }}
        statusContextCountsByState {{ state count }}
        nodes {{
            ... on StatusContext {{ id state createdAt description }}
            ... on CheckRun {{ id status conclusion title }}
        }}
    }} }}
}}"""
JOB_ID_PREFIX = "job:"
_CHECK_STATUSES = {
    "SUCCESS": CheckStatus.PASSED,
    "NEUTRAL": CheckStatus.SKIPPED,
    "SKIPPED": CheckStatus.SKIPPED,
    "STALE": CheckStatus.SKIPPED,
    "PENDING": CheckStatus.PENDING,
    "EXPECTED": CheckStatus.PENDING,
    "ACTION_REQUIRED": CheckStatus.PENDING,  # It waits for a person, such as the approval of a fork's workflow.
    None: CheckStatus.PENDING,
}
type AccessLookup = Callable[[Json], bool]


def select_connection(name: str, node_fields: str, arguments: str = "") -> str:
    return f"{name}(first: 100, after: $cursor {arguments}) {{ {PAGE_INFO} nodes {{ {node_fields} }} }}"


def get_login(node: Json) -> str:
    return str(node["author"]["login"]) if node["author"] else "ghost"  # GitHub's name for a deleted user.


def is_from_bot(node: Json) -> bool:
    return bool(node["author"]) and node["author"]["__typename"] == "Bot"


def parse_pull_request(node: Json) -> PullRequest:
    state = PullRequestState(node["state"].lower())
    has_conflict = {"CONFLICTING": True, "MERGEABLE": False}.get(node["mergeable"])
    return PullRequest(
        number=node["number"],
        url=node["url"],
        state=state,
        is_draft=node["isDraft"],
        title=node["title"],
        body=node["body"],
        author=get_login(node),
        head_repository=node["headRepository"] and node["headRepository"]["nameWithOwner"],
        head_branch=node["headRefName"],
        head_commit=node["headRefOid"],
        base_branch=node["baseRefName"],
        base_commit=node["baseRefOid"],
        merge_commit=node["mergeCommit"] and node["mergeCommit"]["oid"],
        has_conflict=has_conflict if state == PullRequestState.OPEN else None,
    )


def parse_checks(nodes: Iterable[Json]) -> tuple[Check, ...]:
    """A workflow that runs again on one commit leaves its earlier check runs in the list."""
    checks: dict[tuple[str, ...], Check] = {}
    for node in sorted(nodes, key=lambda node: node.get("databaseId") or 0):
        if node["__typename"] == "StatusContext":
            checks[node["context"],] = Check(
                id=f"status:{node['id']}:{node['createdAt']}",
                name=node["context"],
                status=_CHECK_STATUSES.get(node["state"], CheckStatus.FAILED),
                url=filter_web_url(node["targetUrl"]),
                description=node["description"] or "",
            )
            continue
        run, app = node["checkSuite"]["workflowRun"], node["checkSuite"]["app"]
        name = f"{run['workflow']['name']} / {node['name']}" if run else node["name"]
        conclusion = node["conclusion"] if node["status"] == "COMPLETED" else None
        checks[name, app["slug"] if app else "", run["event"] if run else ""] = Check(
            id=f"{JOB_ID_PREFIX if run else 'check:'}{node['databaseId']}",  # A job has the id of its check run.
            name=name,
            status=_CHECK_STATUSES.get(conclusion, CheckStatus.FAILED),
            url=filter_web_url(node["detailsUrl"]),
            description=node["title"] or "",
        )
    return tuple(checks.values())


def parse_reviews(nodes: Sequence[Json]) -> tuple[Review, ...]:
    latest_nodes = {get_login(node): node for node in nodes if node["state"] not in ("COMMENTED", "PENDING")}
    return tuple(
        Review(
            id=node["id"],
            author=login,
            has_write_access=node["authorCanPushToRepository"],
            state=ReviewState(node["state"].lower()),
            commit=node["commit"] and node["commit"]["oid"],
        )
        for login, node in latest_nodes.items()
        if node["state"] != "DISMISSED"
    )


def parse_comment(node: Json, kind: CommentKind, has_write_access: AccessLookup) -> Comment:
    return Comment(
        id=node["id"],
        thread_id=f"comment:{node['id']}",
        kind=kind,
        body=node["body"],
        url=node["url"],
        created_at=datetime.fromisoformat(node.get("submittedAt") or node["createdAt"]),
        author=get_login(node),
        has_write_access=has_write_access(node),
        is_bot=is_from_bot(node),
    )


def parse_line_comment(node: Json, thread: Json, has_write_access: AccessLookup) -> Comment:
    return replace(
        parse_comment(node, CommentKind.LINE, has_write_access),
        thread_id=f"thread:{thread['id']}",
        is_resolved=thread["isResolved"],
        path=thread["path"],
        side=DiffSide.OLD if thread["diffSide"] == "LEFT" else DiffSide.NEW,
        start_line=node["originalStartLine"] or node["originalLine"],
        end_line=node["originalLine"],
        commit=node["originalCommit"] and node["originalCommit"]["oid"],
        diff_hunk=node["diffHunk"],
    )
