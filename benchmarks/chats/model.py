"""A model in OpenAI's chat format: a word at once, and then one every 50 ms.

It is a bare protocol, so that 10,000 chunks a second leave the processor to the server under test.
"""

import asyncio
import json
import re

PAUSE_SECONDS = 0.05


def words(count: int) -> list[str]:
    return [f"word{number} " for number in range(count)]


def _chunk(data: object) -> bytes:
    line = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(line), line)


def _chunks(count: int) -> list[bytes]:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}

    def choice(finish: str | None, **delta: str) -> bytes:
        return _chunk(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    usage = {"prompt_tokens": 500, "completion_tokens": count, "total_tokens": 500 + count}
    chunks = [choice(None, content=word) for word in words(count)]
    status = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
    status += b"Transfer-Encoding: chunked\r\n\r\n"
    chunks[0] = status + choice(None, role="assistant") + chunks[0]
    chunks[-1] += choice("stop") + _chunk(head | {"choices": [], "usage": usage})
    chunks[-1] += _chunk("[DONE]") + b"0\r\n\r\n"
    return chunks


async def start(count: int) -> asyncio.Server:
    chunks, loop = _chunks(count), asyncio.get_running_loop()

    class Model(asyncio.Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:
            self.transport, self.unread = transport, b""

        def data_received(self, data: bytes) -> None:
            self.unread += data
            head, is_whole, body = self.unread.partition(b"\r\n\r\n")
            if is_whole and len(body) >= int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
                self.unread = b""
                self.send(0, loop.time())

        def send(self, index: int, began: float) -> None:
            if index < count and not self.transport.is_closing():
                self.transport.write(chunks[index])
                loop.call_at(began + (index + 1) * PAUSE_SECONDS, self.send, index + 1, began)

    return await loop.create_server(Model, "127.0.0.1", 0, backlog=2048)
