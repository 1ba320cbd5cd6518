"""A process that has imported the product, and forks to run management commands. It saves each about 3 s of CPU time.

A child evaluates the settings again, in its own environment. If a setting that a preloaded module has read then
differs, the child executes a new interpreter instead. `forked_process.py` is the client.
"""

import gc
import importlib
import json
import multiprocessing
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
from contextlib import suppress

import django
from django.conf import settings
from django.db import connections
from django.db.migrations.loader import MigrationLoader
from django.utils.functional import empty

MAX_MESSAGE_BYTES = 2**20
# Not `kandev.urls` or the MCP transports: importing them reads SECRET_KEY and KANDEV_URL.
PRELOADED_MODULES = (
    *("acp.connection", "mcp.server.streamable_http_manager", "sse_starlette", "markdown_it"),
    *("kandev.cli", "kandev.server.bootstrap", "kandev.server.http_server"),
    *("mcp_gateway.server", "tasks.api.urls", "tasks.board.urls"),
)
# `reload_settings` applies the first, and the command's `django.setup()` applies the second.
REAPPLIED_SETTINGS = ("DATABASES", "LOGGING")
STARTUP_PREFIXES = ("PYTHON", "LANG", "LC_", "LD_", "TZ", "DJANGO_")  # Of variables that are read only at startup.


def preload_modules():
    multiprocessing.set_start_method("fork")  # See kandev/cli.py.
    gc.disable()
    with tempfile.TemporaryDirectory() as data_directory:
        os.environ.update(DJANGO_SETTINGS_MODULE="kandev.settings", KANDEV_DATA_DIR=data_directory)
        importlib.import_module("django_q.conf")
        del vars(settings)["SECRET_KEY"]  # `reload_settings` updates django-q's copy.
        django.setup()
        for name in PRELOADED_MODULES:
            importlib.import_module(name)
        MigrationLoader(None)  # Imports the migrations.
    gc.freeze()
    gc.enable()


def reload_settings():
    """Evaluate the settings in the current environment. Return whether the preloaded modules are still valid."""
    read_settings = {name: value for name, value in vars(settings).items() if name.isupper()}  # LazySettings' cache.
    del sys.modules["kandev.settings"]
    settings._wrapped = empty
    sys.modules["django_q.conf"].Conf.SECRET_KEY = settings.SECRET_KEY
    for connection in connections.all(initialized_only=True):
        del connections[connection.alias]
    connections._settings = None
    vars(connections).pop("settings", None)
    return all(getattr(settings, name) == read_settings[name] for name in read_settings.keys() - REAPPLIED_SETTINGS)


def serve_requests(listener):
    """Return a request and its standard streams in each child. The fork server exits at the end of its stdin."""
    pids_by_connection = {}
    while True:
        for source in select.select([sys.stdin, listener, *pids_by_connection], [], [])[0]:
            if source is sys.stdin:
                for pid in filter(None, pids_by_connection.values()):
                    os.kill(pid, signal.SIGKILL)
                os._exit(0)
            if source is listener:
                pids_by_connection[listener.accept()[0]] = None
            elif child_request := handle_message(source, pids_by_connection):
                for connection in pids_by_connection:
                    connection.close()
                return child_request


def handle_message(connection, pids_by_connection):
    """A connection's first message starts its process, each later one polls it, and its end kills it."""
    pid = pids_by_connection[connection]
    try:
        message, descriptors, *_ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 3)
    except ConnectionResetError:
        message = b""
    if not message:
        if pid:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        del pids_by_connection[connection]
        connection.close()
        return None
    if pid:
        exited_pid, wait_status = os.waitpid(pid, os.WNOHANG)
        response = os.waitstatus_to_exitcode(wait_status) if exited_pid else None
        pids_by_connection[connection] = None if exited_pid else pid
    elif not (response := os.fork()):
        return json.loads(message), descriptors
    else:
        pids_by_connection[connection] = response
    for descriptor in descriptors:
        os.close(descriptor)
    with suppress(BrokenPipeError):
        connection.send(json.dumps(response).encode())
    return None


def matches_startup_environment(environment):
    """Whether an interpreter that started in `environment` would be like this one."""
    has_same_vendor = environment.get("DATABASE_URL", "").startswith("postgres") == bool(os.environ["DATABASE_URL"])
    return has_same_vendor and all(
        os.environ.get(name) == value for name, value in environment.items() if name.startswith(STARTUP_PREFIXES)
    )


def run_request(request, descriptors):
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    # The old objects have cached whether their previous files were seekable.
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    if request["start_new_session"]:
        os.setsid()
    os.chdir(request["cwd"])
    is_reusable = matches_startup_environment(request["env"])
    os.environ.clear()
    os.environ.update({"DJANGO_SETTINGS_MODULE": "kandev.settings", **request["env"]})
    tempfile.tempdir = None
    command = request["command"]
    if not (is_reusable and reload_settings()):
        os.execve(command[0], command, request["env"])
    sys.argv = command[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")


def main():
    preload_modules()
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        request, descriptors = serve_requests(listener)
    run_request(request, descriptors)


if __name__ == "__main__":
    main()
