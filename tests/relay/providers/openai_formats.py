"""OpenAI's chat and Responses formats, with the habits of the servers that copy them."""

import itertools
import json

from tests.relay.providers.server import READ, SOURCE, WRITTEN, Format, require, schemas_in

CHAT_KEYS = """frequency_penalty max_completion_tokens max_tokens messages model n
    parallel_tool_calls presence_penalty reasoning_effort response_format seed service_tier stop
    stream stream_options temperature tool_choice tools top_p user verbosity"""
RESPONSES_KEYS = """include input instructions max_output_tokens model parallel_tool_calls reasoning
    service_tier store stream temperature text tool_choice tools top_p user"""


class OpenAI(Format):
    variables = "OPENAI_API_BASE", "OPENAI_API_KEY"

    def check(self, request):
        require(not (unknown := request.keys() - self.keys.split()), f"unknown: {unknown}")
        require("tools" in request or "tool_choice" not in request, "tool_choice needs tools")
        if request["model"].startswith("gpt-6"):
            effort = request.get("reasoning_effort") or request.get("reasoning", {}).get("effort")
            require(effort == "none" or not request.keys() & {"temperature", "top_p"}, "sampling")
            require(not request.keys() & {"max_tokens", "stop", "presence_penalty"}, "unsupported")
        for parameters in self.tools(request).values():
            require(parameters["type"] == "object" and "properties" in parameters, "not an object")
            arrays = [part for part in schemas_in(parameters) if part.get("type") == "array"]
            require(all("items" in array for array in arrays), "array schema missing items")
        if self.is_strict(request):
            for part in schemas_in(self.schema(request)):
                require(not part.keys() & {"default", "oneOf", "prefixItems"}, "not strict")
                if part.get("type") == "object":
                    require(part.get("additionalProperties") is False, "an open object")
                    require(part["required"] == list(part["properties"]), "an optional field")

    def schema(self, request):
        return self.response_format(request).get("schema")

    def is_strict(self, request):
        return self.response_format(request).get("strict", False)


class Chat(OpenAI):
    model, paths, keys = "openai/gpt-4.1", "/chat/completions", CHAT_KEYS
    finishes = {"length": "length", "filter": "content_filter"}

    def check(self, request):
        super().check(request)
        unanswered = []
        for message in request["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in unanswered, "a result of no call")
                unanswered.remove(message["tool_call_id"])
                continue
            require(not unanswered, "a call has no result")
            require("thinking_blocks" not in message, "an unknown field")
            unanswered = [call["id"] for call in message.get("tool_calls", ())]
            require(all(0 < len(id) <= 40 for id in unanswered), "a bad id")
            require(len({*unanswered}) == len(unanswered), "an id twice")

    def tools(self, request):
        functions = [tool["function"] for tool in request.get("tools", ()) if "function" in tool]
        return {function["name"]: function["parameters"] for function in functions}

    def response_format(self, request):
        return request.get("response_format", {}).get("json_schema", {})

    def results(self, request):
        return [m["content"] for m in request["messages"] if m["role"] == "tool"]

    def whole(self, say, request):
        message = {"role": "assistant", "content": say.text or None}
        if say.finish == "refusal":
            message |= {"content": None, "refusal": say.text}
        if say.thinking:
            message["reasoning_content"] = say.thinking
        if say.search:
            cited = SOURCE | {"start_index": 0, "end_index": 1}
            message["annotations"] = [{"type": "url_citation", "url_citation": cited}]
        if say.calls:
            message["tool_calls"] = [
                {
                    "id": id[0] if id else f"call_{len(request['messages'])}_{n}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for n, (name, arguments, *id) in enumerate(say.calls)
            ]
        finish = self.finishes.get(say.finish, "tool_calls" if say.calls else "stop")
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "service_tier": request.get("service_tier", "default"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": READ,
                "completion_tokens": WRITTEN,
                "total_tokens": READ + WRITTEN,
                "prompt_tokens_details": {"cached_tokens": say.cached},
                "completion_tokens_details": {"reasoning_tokens": say.reasoning},
            },
        }

    def events(self, say, request, cutter):
        whole = self.whole(say, request)
        (choice,), usage = whole.pop("choices"), whole.pop("usage")
        head, said = whole | {"object": "chat.completion.chunk"}, choice["message"]
        reasoning = cutter.habit("reasoning_content", "reasoning")
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{reasoning: piece} for piece in cutter.pieces(say.thinking)]
        for name in ("content", "refusal"):
            deltas += [{name: piece} for piece in cutter.pieces(said.get(name))]
        deltas += [{"annotations": said["annotations"]}] if say.search else []
        deltas += [{"tool_calls": each} for each in call_pieces(said.get("tool_calls", ()), cutter)]
        deltas += cutter.habit([{}], [])  # the ending may come with the last piece
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices[-1]["finish_reason"] = choice["finish_reason"]
        chunks = [head | {"choices": [each]} for each in choices]
        if cutter.habit(True, False):
            chunks.append(head | {"choices": []})
        chunks[-1]["usage"] = usage
        return [*chunks, "[DONE]"]


def call_pieces(calls, cutter):
    """The `tool_calls` of each chunk."""
    numbering = cutter.habit("from 0", "from 1", "all 0", "none")
    ids, names = cutter.habit("first", "every", "none", "empty"), cutter.habit("first", "every")
    streams = []
    for number, call in enumerate(calls):
        index = {"from 0": number, "from 1": number + 1, "all 0": 0}.get(numbering)
        name, arguments = call["function"].values()
        parts = cutter.habit(["", *cutter.pieces(arguments)], cutter.pieces(arguments), [arguments])
        streams.append(stream := [])
        for part in parts:
            piece = {"function": {"arguments": part}} | ({} if index is None else {"index": index})
            if not stream or names == "every":
                piece["function"]["name"], piece["type"] = name, "function"
            if ids in ("every", "empty") or (ids == "first" and not stream):
                piece["id"] = "" if ids == "empty" else call["id"]
            stream.append(piece)
    if numbering.startswith("from") and cutter.habit(False, True):
        return [[*filter(None, together)] for together in itertools.zip_longest(*streams)]
    return [[piece] for stream in streams for piece in stream]


class Responses(OpenAI):
    model, paths, keys = "openai/responses/gpt-6-luna", "/responses", RESPONSES_KEYS

    def check(self, request):
        super().check(request)
        called, answered = [], []
        for item in request["input"]:
            if item.get("type") == "reasoning":
                is_known = request.get("store", True) or item.get("encrypted_content")
                require(is_known, "items are not persisted when `store` is false")
            if "call_id" in item:
                (called if "name" in item else answered).append(item["call_id"])
        require(called == answered, "no tool output found for a function call")

    def tools(self, request):
        """It makes a function strict unless told not to, and then every argument is required."""
        functions = [tool for tool in request.get("tools", ()) if tool["type"] == "function"]
        return {
            tool["name"]: tool["parameters"]
            | (
                {}
                if tool.get("strict") is False
                else {"required": [*tool["parameters"]["properties"]]}
            )
            for tool in functions
        }

    def response_format(self, request):
        return request.get("text", {}).get("format", {})

    def results(self, request):
        return [item["output"] for item in request["input"] if "output" in item]

    def whole(self, say, request):
        def message(part, phase):
            return {"type": "message", "role": "assistant", "phase": phase, "content": [part]}

        def text(words, notes=()):
            return {"type": "output_text", "text": words, "annotations": list(notes)}

        output, (summary, bar, commentary) = [], say.thinking.partition("|")
        if summary:
            sealed = (
                "sealed" if "reasoning.encrypted_content" in request.get("include", ()) else None
            )
            parts = [{"type": "summary_text", "text": summary}]
            output.append({"type": "reasoning", "summary": parts, "encrypted_content": sealed})
        if bar:  # what follows a bar is commentary
            output.append(message(text(bar + commentary), "commentary"))
        if say.search:
            action = {"type": "search", "query": say.search}
            output.append({"type": "web_search_call", "action": action})
        if say.finish == "refusal":
            output.append(message({"type": "refusal", "refusal": say.text}, "final_answer"))
        elif say.text:
            cited = {"type": "url_citation", "start_index": 0, "end_index": 1, **SOURCE}
            output.append(message(text(say.text, [cited] * bool(say.search)), "final_answer"))
        for n, (name, arguments, *id) in enumerate(say.calls):
            call = {"call_id": id[0] if id else f"call_{len(request['input'])}_{n}", "name": name}
            output.append({"type": "function_call", **call, "arguments": json.dumps(arguments)})
        why = {"length": "max_output_tokens", "filter": "content_filter"}.get(say.finish)
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": request["model"],
            "status": "incomplete" if why else "completed",
            "incomplete_details": why and {"reason": why},
            "output": [
                {"id": f"it_{n}", "status": "completed"} | it for n, it in enumerate(output)
            ],
            "usage": {
                "input_tokens": READ,
                "output_tokens": WRITTEN,
                "total_tokens": READ + WRITTEN,
                "input_tokens_details": {"cached_tokens": say.cached},
                "output_tokens_details": {"reasoning_tokens": say.reasoning},
            },
        }

    def events(self, say, request, cutter):
        whole = self.whole(say, request)
        begun = whole | {"status": "in_progress", "output": [], "usage": None}
        events = [("created", {"response": begun})]
        for index, item in enumerate(whole["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            kind, text, empty = "function_call_arguments", item.get("arguments"), {"arguments": ""}
            if item["type"] == "reasoning":
                kind, text, empty = (
                    "reasoning_summary_text",
                    item["summary"][0]["text"],
                    {"summary": []},
                )
            elif item["type"] == "message":
                (part,) = item["content"]
                kind, text, empty = (
                    part["type"],
                    part.get("text", part.get("refusal")),
                    {"content": []},
                )
            events.append(("output_item.added", {"output_index": index, "item": item | empty}))
            place |= {"content_index": 0, "summary_index": 0}
            events += [(f"{kind}.delta", place | {"delta": piece}) for piece in cutter.pieces(text)]
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append((whole["status"], {"response": cutter.habit(whole, whole | {"output": []})}))
        return [
            {"type": f"response.{kind}", "sequence_number": number, **fields}
            for number, (kind, fields) in enumerate(events)
        ]
