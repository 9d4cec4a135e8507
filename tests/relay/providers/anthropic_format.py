"""Anthropic's Messages format, with the rules of Claude Sonnet 5.5."""

import hashlib
import json
import re

from tests.relay.providers.server import READ, SOURCE, WRITTEN, Format, require, schemas_in

KEYS = """cache_control max_tokens messages metadata model output_config output_format
    stop_sequences stream system temperature thinking tool_choice tools top_k top_p"""
NOT_ENFORCED = {"maxItems", "maxLength", "maximum", "minLength", "minimum", "oneOf", "prefixItems"}


def signature(request, messages):
    """Thinking is bound to the system prompt, the tools and every message before it."""
    prefix = [request.get("system"), request.get("tools"), messages]
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


class Anthropic(Format):
    model, paths = "anthropic/claude-sonnet-5-5", "/v1/messages"
    variables = "ANTHROPIC_API_BASE", "ANTHROPIC_API_KEY"
    finishes = {
        "length": "max_tokens",
        "refusal": "refusal",
        "filter": "refusal",
        "pause": "pause_turn",
    }

    def check(self, request):
        require(not (unknown := request.keys() - KEYS.split()), f"extra inputs: {unknown}")
        require("max_tokens" in request, "max_tokens is required")
        is_new = request["model"].endswith("5-5")
        if is_new:
            require(not request.keys() & {"temperature", "top_p", "top_k"}, "no sampling")
            forced = request.get("tool_choice", {}).get("type") in ("any", "tool")
            require(not forced, "this model does not support forced tool use")
        self.check_messages(request, is_bound=is_new)
        parts = list(schemas_in(self.schema(request)))
        for part in parts:
            require(
                not part.keys() & NOT_ENFORCED, "the response format has an unsupported keyword"
            )
            is_closed = part.get("additionalProperties") is False
            require(part.get("type") != "object" or is_closed, "additionalProperties must be false")
        for name, part in parts[0].get("$defs", {}).items() if parts else ():
            require(f'/{name}"' not in json.dumps(part), "recursive schemas are not supported")

    def check_messages(self, request, *, is_bound):
        messages, ids, unanswered = request["messages"], set(), []
        for number, message in enumerate(messages):
            require(message["content"], "a message is empty")
            blocks = message["content"]
            answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(answered == unanswered, "each tool_use needs a tool_result right after it")
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            require(not unanswered or "tools" in request, "a history with calls needs `tools`")
            require(all(re.fullmatch(r"[\w-]+", id, re.ASCII) for id in unanswered), "a bad id")
            require(not ids & {*unanswered}, "tool_use ids must be unique")
            ids.update(unanswered)
            for block in blocks:
                require(block.get("text", "x").strip(), "text blocks must be non-empty")
                if block["type"] == "thinking" and is_bound:
                    require(
                        block["signature"] == signature(request, messages[:number]),
                        "Invalid `signature` in `thinking` block. "
                        "The block is bound to a different conversation.",
                    )

    def tools(self, request):
        return {
            t["name"]: t["input_schema"] for t in request.get("tools", ()) if "input_schema" in t
        }

    def schema(self, request):
        enforced = request.get("output_format") or request.get("output_config", {}).get(
            "format", {}
        )
        return enforced.get("schema")

    def is_strict(self, request):
        return bool(self.schema(request))

    def results(self, request):
        blocks = [block for message in request["messages"] for block in message["content"]]
        return [block["content"] for block in blocks if block["type"] == "tool_result"]

    def whole(self, say, request):
        content, turn = [], len(request["messages"])
        if say.thinking:
            signed = signature(request, request["messages"])
            content.append({"type": "thinking", "thinking": say.thinking, "signature": signed})
        if say.search:
            id, found = f"srvtoolu_{turn}", {"type": "web_search_result", "encrypted_content": "e"}
            asked = {"id": id, "name": "web_search", "input": {"query": say.search}}
            content.append({"type": "server_tool_use", **asked})
            content.append(
                {"type": "web_search_tool_result", "tool_use_id": id, "content": [found | SOURCE]}
            )
        if say.text and say.finish != "refusal":
            cited = {"type": "web_search_result_location", "encrypted_index": "i", **SOURCE}
            notes = {"citations": [cited | {"cited_text": ""}]} if say.search else {}
            content.append({"type": "text", "text": say.text, **notes})
        for n, (name, arguments, *_) in enumerate(say.calls):
            id = f"toolu_{turn}_{n}"
            content.append({"type": "tool_use", "id": id, "name": name, "input": arguments})
        refused = {"type": "refusal", "explanation": say.text} if say.finish == "refusal" else None
        return {
            "id": "msg_01",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": self.finishes.get(say.finish, "tool_use" if say.calls else "end_turn"),
            "stop_details": refused,
            "usage": {
                "input_tokens": READ - say.cached,
                "cache_read_input_tokens": say.cached,
                "output_tokens": WRITTEN,
                "output_tokens_details": {"thinking_tokens": say.reasoning},
                "server_tool_use": {"web_search_requests": int(bool(say.search))},
            },
        }

    def events(self, say, request, cutter):
        whole = self.whole(say, request)
        early = {name: count for name, count in whole["usage"].items() if "input" in name}
        begun = {"content": [], "stop_reason": None, "stop_details": None}
        yield {
            "type": "message_start",
            "message": whole | begun | {"usage": early | {"output_tokens": 1}},
        }
        for index, block in enumerate(whole["content"]):
            empty, deltas = {}, []
            for name in block.keys() & {"text", "thinking"}:
                empty = {name: "", "signature": ""} if name == "thinking" else {name: ""}
                deltas = [{"type": f"{name}_delta", name: it} for it in cutter.pieces(block[name])]
            if "signature" in block:
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            if "citations" in block:
                empty["citations"] = []
                deltas.insert(0, {"type": "citations_delta", "citation": block["citations"][0]})
            if "input" in block:
                spelt = json.dumps(
                    block["input"], separators=cutter.habit((", ", ": "), (",", ":"))
                )
                pieces = ["", *cutter.pieces(spelt if block["input"] else "")]
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from cutter.habit([], [{"type": "ping"}])
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {name: whole[name] for name in ("stop_reason", "stop_details")}
        yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
        yield {"type": "message_stop"}
