"""A loopback model API for real agents, which executes the script in the latest prompt.

    with MockModel() as model:
        prompt = "Do it. " + build_script(["sh", "touch a"], ["call", "step_complete_kandev", {}], ["say", "Finished."])

    ["call", name, args]   call one of our MCP tools, under whatever name this agent gives it
    ["tool", name, args]   call one of the agent's own tools, by its exact name
    ["sh", command]        run a shell command
    ["say", text]          text, sent with the next call or as the end of the turn
    ["wait", path]         delay the reply until the file exists
    ["error", status]      answer with an HTTP error; ["error", status, n] does so only n times, then continues
    ["quota", epoch]       answer 429 as a subscription does when its quota is exhausted until that time
    ["limit"]              stop at the output token limit
    ["if", text, a, b]     the ops `a` if the prompt contains `text` outside its script, else the ops `b`

The position in a script comes from the tool results in the request, never from the order of requests,
because agents retry and send side requests for titles. A prompt without a script gets the reply "Done.",
except that Claude joins a failed prompt to the next one: give the prompt after an error a script of its own.
"""

import json
import re
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCRIPT_PATTERN = re.compile(r"<<S (\[.*?\]) S>>", re.DOTALL)
# Agents add user messages of their own in the middle of a turn. Parsed as a prompt, one would end the script.
INJECTED_MESSAGE_PATTERN = re.compile(
    r"\s*(<system-reminder>|<environment_context>|Tool loaded\.|Output token limit hit|$)"
)
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
WAIT_TIMEOUT_SECONDS = 120
CREDENTIAL_HEADERS = ("Authorization", "X-Api-Key", "X-Goog-Api-Key")


def build_script(*ops):
    # Escaped so that a script can carry another, and so that no agent reads "@x" as a file mention.
    text = json.dumps(ops, default=str).replace("<", r"\u003c").replace(">", r"\u003e").replace("@", r"\u0040")
    return f"<<S {text} S>>"


def resolve_conditionals(ops, prompt):
    for op in ops:
        yield from resolve_conditionals(op[2] if op[1] in prompt else op[3], prompt) if op[0] == "if" else [op]


@dataclass
class Request:
    """One model request. `prompt` and `results` are those of the latest turn."""

    body: dict
    model: str
    tools: list = field(default_factory=list)
    prompt: str = ""
    results: list = field(default_factory=list)
    search_count: int = 0
    credential: str = ""

    def add_user_message(self, texts):
        if texts := [text for text in texts if not INJECTED_MESSAGE_PATTERN.match(text) or SCRIPT_PATTERN.search(text)]:
            self.prompt, self.results, self.search_count = "\n".join(texts), [], 0


@dataclass
class Reply:
    text: str = ""
    tool: str = ""
    arguments: dict = field(default_factory=dict)
    truncated: bool = False
    status: int = 200
    resets_at: int = 0
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


def extract_texts(content):
    return [content] if isinstance(content, str) else [part["text"] for part in content or [] if "text" in part]


class ClaudeApi:
    prefix = "mcp__kandev__"

    def parse_request(self, body, path):
        request = Request(body, body["model"], [tool["name"] for tool in body.get("tools", [])])
        for message in body["messages"]:
            if message["role"] != "user":
                continue
            for block in message["content"] if isinstance(message["content"], list) else []:
                if block["type"] == "tool_result" and block["tool_use_id"].startswith("toolu_search"):
                    request.search_count += 1
                elif block["type"] == "tool_result":
                    request.results.append("\n".join(extract_texts(block.get("content"))))
            request.add_user_message(extract_texts(message["content"]))
        return request

    def build_shell_call(self, command):
        return "Bash", {"command": command}

    def stream_reply(self, reply, request):
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 0}
        message = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": request.model}
        yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
        blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text})] if reply.text else []
        if reply.tool:
            call_id = f"toolu_{'search' if reply.tool == 'ToolSearch' else ''}{reply.id}"
            start = {"type": "tool_use", "id": call_id, "name": reply.tool, "input": {}}
            blocks.append((start, {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}))
        for index, (start, delta) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = "max_tokens" if reply.truncated else "tool_use" if reply.tool else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


class CodexApi:
    prefix = "mcp__kandev."

    def parse_request(self, body, path):
        request = Request(body, body["model"])
        if "format" in (body.get("text") or {}):
            return request  # The request for a title offers tools and quotes the prompt, script included.
        offered_tools = [
            *(body.get("tools") or []),
            *(tool for item in body["input"] for tool in item.get("tools", [])),
        ]
        for tool in offered_tools:
            name = tool.get("name", tool["type"])
            request.tools += [f"{name}.{inner['name']}" for inner in tool.get("tools", [])] or [name]
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                request.results.append("\n".join(extract_texts(item["output"])))
            elif item.get("role") == "user":
                request.add_user_message(extract_texts(item["content"]))
        return request

    def build_shell_call(self, command):
        return "exec_command", {"cmd": command}

    def stream_reply(self, reply, request):
        yield {"type": "response.created", "response": {"id": f"resp_{reply.id}"}}
        if reply.text:
            item = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "content": []}
            content = [{"type": "output_text", "text": reply.text}]
            yield {"type": "response.output_item.added", "item": item}
            yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": reply.text}
            yield {"type": "response.output_item.done", "item": {**item, "content": content}}
        if reply.tool:
            namespace, _, name = reply.tool.rpartition(".")
            item = {"type": "function_call", "call_id": f"call_{reply.id}", "namespace": namespace or None}
            item |= {"name": name, "arguments": json.dumps(reply.arguments)}
            yield {"type": "response.output_item.done", "item": item}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        response = {"id": f"resp_{reply.id}", "usage": {**usage, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}}
        if reply.truncated:
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield {"type": "response.incomplete" if reply.truncated else "response.completed", "response": response}


class GeminiApi:
    prefix = "mcp_kandev_"

    def parse_request(self, body, path):
        tools = [tool["name"] for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]
        request = Request(body, path.rpartition("/")[2].partition(":")[0], tools)
        for parts in (content["parts"] for content in body["contents"] if content["role"] == "user"):
            responses = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
            request.results += [response.get("output") or json.dumps(response) for response in responses]
            request.add_user_message(extract_texts(parts))
        return request

    def build_shell_call(self, command):
        return "run_shell_command", {"command": command}

    def stream_reply(self, reply, request):
        parts = [{"text": reply.text}] if reply.text else []
        if reply.tool:
            parts.append({"functionCall": {"name": reply.tool, "args": reply.arguments}})
        finish = "MAX_TOKENS" if reply.truncated else "STOP"
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
        yield {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
            "usageMetadata": {**usage, "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS},
        }


class OpenCodeApi:
    prefix = "kandev_"

    def parse_request(self, body, path):
        request = Request(body, body["model"], [tool["function"]["name"] for tool in body.get("tools", [])])
        for message in body["messages"]:
            if message["role"] == "tool":
                request.results.append("\n".join(extract_texts(message["content"])))
            elif message["role"] == "user":
                request.add_user_message(extract_texts(message["content"]))
        return request

    def build_shell_call(self, command):
        return "bash", {"command": command, "description": "Run a command"}

    def stream_reply(self, reply, request):
        delta = {"role": "assistant", "content": reply.text}
        if reply.tool:
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            delta["tool_calls"] = [{"index": 0, "id": f"call_{reply.id}", "type": "function", "function": function}]
        finish = "length" if reply.truncated else "tool_calls" if reply.tool else "stop"
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        yield {"id": reply.id, "choices": [{"index": 0, "delta": delta}]}
        yield {"id": reply.id, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}
        yield "[DONE]"


ENDPOINTS = {
    "/v1/messages": ClaudeApi(),
    "/v1/responses": CodexApi(),
    ":streamGenerateContent": GeminiApi(),
    "/v1/chat/completions": OpenCodeApi(),
}
ERRORS = {
    401: ("authentication_error", "UNAUTHENTICATED", "Invalid API key."),
    404: ("not_found_error", "NOT_FOUND", "Not found."),
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED", "Rate limit exceeded."),
    500: ("api_error", "INTERNAL", "Internal server error."),
    503: ("overloaded_error", "UNAVAILABLE", "Overloaded."),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path = self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        model_api = next((model_api for suffix, model_api in ENDPOINTS.items() if path.endswith(suffix)), None)
        if model_api is None:
            return self.send_api_error(404)
        request = model_api.parse_request(json.loads(body), path)
        request.credential = " ".join(self.headers.get(name, "") for name in CREDENTIAL_HEADERS)
        if isinstance(model_api, ClaudeApi) and not request.body.get("stream"):
            return self.send_api_error(404)  # Claude's probe for a model name that it does not know.
        reply = self.server.build_reply(request, model_api)
        if reply.status != 200:
            return self.send_api_error(reply.status, reply.resets_at)
        events = "".join(map(format_server_sent_event, model_api.stream_reply(reply, request)))
        return self.send_text(200, {"Content-Type": "text/event-stream"}, events)

    def send_api_error(self, status, resets_at=0):
        kind, name, message = ERRORS.get(status, ("invalid_request_error", "INVALID_ARGUMENT", "Request refused."))
        error = {"type": kind, "status": name, "code": status, "message": message}
        # OpenCode's retries cannot be turned off, only shortened.
        headers = {"Content-Type": "application/json", "Retry-After-Ms": "10"}
        if resets_at:
            error = {"type": "usage_limit_reached", "message": message, "resets_at": resets_at}
            unified = {"status": "rejected", "reset": resets_at, "representative-claim": "five_hour"}
            headers |= {f"anthropic-ratelimit-unified-{key}": value for key, value in unified.items()}
        self.send_text(status, headers, json.dumps({"type": "error", "error": error}))

    def send_text(self, status, headers, text):
        try:
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(text.encode())}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())
        except ConnectionError:
            pass  # A cancelled or killed agent disconnects while its reply is delayed.

    def log_message(self, format, *args):
        pass


def format_server_sent_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class MockModel(ThreadingHTTPServer):
    """`requests` holds every request that offered tools, oldest first. `side_requests` holds the others."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.side_requests = [], []
        self.failures = Counter()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def token_count(self):
        return len(self.requests) * (INPUT_TOKENS + OUTPUT_TOKENS)

    def build_reply(self, request, model_api):
        if not request.tools:
            self.side_requests.append(request)
            return Reply("Mock title")
        self.requests.append(request)
        source = (SCRIPT_PATTERN.findall(request.prompt) or ["[]"])[-1]
        result_count, text = len(request.results), ""
        for index, (op, *args) in enumerate(
            resolve_conditionals(json.loads(source), SCRIPT_PATTERN.sub("", request.prompt))
        ):
            if result_count:
                result_count -= op in ("call", "tool", "sh")
                continue
            match op, args:
                case "say", [chunk]:
                    text += chunk
                case "wait", [path]:
                    self.wait_for_file(Path(path))
                case "error", [status, *max_failures]:
                    self.failures[source, index] += 1
                    if not max_failures or self.failures[source, index] <= max_failures[0]:
                        return Reply(status=status)
                case "quota", [resets_at]:
                    return Reply(status=429, resets_at=int(resets_at))
                case "limit", []:
                    return Reply(text or "Cut", truncated=True)
                case "sh", [command]:
                    return Reply(text, *model_api.build_shell_call(command))
                case "tool", [name, arguments]:
                    return Reply(text, name, arguments)
                case "call", [canonical_name, arguments]:
                    name = model_api.prefix + canonical_name
                    # Bounded, so that a tool that is really missing gives an error and not a loop.
                    may_search = "ToolSearch" in request.tools and request.search_count <= len(request.results)
                    if name not in request.tools and may_search:
                        return Reply("", "ToolSearch", {"query": canonical_name})
                    return Reply(text, name, arguments)
                case _:
                    return Reply(f"The mock model does not know the op {[op, *args]}.")
        return Reply(text or "Done.")

    def wait_for_file(self, path):
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not path.exists() and time.monotonic() < deadline and not self.closing.wait(0.02):
            pass
