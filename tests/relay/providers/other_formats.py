"""Gemini's format and Ollama's, which litellm translates."""

import json

from tests.relay.providers.server import READ, SOURCE, WRITTEN, Format, require


class Gemini(Format):
    model, paths = "gemini/gemini-3.5-flash-lite", (":generateContent", ":streamGenerateContent")
    variables = "GEMINI_API_BASE", "GEMINI_API_KEY"
    finishes = {"length": "MAX_TOKENS", "filter": "SAFETY", "refusal": "PROHIBITED_CONTENT"}

    def is_stream(self, path, request):
        return "streamGenerateContent" in path

    def check(self, request):
        for content in request["contents"]:
            calls = [
                part for part in content["parts"] if part.keys() & {"functionCall", "function_call"}
            ]
            require(not calls or calls[0].get("thoughtSignature"), "a call lacks its signature")

    def tools(self, request):
        groups = (tool.get("functionDeclarations", ()) for tool in request.get("tools", ()))
        return {f["name"]: f["parametersJsonSchema"] for group in groups for f in group}

    def schema(self, request):
        return request.get("generationConfig", {}).get("response_json_schema")

    def is_strict(self, request):
        return bool(self.schema(request))

    def results(self, request):
        parts = [part for content in request["contents"] for part in content["parts"]]
        found = [
            part["function_response"]["response"] for part in parts if "function_response" in part
        ]
        return [response.get("content", response) for response in found]

    def parts(self, say, cut):
        parts = [{"text": piece, "thought": True} for piece in cut(say.thinking)]
        parts += [{"text": piece} for piece in cut(say.text * (say.finish != "refusal"))]
        calls = [{"functionCall": {"name": call[0], "args": call[1]}} for call in say.calls]
        return parts + [call | {"thoughtSignature": "c2lnbmVk"} for call in calls[:1]] + calls[1:]

    def whole(self, say, request, parts=None):
        parts = self.parts(say, lambda text: [text] * bool(text)) if parts is None else parts
        candidate = {"index": 0, "finishReason": self.finishes.get(say.finish, "STOP")}
        if parts:
            candidate["content"] = {"role": "model", "parts": parts}
        if say.search:
            web = {"uri": SOURCE["url"], "title": SOURCE["title"]}
            grounds = {"webSearchQueries": [say.search], "groundingChunks": [{"web": web}]}
            candidate["groundingMetadata"] = grounds
        usage = {
            "promptTokenCount": READ,
            "cachedContentTokenCount": say.cached,
            "candidatesTokenCount": WRITTEN - say.reasoning,
            "thoughtsTokenCount": say.reasoning,
            "totalTokenCount": READ + WRITTEN,
        }
        return {"candidates": [candidate], "usageMetadata": usage}

    def events(self, say, request, cutter):
        parts = self.parts(say, cutter.pieces)
        last = cutter.habit(parts[-1:], [])
        for part in parts[: len(parts) - len(last)]:
            yield {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
        yield self.whole(say, request, last or [{"text": ""}] * bool(parts))


class Ollama(Format):
    model, paths = "ollama_chat/qwen3", "/api/chat"  # a lookup elsewhere would block the loop
    variables = "OLLAMA_API_BASE", "OLLAMA_API_KEY"
    stream_type = "application/x-ndjson"

    def check(self, request):
        calls = [call for message in request["messages"] for call in message.get("tool_calls", ())]
        require(all(isinstance(c["function"]["arguments"], dict) for c in calls), "not an object")

    def tools(self, request):
        """It drops a reference from a parameter."""
        functions = [tool["function"] for tool in request.get("tools", ())]
        return {
            f["name"]: f["parameters"]
            | {
                "properties": {
                    k: {} if "$ref" in v else v for k, v in f["parameters"]["properties"].items()
                }
            }
            for f in functions
        }

    def schema(self, request):
        return request.get("format")

    def is_strict(self, request):
        return bool(self.schema(request))

    def results(self, request):
        return [m["content"] for m in request["messages"] if m["role"] == "tool"]

    def chunk(self, **said):
        message = {"role": "assistant", "content": "", **{k: v for k, v in said.items() if v}}
        return {
            "model": "qwen3",
            "created_at": "2026-01-01T00:00:00Z",
            "message": message,
            "done": False,
        }

    def calls(self, say):
        return [{"function": {"name": call[0], "arguments": call[1]}} for call in say.calls]

    def ending(self, say):
        counts = {"prompt_eval_count": READ, "eval_count": WRITTEN}
        return {"done": True, "done_reason": say.finish, **counts}

    def whole(self, say, request):
        said = self.chunk(content=say.text, thinking=say.thinking, tool_calls=self.calls(say))
        return said | self.ending(say)

    def events(self, say, request, cutter):
        yield from (self.chunk(thinking=piece) for piece in cutter.pieces(say.thinking))
        yield from (self.chunk(content=piece) for piece in cutter.pieces(say.text))
        calls = self.calls(say)
        yield from (self.chunk(tool_calls=it) for it in cutter.habit([[c] for c in calls], [calls]))
        yield self.chunk() | self.ending(say)

    def framed(self, events, cutter):
        return [json.dumps(event) + "\n" for event in events]
