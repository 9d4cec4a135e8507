"""Ampere's default path, with each reply fetched by litellm from a server on loopback."""

import json
import multiprocessing
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.contenders.ampere_default import Looker, running
from benchmarks.workload import FINAL_ANSWER, RunAll, Workload, measure


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class Script(BaseHTTPRequestHandler):
    """The first part of the path is the number of tool steps."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        step = self.rfile.read(int(self.headers["Content-Length"])).count(b'"tool_call_id"')
        message: dict[str, object] = {"role": "assistant", "content": FINAL_ANSWER}
        if step < int(self.path.split("/")[1]):
            function = {"name": "look_up", "arguments": json.dumps({"step": step})}
            call = {"id": f"call_{step}", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        reply = {
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Script)
    # A process of its own, so that it takes no turns with the contender at the GIL.
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()

    @asynccontextmanager
    async def contender(folder: Path, workload: Workload) -> AsyncIterator[RunAll]:
        agent = Looker(workload)
        url = f"http://127.0.0.1:{server.server_port}/{workload.steps}"
        agent.settings = {"api_base": url, "api_key": "unused"}
        async with running(folder, agent, "openai/gpt-4o-mini") as run_all:
            yield run_all

    measure(contender)
