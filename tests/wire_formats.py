"""Servers on loopback that speak as Anthropic, Gemini and Ollama do.

A reply is a text, or a tool's name with its arguments. Each dialect also reads a request.
"""

import json

from tests.loopback import QuietHandler, Server

READ, WRITTEN = 100, 20


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


class Anthropic:
    model = "anthropic/claude-sonnet-4-5"
    variables = "ANTHROPIC_API_BASE", "ANTHROPIC_API_KEY"

    def is_stream(self, path, request):
        assert path == "/v1/messages"
        return request.get("stream")

    def tools(self, request):
        return {tool["name"]: tool["input_schema"] for tool in request["tools"]}

    def result(self, request):
        asked, answered = (message["content"][-1] for message in request["messages"][-2:])
        assert (answered["type"], answered["tool_use_id"]) == ("tool_result", asked["id"])
        return answered["content"]

    def schema(self, request):
        return (request.get("output_format") or request["output_config"]["format"])["schema"]

    def whole(self, reply):
        if isinstance(reply, str):
            block, stop = {"type": "text", "text": reply}, "end_turn"
        else:
            block = {"type": "tool_use", "id": "toolu_01", "name": reply[0], "input": reply[1]}
            stop = "tool_use"
        usage = {"input_tokens": READ, "output_tokens": WRITTEN}
        head = {"id": "msg_01", "type": "message", "role": "assistant", "model": "claude"}
        return head | {"content": [block], "stop_reason": stop, "usage": usage}

    def stream(self, reply):
        whole = self.whole(reply)
        if isinstance(reply, str):
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(reply)]
        else:
            empty, parts = {"input": {}}, pieces(json.dumps(reply[1]))
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        usage = {"input_tokens": READ, "output_tokens": 1}
        start = whole | {"content": [], "stop_reason": None, "usage": usage}
        end = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": WRITTEN}}
        for kind, fields in [
            ("message_start", {"message": start}),
            ("content_block_start", {"index": 0, "content_block": whole["content"][0] | empty}),
            *(("content_block_delta", {"index": 0, "delta": delta}) for delta in deltas),
            ("content_block_stop", {"index": 0}),
            ("message_delta", end),
            ("message_stop", {}),
        ]:
            yield f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n"


class Gemini:
    model = "gemini/gemini-2.5-flash"
    variables = "GEMINI_API_BASE", "GEMINI_API_KEY"
    signature = "c2lnbmVk"

    def is_stream(self, path, request):
        method = path.partition("/models/gemini-2.5-flash:")[2].partition("?")[0]
        return {"generateContent": False, "streamGenerateContent": True}[method]

    def tools(self, request):
        (declared,) = request["tools"][0].values()
        return {f["name"]: f.get("parameters") or f["parametersJsonSchema"] for f in declared}

    def result(self, request):
        asked, answered = (content["parts"][-1] for content in request["contents"][-2:])
        assert asked["thoughtSignature"] == self.signature  # without it, the call is refused
        (response,) = answered.values()
        return response["response"]["content"]

    def schema(self, request):
        config = request["generationConfig"]
        assert config["response_mime_type"] == "application/json"
        return config.get("response_json_schema") or config["response_schema"]

    def whole(self, reply, last=True):
        part = {"text": reply}
        if not isinstance(reply, str):
            call = {"name": reply[0], "args": reply[1]}
            part = {"functionCall": call, "thoughtSignature": self.signature}
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0}
        if not last:
            return {"candidates": [candidate]}
        usage = {"promptTokenCount": READ, "candidatesTokenCount": WRITTEN}
        return {
            "candidates": [candidate | {"finishReason": "STOP"}],
            "usageMetadata": usage | {"totalTokenCount": READ + WRITTEN},
        }

    def stream(self, reply):
        parts = pieces(reply) if isinstance(reply, str) else [reply]
        for number, part in enumerate(parts, 1):
            yield f"data: {json.dumps(self.whole(part, number == len(parts)))}\r\n\r\n"


class Ollama:
    model = "ollama_chat/qwen3"
    variables = "OLLAMA_API_BASE", "OLLAMA_API_KEY"

    def is_stream(self, path, request):
        assert path == "/api/chat"
        return request.get("stream", True)

    def tools(self, request):
        return {t["function"]["name"]: t["function"]["parameters"] for t in request["tools"]}

    def result(self, request):
        asked, answered = request["messages"][-2:]
        assert isinstance(asked["tool_calls"][0]["function"]["arguments"], dict)
        assert answered["role"] == "tool"
        return answered["content"]

    def schema(self, request):
        return request["format"]

    def whole(self, reply, last=True):
        message = {"role": "assistant", "content": reply}
        if not isinstance(reply, str):
            call = {"function": {"name": reply[0], "arguments": reply[1]}}
            message |= {"content": "", "tool_calls": [call]}
        end = {"done_reason": "stop", "prompt_eval_count": READ, "eval_count": WRITTEN}
        body = {"model": "qwen3", "created_at": "2026-01-01T00:00:00Z", "message": message}
        return body | {"done": last} | (end if last else {})

    def stream(self, reply):
        for part in pieces(reply) if isinstance(reply, str) else [reply]:
            yield json.dumps(self.whole(part, last=False)) + "\n"
        yield json.dumps(self.whole("")) + "\n"


class Speaker(Server):
    def __init__(self, dialect):
        super().__init__(Handler)
        self.dialect, self.replies, self.requests, self.lookups = dialect, [], [], 0


class Handler(QuietHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        dialect, kind = self.server.dialect, "application/json"
        if self.path == "/api/show":
            self.server.lookups += 1
            lines = [json.dumps({"template": "{{ .Tools }}", "capabilities": ["tools"]})]
        else:
            self.server.requests.append(request)
            reply = self.server.replies.pop(0)
            if dialect.is_stream(self.path, request):
                lines = dialect.stream(reply)
                kind = "application/x-ndjson" if self.path == "/api/chat" else "text/event-stream"
            else:
                lines = [json.dumps(dialect.whole(reply))]
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        for line in lines:
            self.wfile.write(line.encode())
