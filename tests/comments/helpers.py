def add_comment(api, task, body="Rename it.", **fields):
    return api("POST", f"/tasks/{task.id}/comments", {"body": body, **fields})


def list_comments(api, task, query=""):
    return api("GET", f"/tasks/{task.id}/comments{query}")["comments"]


def submit_review(api, task, decision="changes_requested", **fields):
    return api("POST", f"/tasks/{task.id}/reviews", {"decision": decision, **fields})
