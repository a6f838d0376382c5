"""A scripted server for OpenAI's Chat Completions and Responses APIs, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = "four" * 100
CACHE = {"cached_tokens": 300, "cache_write_tokens": 200}
CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 70,
    "total_tokens": 1070,
    "prompt_tokens_details": CACHE,
}
RESPONSES_USAGE = {
    "input_tokens": 1000,
    "output_tokens": 70,
    "total_tokens": 1070,
    "input_tokens_details": CACHE,
    "output_tokens_details": {"reasoning_tokens": 0},
}


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        # So many replies call the tool `search`, before one answers.
        self.tool_turns = 0
        self.chat_usage = CHAT_USAGE
        # Off, a stream has no usage even when it is asked for.
        self.honours_include_usage = True


@contextlib.contextmanager
def serve():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.01,)).start()
        try:
            yield provider
        finally:
            provider.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(asked)
        head = {
            "id": f"reply-{len(self.server.requests)}",
            "model": asked["model"],
            "service_tier": asked.get("service_tier", "default"),
        }
        if self.path.endswith("/responses"):
            self._send("application/json", json.dumps(head | _response()))
        elif asked.get("stream"):
            chunk = head | {"object": "chat.completion.chunk", "created": 1}
            events = [*(json.dumps(chunk | each) for each in self._chunks(asked)), "[DONE]"]
            self._send("text/event-stream", "".join(f"data: {each}\n\n" for each in events))
        else:
            message, why = self._message()
            choices = [{"index": 0, "message": message, "finish_reason": why}]
            body = {"object": "chat.completion", "created": 1, "usage": self.server.chat_usage}
            self._send("application/json", json.dumps(head | body | {"choices": choices}))

    def _message(self):
        turn = len(self.server.requests)
        if turn > self.server.tool_turns:
            return {"role": "assistant", "content": ANSWER}, "stop"
        function = {"name": "search", "arguments": json.dumps({"query": str(turn)})}
        call = {"index": 0, "id": f"call-{turn}", "type": "function", "function": function}
        return {"role": "assistant", "tool_calls": [call]}, "tool_calls"

    def _chunks(self, asked):
        message, why = self._message()
        yield {"choices": [{"index": 0, "delta": message, "finish_reason": None}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": why}]}
        wanted = (asked.get("stream_options") or {}).get("include_usage")
        if wanted and self.server.honours_include_usage:
            yield {"choices": [], "usage": self.server.chat_usage}

    def _send(self, content_type, text):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


def _response():
    content = [{"type": "output_text", "text": ANSWER, "annotations": []}]
    message = {"id": "m", "type": "message", "role": "assistant", "status": "completed"}
    return {
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": [message | {"content": content}],
        "usage": RESPONSES_USAGE,
    }
