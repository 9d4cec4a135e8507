"""The token and duration metrics."""

from functools import lru_cache

from opentelemetry.metrics import Histogram, MeterProvider

from ampere.projections.otel.conventions import Attributes

_CALL_SECONDS = [0.01 * 2**n for n in range(14)]
_RUN_SECONDS = [0.1 * 2**n for n in range(13)]
_TOKENS = [4.0**n for n in range(14)]

_INFERENCE = "gen_ai.client.inference"
_SIDES = ("input", "output")
# Each of these has few values, as a metric's attributes must.
_DIMENSIONS = {
    "chat": ("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model"),
    "execute_tool": ("gen_ai.agent.name", "gen_ai.tool.name", "gen_ai.tool.type"),
    "invoke_agent": ("gen_ai.agent.name",),
}


class Meters:
    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter("ampere")

        def histogram(name: str, unit: str, buckets: list[float]) -> Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        self._durations = {
            "chat": histogram(f"{_INFERENCE}.duration", "s", _CALL_SECONDS),
            "execute_tool": histogram("gen_ai.execute_tool.duration", "s", _CALL_SECONDS),
            "invoke_agent": histogram("gen_ai.invoke_agent.duration", "s", _RUN_SECONDS),
        }
        self._tokens = {
            side: (
                histogram(f"{_INFERENCE}.operation.{side}_tokens", "{token}", _TOKENS),
                meter.create_counter(f"{_INFERENCE}.usage.{side}_tokens", "{token}"),
            )
            for side in _SIDES
        }

    def measure(self, span: Attributes, seconds: float) -> None:
        """Record an operation that has ended, from its span's attributes."""
        operation = span.get("gen_ai.operation.name")
        if operation not in _DIMENSIONS:
            return
        which = {name: span[name] for name in _DIMENSIONS[operation]}
        with_error = which | ({"error.type": span["error.type"]} if "error.type" in span else {})
        self._durations[operation].record(seconds, with_error)
        for side, (each, total) in self._tokens.items() if operation == "chat" else ():
            each.record(tokens := span.get(f"gen_ai.usage.{side}_tokens", 0), with_error)
            if tokens:
                total.add(tokens, which | {"gen_ai.token.modality": "unknown"})


meters_of = lru_cache(maxsize=1)(Meters)
