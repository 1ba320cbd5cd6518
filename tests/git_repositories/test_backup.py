import shutil
import subprocess

from tests.factories import WORK
from tests.git_repositories.driver import COMMIT_ALL, GitServer, Repository, list_names
from tests.git_repositories.scenario import finish_work, start_work


def restore_backup(server, backup_directory):
    server.stop()
    shutil.rmtree(server.data_directory)
    server.data_directory, server.environment["KANDEV_DATA_DIR"] = backup_directory, str(backup_directory)
    if url := server.environment.get("DATABASE_URL"):
        dump = backup_directory / "kandev.dump"
        subprocess.run(["pg_restore", "--clean", "--no-owner", f"--dbname={url}", dump], check=True)
    server.start()


def test_backup_restored_at_another_path_has_all_the_work(tmp_path):
    with GitServer(tmp_path / "server") as server:
        repository = Repository(server, tmp_path)
        repository.run_shell(f"echo notes > .gitignore; {COMMIT_ALL}")
        repository.register(setup_script="pwd > built")
        task = start_work(repository, "echo 1 > stashed; git stash -qu; touch notes")
        archived_task = repository.start_task()
        archived_task.run_turn("touch notes archived")
        archived_task.archive()
        plain_task = server.create_task(server.create_workflow(WORK), ["sh", "touch report; mkfifo pipe"])
        server.wait_for_reason(plain_task, "signal")
        server.call_api("PATCH", f"/agent-profiles/{server.profile}", {"env_vars": {"API_KEY": "restored-value"}})

        server.run_command("backup", str(tmp_path / "the backup"))
        assert not list(tmp_path.glob("the backup/worktrees/*/built"))
        server.environment["KANDEV_SECRET_KEY"] = "changed"
        restore_backup(server, tmp_path / "the backup")

        assert [list_names(path.parent) for path in server.data_directory.glob("worktrees/*/report")] == [{"report"}]
        task.run_turn('test -f draft; test -f notes; test "$(cat built)" = "$PWD"; git rev-parse stash^3:stashed')
        task.run_turn('test "$API_KEY" = restored-"value"')
        finish_work(task)
        archived_task.run_action("unarchive")
        archived_task.run_turn("test -f notes; test -f archived")
