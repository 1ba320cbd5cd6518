"""What agents do in a turn. Each function returns the shell commands of one change, from scripts/agent.sh."""

CHANGES = {}
# After these, the checkout is in a state from which the server must not guess what the work is.
AMBIGUOUS_CHANGES = ("rebase_halfway", "switch_to_unrelated_branch", "leave_submodule_dirty", "nest_repository")


def register_change(function):
    CHANGES[function.__name__] = function
    return function


@register_change
def commit_files(history, task):
    return [f"commit_file {history.create_work_file(task)}" for _ in range(history.random.randint(1, 2))]


@register_change
def leave_file_uncommitted(history, task):
    return [f"write_file {history.create_work_file(task)}"]


@register_change
def write_ignored_file(history, task):
    task.ignored_files.add(name := f"{history.create_name('cache')}.local")
    return [f"write_file {name}", *commit_files(history, task)]


@register_change
def amend_commit(history, task):
    return [f"amend_commit {task.name} {history.create_work_file(task)}"]


@register_change
def stash_file(history, task):
    return [f"stash_file {history.create_name('stashed')}", *commit_files(history, task)]


@register_change
def switch_to_extending_branch(history, task):
    target = history.random.choice(("--detach", f"--create {history.create_name('side')}"))
    return [f"git switch --quiet {target}", *commit_files(history, task)]


@register_change
def switch_to_unrelated_branch(history, task):
    """The other branch lacks the task's last commit."""
    target = history.random.choice(("--detach", f"--create {history.create_name('side')}"))
    first_commit, second_commit = (f"commit_file {history.create_work_file(task)}" for _ in range(2))
    return ["commit_all", first_commit, f"git switch --quiet {target} HEAD~1", second_commit]


@register_change
def rebase_halfway(history, task):
    return [f"stop_rebase_halfway {history.create_work_file(task)} {history.create_work_file(task)}"]


@register_change
def edit_shared_file(history, task):
    """It conflicts with any other edit of that file."""
    return [f"echo {history.create_name('edit')} >shared", "git add shared", *commit_files(history, task)]


@register_change
def bump_submodule(history, task):
    history.submodule_bump_files.add(name := history.create_work_file(task))
    return [f"commit_in_submodule {name}", "git add vendor", f"commit_file {name}"]


@register_change
def leave_submodule_dirty(history, task):
    return [*commit_files(history, task), "echo edited >vendor/untracked"]


@register_change
def nest_repository(history, task):
    name = history.create_name("nested")
    return [*commit_files(history, task), f"git init --quiet {name}", f"echo {name} >{name}/file"]


@register_change
def break_check(history, task):
    return [*commit_files(history, task), f"commit_file {history.create_name('broken')}"]


@register_change
def add_exclusive_file(history, task):
    """The check passes with one such file, and fails with two."""
    return [*commit_files(history, task), f"commit_file {history.create_name('exclusive')}"]


@register_change
def leave_secret_uncommitted(history, task):
    return [*commit_files(history, task), f"write_file {history.create_name('secret')}"]


@register_change
def commit_secret_without_hook(history, task):
    history.unverified_secrets.add(name := history.create_name("secret"))
    return [*commit_files(history, task), f"commit_file {name} --no-verify"]
