"""A small scripted ACP agent, for the demo and the tests. It imports only the standard library, to start fast.

A turn executes the last `<<S [op, ...] S>>` block of its prompt, and reports each tool call with its result. The ops:

    ["say", text]                  ["call", tool, arguments]      ["list"]
    ["sh", command]                ["wait", path]                 ["hang"]  (ignores session/cancel)
    ["send", session update]       ["ask", tool call]             ["reply", fields of the turn's result]
    ["error", code, message, data] ["exit"]                       ["stream", count, seconds between]
    ["notify", method, params]     ["if", command, ops, else ops]
    ["next", ops]  (the ops for a later prompt that has no block)
    ["echo"]  (says the JSON of the content blocks that follow the prompt's text)

`$TASK` expands to the task's id, and `$SETTINGS` to the selected config options.
Command-line flags disable capabilities: --no-http, --no-load, --no-catalog. With --needs-auth, a session opens
only after `authenticate`. A file `resume-error.json` in the working directory is the error of the next `session/load`.
With --media, it accepts images and embedded text.
"""

import http.client
import json
import os
import queue
import re
import sys
import threading
import time
import urllib.parse
lazy import subprocess
lazy from pathlib import Path
lazy from typing import Any

AGENT_INFO = {"name": "kandev-scripted-agent", "version": "1.0"}
MCP_INITIALIZE_PARAMS = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": AGENT_INFO}
AUTH_METHODS = [
    {"id": "login", "name": "Log in", "type": "terminal"},
    {"id": "oauth-personal", "name": "Browser"},
    {"id": "api-key", "name": "API key"},
]
CONFIG_OPTIONS = {"model": ("small", "large"), "mode": ("default", "plan", "bold"), "effort": ("low", "high")}


def build_script(*ops: Any) -> str:
    """Return the block for a prompt. Angle brackets in `ops` are escaped, so that scripts can be nested."""
    return "<<S " + json.dumps(ops).replace("<", "\\u003c").replace(">", "\\u003e") + " S>>"


class McpClient:
    """An MCP client, over HTTP or stdio."""

    def __init__(self, server: dict[str, Any]) -> None:
        self.server = server
        if "command" in server:
            environment = {**os.environ, **{pair["name"]: pair["value"] for pair in server["env"]}}
            command, pipe = [server["command"], *server["args"]], subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True, bufsize=1)
        self.send_request("initialize", MCP_INITIALIZE_PARAMS)
        self.send_message({"method": "notifications/initialized"})

    def send_message(self, message: dict[str, Any]) -> Any:
        body = json.dumps({"jsonrpc": "2.0", **message})
        if "command" in self.server:
            assert self.process.stdin and self.process.stdout
            self.process.stdin.write(body + "\n")
            return self.process.stdout.readline() if "id" in message else ""
        url = urllib.parse.urlsplit(self.server["url"])
        headers = {pair["name"]: pair["value"] for pair in self.server["headers"]}
        headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        connection = http.client.HTTPConnection(url.netloc, timeout=60)
        try:
            connection.request("POST", url.path, body, headers)
            return connection.getresponse().read()
        finally:
            connection.close()

    def send_request(self, method: str, params: dict[str, Any]) -> Any:
        reply = json.loads(self.send_message({"id": 1, "method": method, "params": params}))
        return reply.get("result") or {"content": [{"text": json.dumps(reply)}], "tools": []}


class Agent:
    def __init__(self) -> None:
        self.session_id = ""
        self.is_authenticated = "--needs-auth" not in sys.argv
        self.mcp_client: McpClient
        self.selected_options = {name: values[0] for name, values in CONFIG_OPTIONS.items()}
        self.next_ops: list[Any] = []
        self.prompt: list[Any] = []
        self.cancelled = threading.Event()
        self.replies: queue.Queue[Any] = queue.Queue()
        self.stdout_lock = threading.Lock()

    def write_message(self, **message: Any) -> None:
        with self.stdout_lock:
            print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def send_update(self, update: dict[str, Any]) -> None:
        self.write_message(method="session/update", params={"sessionId": self.session_id, "update": update})

    def send_text(self, text: str) -> None:
        self.send_update({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})

    def report_tool_call(self, title: str, kind: str, output: str) -> None:
        content = [{"type": "content", "content": {"type": "text", "text": output}}]
        call = {"toolCallId": os.urandom(4).hex(), "title": title, "kind": kind, "content": content}
        self.send_update({"sessionUpdate": "tool_call", "status": "completed", **call})

    def describe_options(self) -> dict[str, Any]:
        def describe_option(name: str) -> dict[str, Any]:
            values = [{"value": value, "name": value} for value in CONFIG_OPTIONS[name]]
            identity = {"id": name, "name": name, "category": name, "type": "select"}
            return {**identity, "currentValue": self.selected_options[name], "options": values}

        return {"configOptions": [describe_option(name) for name in CONFIG_OPTIONS]}

    def serve_stdio(self) -> None:
        for line in sys.stdin:
            request = json.loads(line)
            method, params = request.get("method"), request.get("params")
            if method == "session/prompt":
                self.cancelled.clear()
                threading.Thread(target=self.run_turn, args=(request,), daemon=True).start()
            elif method == "session/cancel":
                self.cancelled.set()
            elif not method:
                self.replies.put(request.get("result"))
            elif error := self.find_session_error(method):
                self.write_message(id=request["id"], error=error)
            elif "id" in request:
                self.write_message(id=request["id"], result=self.handle_request(method, params))

    def find_session_error(self, method: str) -> Any:
        if method in ("session/new", "session/load") and not self.is_authenticated:
            return {"code": -32000, "message": "Authentication required"}
        if method == "session/load" and (path := Path("resume-error.json")).exists():
            error = json.loads(path.read_text())
            path.unlink()
            return error
        return None

    def handle_request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if method == "authenticate":
            self.is_authenticated = params["methodId"] == "api-key"
            return {}
        if method == "initialize":
            capabilities = {
                "loadSession": "--no-load" not in sys.argv,
                "mcpCapabilities": {"http": "--no-http" not in sys.argv},
                "promptCapabilities": dict.fromkeys(("image", "embeddedContext"), "--media" in sys.argv),
            }
            reply = {"protocolVersion": 1, "agentInfo": AGENT_INFO, "agentCapabilities": capabilities}
            return {**reply, "authMethods": AUTH_METHODS}
        if method == "session/set_config_option":
            self.selected_options[params["configId"]] = params["value"]
            return self.describe_options()
        self.session_id = params.get("sessionId") or os.urandom(8).hex()
        if method == "session/load":
            self.send_text("(history, replayed)")
        self.mcp_client = McpClient(params["mcpServers"][0])
        if "--no-catalog" not in sys.argv:
            self.mcp_client.send_request("tools/list", {})
        return {"sessionId": self.session_id, **self.describe_options()}

    def run_turn(self, request: dict[str, Any]) -> None:
        self.prompt = request["params"]["prompt"]
        text = "\n".join(block.get("text", "") for block in self.prompt)
        blocks = re.findall(r"<<S (\[.*?\]) S>>", text)
        reply: dict[str, Any] = {"result": {"stopReason": "end_turn"}}
        try:
            self.execute_ops(json.loads(blocks[-1]) if blocks else self.next_ops, reply)
        except (OSError, ValueError, http.client.HTTPException) as error:
            reply = {"error": {"code": -32603, "message": repr(error)}}
        self.write_message(
            id=request["id"], **({"result": {"stopReason": "cancelled"}} if self.cancelled.is_set() else reply)
        )

    def execute_ops(self, ops: list[Any], reply: dict[str, Any]) -> None:
        for op in ops:
            if self.cancelled.is_set() or "error" in reply:
                return
            if op[0] not in ("if", "next"):
                op = json.loads(re.sub(r"<<S .*? S>>|\$TASK", _expand_task_id, json.dumps(op)))
            self.execute_op(op, reply)

    def execute_op(self, op: list[Any], reply: dict[str, Any]) -> None:
        match op:
            case ["say", text]:
                self.send_text(text.replace("$SETTINGS", json.dumps(self.selected_options)))
            case ["call", tool, arguments]:
                result = self.mcp_client.send_request("tools/call", {"name": tool, "arguments": arguments})
                self.report_tool_call(tool, "other", result["content"][0]["text"])
            case ["echo"]:
                self.send_text(json.dumps(self.prompt[1:]))
            case ["list"]:
                self.send_text(
                    " ".join(tool["name"] for tool in self.mcp_client.send_request("tools/list", {})["tools"])
                )
            case ["sh", command]:
                self.report_tool_call(command, "execute", _run_shell(command).stdout)
            case ["if", command, then_ops, else_ops]:
                self.execute_ops(else_ops if _run_shell(command).returncode else then_ops, reply)
            case ["next", ops]:
                self.next_ops = ops
            case ["wait", path]:
                while not Path(path).exists() and not self.cancelled.wait(0.01):
                    pass
            case ["stream", chunk_count, interval_seconds]:
                for number in range(chunk_count):
                    self.send_text(f"{number} ")
                    if self.cancelled.wait(interval_seconds):
                        break
            case ["send", update]:
                self.send_update(update)
            case ["notify", method, params]:
                self.write_message(method=method, params=params)
            case ["ask", call]:
                kinds = ("allow_always", "reject_once", "allow_once")
                options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
                params = {"sessionId": self.session_id, "toolCall": call, "options": options}
                self.write_message(id="ask", method="session/request_permission", params=params)
                self.send_text(json.dumps(self.replies.get()))
            case ["reply", fields]:
                reply["result"] |= fields
            case ["error", code, message, *data]:
                reply.clear()
                reply["error"] = {"code": code, "message": message, "data": data[0] if data else None}
            case ["hang"]:
                time.sleep(3600)
            case ["exit"]:
                os._exit(1)
            case _:
                raise ValueError(f"unknown op {op}")


def _expand_task_id(match: re.Match[str]) -> str:
    """Expand `$TASK`, except in a nested script, where it refers to another agent's task."""
    return os.environ["KANDEV_TASK_ID"] if match[0] == "$TASK" else match[0]


def _run_shell(command: str) -> subprocess.CompletedProcess[str]:
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, shell=True, text=True, **streams)  # type: ignore[call-overload, no-any-return]


if __name__ == "__main__":
    Agent().serve_stdio()
