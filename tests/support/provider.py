"""An OpenAI-compatible server on loopback, as strict about requests as the real ones."""

import json
from dataclasses import dataclass, field

from tests.support.loopback import QuietHandler, Server

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


@dataclass
class Status:
    code: int
    message: str = "trouble"
    headers: dict = field(default_factory=dict)
    name: str | None = None


@dataclass
class Pieces:
    """Streams these, and then hangs, cuts the connection, or ends as it should."""

    texts: list
    then: str = "hang"


def calls(*pairs, **extra):
    listed = [
        {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(pairs)
    ]
    return {"content": None, "tool_calls": listed, **extra}


class Provider(Server):
    key = "sk-loopback-0123456789abcdef"

    def __init__(self):
        super().__init__(Handler)
        self.url += "/v1"
        self.replies = []
        self.requests = []


def fault_in(messages):
    unanswered = set()
    for message in messages:
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return "a tool call has no result"
        for call in message.get("tool_calls") or ():
            unanswered.add(call["id"])
            try:
                json.loads(call["function"]["arguments"]).keys()
            except (ValueError, AttributeError):
                return "a tool call's arguments are not a JSON object"
    return None


class Handler(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.authorization = self.headers["Authorization"]
        fault = fault_in(request.get("messages", ()))
        reply = Status(400, fault) if fault else self.server.replies.pop(0)
        reply = {"content": reply} if isinstance(reply, str) else reply
        if isinstance(reply, Status):
            error = {"message": reply.message, "code": reply.name}
            self.send_json(reply.code, {"error": error}, reply.headers)
        elif "input" in request:
            data = [
                {"index": n, "embedding": reply(text)} for n, text in enumerate(request["input"])
            ]
            self.send_json(200, {"data": data, "model": request["model"], "usage": USAGE})
        elif request.get("stream"):
            self.send_stream(request, reply)
        elif isinstance(reply, Pieces):
            self.server.closing.wait()
        else:
            message = {"role": "assistant", **(reply or {})}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}] if reply else []
            usage = message.pop("usage", USAGE)
            self.send_json(200, self.body(request, "chat.completion", choices, usage=usage))

    def body(self, request, kind, choices, **more):
        return {
            "id": "c1",
            "object": kind,
            "created": 1,
            "model": request["model"],
            "choices": choices,
            **more,
        }

    def send_json(self, code, body, headers=None):
        data = json.dumps(body).encode()
        self.send_response(code)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def send_stream(self, request, reply):
        def send(data):
            line = f"data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

        def chunk(delta, finish=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            send(json.dumps(self.body(request, "chat.completion.chunk", [choice])))

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if isinstance(reply, Pieces):
            for text in reply.texts:
                chunk({"content": text})
            if reply.then == "hang":
                self.server.closing.wait()
            if reply.then != "end":
                self.close_connection = True
                return
            reply = {"content": ""}
        if "refusal" in reply:
            chunk({"role": "assistant", "refusal": reply["refusal"]})
        text = reply["content"] or ""
        for start in range(0, len(text), 4):
            chunk({"role": "assistant", "content": text[start : start + 4]})
        for index, call in enumerate(reply.get("tool_calls", ())):
            chunk({"role": "assistant", "tool_calls": [{"index": index, **call}]})
        chunk({}, "tool_calls" if "tool_calls" in reply else "stop")
        send(json.dumps(self.body(request, "chat.completion.chunk", [], usage=USAGE)))
        send("[DONE]")
        self.wfile.write(b"0\r\n\r\n")
