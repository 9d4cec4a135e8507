"""Traces runs as they happen, through whichever SDK the program has set up."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import context, metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.writer import RunWriter
from ampere.projections.otel.meters import meters_of
from ampere.projections.otel.spans import Spans

logger = logging.getLogger("ampere")

_W3C = TraceContextTextMapPropagator()


def current_traceparent(within: Context | None = None) -> str | None:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, within)
    return carrier.get("traceparent")


def context_of(traceparent: str | None) -> Context:
    """One that is malformed is ignored, as the W3C asks."""
    return _W3C.extract({"traceparent": traceparent or ""})


@contextmanager
def continuing(traceparent: str | None) -> Iterator[None]:
    """Make this the trace that published events belong to, unless a span here continues it."""
    here, incoming = trace.get_current_span().get_span_context(), context_of(traceparent)
    theirs = trace.get_current_span(incoming).get_span_context()
    # A remote one is left over from an earlier request on the connection.
    is_continued = here.is_valid and not here.is_remote and theirs.trace_id in (0, here.trace_id)
    token = context.attach(context.get_current() if is_continued else incoming)
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def traced(writer: RunWriter) -> Iterator[None]:
    """One execution of a run. A span cannot outlive its process, so each execution has its own."""
    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    observer = None
    if not all(map(_does_nothing, providers)):
        with _harmless():
            observer = writer.observer = _SpanObserver(writer, *providers)
    try:
        yield
    finally:
        if observer:
            writer.observer = None
            with _harmless():
                observer.spans.close(writer.bus.now())


def _does_nothing(provider: object) -> bool:
    """The API's own stand-ins, until an SDK replaces them."""
    return type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))


@contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("telemetry failed, and the run goes on")


class _SpanObserver:
    def __init__(
        self, writer: RunWriter, tracers: trace.TracerProvider, meters: metrics.MeterProvider
    ) -> None:
        recording = writer.recording
        first = recording.started
        earlier = next((r.traceparent for r in recording.own if r.traceparent), None)
        parent = earlier or (None if first.fork else recording.trigger.traceparent)
        since = writer.bus.now() if recording.own[-1].is_a(builtin.RunResumed) else first.time
        tracer = tracers.get_tracer("ampere")
        self.spans = Spans(tracer, meters_of(meters), recording, context_of(parent), since)
        self._is_on_record = earlier is not None
        self._traceparent = current_traceparent(trace.set_span_in_context(self.spans.span_of(None)))
        for entry in recording.entries.values():
            if entry.end is None:
                self.spans.reopen(entry.start, since)

    def on_record(self, record: Record) -> None:
        # The first lets a later execution join this trace, and the others the runs that they wake.
        if not (self._is_on_record and record.is_a((builtin.CallStarted, builtin.CallEnded))):
            record.traceparent, self._is_on_record = self._traceparent, True
        with _harmless():
            self.spans.feed(record)

    def within(self, call: str) -> AbstractContextManager[object]:
        span = self.spans.span_of(call)
        return trace.use_span(span, record_exception=False, set_status_on_exception=False)
