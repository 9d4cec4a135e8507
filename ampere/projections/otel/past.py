"""Sends runs from the log to an OTLP receiver. This module needs the extra `otel`."""

import hashlib
import itertools
import os
from collections.abc import Iterable

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events.builtin import CallEnded, CallStarted
from ampere.bus.storage.log import Log
from ampere.errors import AmpereError, UsageError
from ampere.journal.recording import Recording
from ampere.projections.otel.conventions import captures_content
from ampere.projections.otel.live import context_of
from ampere.projections.otel.spans import Spans


def send_runs(log: Log, runs: Iterable[str], endpoint: str | None) -> int:
    """Returns the number of spans. Ids derive from the log, so sending again gives the same."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        raise UsageError("OTEL_SDK_DISABLED is true, so nothing would be sent")
    ids, outbox = _Ids(), _Outbox(endpoint)
    named = "OTEL_SERVICE_NAME" in os.environ or "service.name=" in os.environ.get(
        "OTEL_RESOURCE_ATTRIBUTES", ""
    )
    resource = Resource.create({} if named else {"service.name": "ampere"})
    provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=ids)
    provider.add_span_processor(outbox)
    for run in runs:
        recording = Recording.load(log, run)
        first = recording.started
        ids.start(first)
        parent = context_of(_parent_of(log, first))
        spans = Spans(provider.get_tracer("ampere"), None, recording, parent, first.time)
        ended = {record.call for record in recording.inherited if record.is_a(CallEnded)}
        for record in recording.inherited:
            if record.is_a(CallStarted) and record.call not in ended:
                spans.reopen(record, first.time)
        for record in recording.own:
            spans.feed(record)
        spans.close(recording.own[-1].time)
    outbox.send()
    return outbox.sent


def _parent_of(log: Log, first: Record) -> str | None:
    """The span of the run that woke this one, or else the trace its trigger was published in."""
    trigger = None if first.fork else log.get(first.cause or "")
    if trigger is None or trigger.run is None:
        return trigger.traceparent if trigger else None
    waker = log.first(RUN + trigger.run)
    if waker is None:  # it has been pruned
        return trigger.traceparent
    above = _parent_of(log, waker)
    trace_id = above.split("-")[1] if above else f"{_trace_id(waker):032x}"
    return f"00-{trace_id}-{_number(f'{waker.id} 0', 8):016x}-01"


def _trace_id(first: Record) -> int:
    # With its time, since two logs that are given the same event id share the run's id.
    return _number(f"{first.id} {first.time}", 16)


def _number(text: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=size).digest())


class _Ids(IdGenerator):
    def start(self, first: Record) -> None:
        self._first, self._count = first, itertools.count()

    def generate_trace_id(self) -> int:
        return _trace_id(self._first)

    def generate_span_id(self) -> int:
        return _number(f"{self._first.id} {next(self._count)}", 8)


class _Outbox(SpanProcessor):
    """The SDK's batching drops spans when it falls behind, and keeps a failure to itself."""

    def __init__(self, endpoint: str | None) -> None:
        self.sent = 0
        self._exporter = OTLPSpanExporter(endpoint)
        self._batch: list[ReadableSpan] = []
        self._batch_size = 16 if captures_content() else 512

    def on_end(self, span: ReadableSpan) -> None:
        self._batch.append(span)
        if len(self._batch) == self._batch_size:
            self.send()

    def send(self) -> None:
        if self._batch and self._exporter.export(self._batch) is not SpanExportResult.SUCCESS:
            raise AmpereError(f"the OTLP receiver took {self.sent:,} spans, and no more")
        self.sent += len(self._batch)
        self._batch = []
