"""The time to the diff viewer's first screen, in Chromium."""

import shutil
from collections import defaultdict
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from tests.browser.conftest import CHROMIUM_COMMANDS, CHROMIUM_FLAGS
from tests.browser.helpers import create_sign_in_link
from tests.factories import WORK, run_git
from tests.support.server import build_script

ROUND_COUNT = 7
FILE_COUNT, LINE_COUNT = 3000, 250_000
SMALL_DIFF = "3 files"
EDIT_FILES = "sed -i 's/value_20 /changed /'"
EDIT_ALL_FILES = f"find src -type f | xargs {EDIT_FILES}"
COMMIT = "git add -A && git -c user.name=bench -c user.email=bench@localhost commit -qm work"
COMMANDS = {
    SMALL_DIFF: f"{EDIT_FILES} src/0/0.py src/1/1.py src/2/2.py && {COMMIT}",
    "3,000 files": f"{EDIT_ALL_FILES} && {COMMIT}",
    "3,000 uncommitted files": EDIT_ALL_FILES,
    "250,000 added lines": f"sed s/value/added/ large.py > added.py && {COMMIT}",
    "250,000 lines, a tenth edited": f"sed -i 's/0 = /0 = -/' large.py && {COMMIT}",
}
# Records when a frame first has the tree and lines of code, and when one first has the exact totals.
RECORD_TIMES = """
window.times = {};
(function checkFrame() {
  const selectors = {
    "first screen": "#diff-viewer:has([role=treeitem]) .diff-line",
    totals: "#diff-totals .added-count",
  };
  for (const [name, selector] of Object.entries(selectors)) {
    if (document.querySelector(selector)) setTimeout(() => (times[name] ??= performance.now()));
  }
  if (Object.keys(times).length < 2) requestAnimationFrame(checkFrame);
})();
"""


def build_source(line_count, seed):
    return "".join(f"value_{index} = compute({seed}, {index})\n" for index in range(line_count))


def create_large_repository(server):
    repository = server.create_repository({"large.py": build_source(LINE_COUNT, 0)})
    path = Path(repository["local_path"])
    for index in range(FILE_COUNT):
        (directory := path / "src" / str(index % 100)).mkdir(parents=True, exist_ok=True)
        (directory / f"{index}.py").write_text(build_source(40, index))
    run_git(path, "add", ".")
    run_git(path, "commit", "-qm", "Add the sources")
    return repository["id"]


def create_diff_task(server, workflow, repository_id, command):
    body = server.build_task_body(
        workflow,
        description=build_script(["sh", command]),
        start_agent=True,
        agent_profile_id=server.profile,
        repositories=[{"repository_id": repository_id}],
    )
    task = server.wait_until_idle(server.call_api("POST", "/tasks", body)["id"], timeout=120)
    return task, Path(server.get_task(task)["repositories"][0]["worktree_path"])


def measure_diff_viewer(server):
    """Each load is that of a new revision, so the server has nothing cached. The browser has the static files."""
    workflow, repository_id = server.create_workflow({**WORK, "events": {}}), create_large_repository(server)
    tasks = {name: create_diff_task(server, workflow, repository_id, command) for name, command in COMMANDS.items()}
    samples = defaultdict(list)
    with sync_playwright() as playwright:
        executable = next(filter(None, map(shutil.which, CHROMIUM_COMMANDS)))
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.add_init_script(RECORD_TIMES)
        page.goto(create_sign_in_link(server))
        for round_index in range(ROUND_COUNT + 1):
            for name, (task, directory) in tasks.items():
                page.goto("about:blank")
                (directory / "version.txt").write_text(f"{name} {round_index}\n")
                page.goto(f"{server.url}/tasks/{task}/changes")
                page.locator("#diff-totals .added-count").wait_for()
                page.evaluate(
                    "async () => { while (Object.keys(times).length < 2) await new Promise(requestAnimationFrame) }"
                )
                for measure, milliseconds in page.evaluate("times").items():
                    samples[name, measure] += [milliseconds] * bool(round_index)  # The first round is a warm-up.
        browser.close()
    for (name, measure), times in samples.items():
        yield f"diff of {name}, {measure}, ms", median(times)
        if name != SMALL_DIFF and measure == "first screen":
            yield f"diff of {name}, over the small one", median(times) / median(samples[SMALL_DIFF, measure])


WORKLOADS = {"diff": measure_diff_viewer}
