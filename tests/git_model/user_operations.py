"""What the user does in their own checkout. None of it involves the server."""

CHECKOUT_OPERATIONS = {}


def register_checkout_operation(function):
    def run_operation(history, branch=None):
        """`branch` is the one that the operation is about, if it is about any."""
        branch = branch or history.random.choice([task.base for task in history.tasks] or history.user.branches)
        with history.oracle.allow_checkout_changes():
            history.log_step(f"user: {function(history, branch)}")

    CHECKOUT_OPERATIONS[function.__name__] = run_operation
    return run_operation


@register_checkout_operation
def switch_to_other_branch(history, branch):
    other_branch = next(other for other in history.user.branches if other is not branch)
    history.user.switch_branch(other_branch)
    history.user.commit_file(name := history.create_name("user"), name)
    return f"switch to {other_branch.name}, and commit {name}"


@register_checkout_operation
def switch_to_base(history, branch):
    history.user.switch_branch(branch)
    return f"switch to {branch.name}"


@register_checkout_operation
def switch_to_task_branch(history, branch):
    user, options = history.user, history.random.choice(([], ["--detach"]))
    tasks = [task for task in history.tasks if task.row and task.is_active and task.directory.exists()]
    task = history.random.choice(tasks) if tasks else None
    user.remove_obstacles()
    user.run_git("switch", *([*options, task.branch] if task else ["--detach"]))
    user.current_branch = None
    if task:
        task.was_checked_out = True
    return f"switch {''.join(options)} to the branch of {task.name}" if task else "detach HEAD"


@register_checkout_operation
def commit_on_base(history, branch):
    history.user.switch_branch(branch)
    history.user.commit_file(name := history.create_name("user"), name)
    return f"commit {name} on {branch.name}"


@register_checkout_operation
def commit_conflict_on_base(history, branch):
    history.user.switch_branch(branch)
    history.user.commit_file("shared", history.create_name("edit"))
    return f"commit an edit of shared on {branch.name}"


@register_checkout_operation
def rewrite_base(history, branch):
    user = history.user
    user.switch_branch(branch)
    user.remove_obstacles()
    if user.run_git("rev-parse", "HEAD") == user.initial_commit:
        user.commit_file(history.create_name("user"), "a file")
    files = user.list_files("HEAD")
    user.run_git("reset", "--keep", "HEAD~1")
    history.dropped_files |= (dropped_files := files - user.list_files("HEAD"))
    if adds_commit := history.random.random() < 0.5:
        user.commit_file(history.create_name("user"), "a replacement")
    return f"{'replace' if adds_commit else 'drop'} the last commit of {branch.name}, with {sorted(dropped_files)}"


@register_checkout_operation
def rename_base(history, branch):
    history.user.abort_rebase()
    old_name, branch.name = branch.name, history.create_name("trunk")
    history.user.run_git("branch", "--move", old_name, branch.name)
    if history.has_default_branch and branch is history.user.branches[0]:
        history.server.call_api("PATCH", f"/repositories/{history.repository['id']}", {"default_branch": branch.name})
    return f"rename {old_name} to {branch.name}"


@register_checkout_operation
def start_rebase_of_base(history, branch):
    user = history.user
    user.switch_branch(branch)
    user.remove_obstacles()
    user.commit_file(name := history.create_name("user"), name)
    user.run_git("submodule", "update", "--no-fetch")
    user.run_git("rebase", "--interactive", "--autostash", "HEAD~1")
    user.is_rebasing = True
    return f"commit {name} on {branch.name}, and stop in `git rebase -i`"


@register_checkout_operation
def edit_unrelated_files(history, branch):
    user, name = history.user, history.create_name("scratch")
    user.abort_rebase()
    for path in ("notes", name, f"{name}.local"):
        user.write_file(path, name)
    if is_staged := history.random.random() < 0.5:
        user.run_git("add", "notes")
    return f"edit{' and stage' * is_staged} notes, and create the untracked {name} and the ignored {name}.local"


@register_checkout_operation
def collect_garbage(history, branch):
    history.user.run_git("gc", "--quiet", "--prune=now")
    return "git gc --prune=now"


def create_colliding_file(history, branch, name):
    with history.oracle.allow_checkout_changes():
        history.user.switch_branch(branch)
        history.user.write_file(name, "the user's content")
    history.user.colliding_paths.add(name)
    history.log_step(f"user: write {name} on {branch.name}, without a commit")


@register_checkout_operation
def remove_obstacles(history, branch):
    history.user.remove_obstacles()
    return "abort any rebase, and discard the files that collide with a task's"
