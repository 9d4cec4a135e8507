"""Tools as people write them, and answers as models do."""

import collections
import functools
import itertools
import sqlite3
import threading
import types
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction

import numpy
import pytest
from pydantic import BaseModel

from ampere import Agent, Context, Event, Limits, UsageError, tool
from ampere.testing import ToolCall
from tests.support.shop import Said, planning, run_once, using


async def called(function, arguments=None, name=None, **options):
    """The tool's call, and the schema that the model was shown."""
    call = ToolCall(name or function.__name__, {} if arguments is None else arguments)
    run, trace, requests = await run_once(using(tools=[function]), [call, "ok"], **options)
    assert run.status == "completed", run.reason
    return trace.tool_calls[0], requests[0].tools[0]


# Generators


def rows():
    with closing(sqlite3.connect(":memory:")) as db:  # which only its own thread may use
        yield from db.execute("SELECT 1 UNION SELECT 2")


async def rows_in_time():
    for row in ([1], [2]):
        yield row


async def lazy_rows():
    return map(lambda n: [n], (1, 2))  # noqa: C417


def one_row_reused():
    row = [0]
    for row[0] in (1, 2):
        yield row


@pytest.mark.parametrize("function", [rows, rows_in_time, lazy_rows, one_row_reused])
async def test_a_generator_gives_a_list(function):
    assert (await called(function))[0].result == [[1], [2]]


def failing():
    yield 1
    raise KeyError("missing")


async def failing_in_time():
    yield 1
    raise KeyError("missing")


def failing_inside():
    return {"rows": failing()}


@pytest.mark.parametrize("function", [failing, failing_in_time, failing_inside])
async def test_a_generators_error_is_the_tools(function):
    call, _ = await called(function)
    assert (call.status, "KeyError: 'missing'" in call.result) == ("error", True)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"rows": rows}])
async def test_a_generator_that_blocks_is_timed_out(wrap):
    def stuck():
        yield released.wait()

    @tool(timeout=0.05, read_only=True)
    async def read():
        return wrap(stuck())

    released = threading.Event()
    assert (await called(read))[0].result == "read timed out after 0.05 s"
    released.set()


async def test_a_generator_that_never_ends_is_stopped_by_name():
    def count():
        yield from itertools.count()

    call, _ = await called(count, limits=Limits(event_bytes=10_000))
    assert call.result == "it yields too much; Limits.event_bytes is 10,000"


async def test_a_hook_gets_a_generators_items_as_their_type():
    def slots() -> Iterator[Slot]:
        yield Slot(hour=9)

    run, *_ = await run_once(planning(lambda ctx: ctx.use(slots), tools=[slots]))
    assert run.output == str([Slot(hour=9)])


# Partials


def tide(token: str, port: str, unit: str = "m") -> str:
    """The tide at a port."""
    return f"{token} {port} {unit}"


@pytest.mark.parametrize(
    "bound",
    [
        functools.partial(tide, "mine"),
        functools.partial(tide, token="mine"),
        functools.update_wrapper(functools.partial(tide, "mine"), tide),
        functools.partial(tool(read_only=True)(functools.partial(tide, token="mine"))),
    ],
)
async def test_a_partial_keeps_its_bound_arguments_hidden_and_fixed(bound):
    call, schema = await called(bound, {"port": "Oslo"}, "tide")
    assert (call.result, schema.description) == ("mine Oslo m", "The tide at a port.")
    assert list(schema.parameters["properties"]) == ["port", "unit"] and "mine" not in str(schema)
    forced, _ = await called(bound, {"port": "Oslo", "token": "theirs"}, "tide")
    assert forced.result.startswith("bad arguments for tide: token")


async def test_a_partial_keeps_its_functions_rules_and_they_see_what_is_bound():
    @tool(approval=lambda account, amount: account == "main" and amount > 5)
    def pay(account: str, amount: int) -> str:
        return "paid"

    agent = using(tools=[functools.partial(pay, "main")])
    runs = [(await run_once(agent, [ToolCall("pay", {"amount": n}), "ok"]))[0] for n in (1, 9)]
    assert [run.status for run in runs] == ["completed", "waiting"]


async def test_what_is_bound_may_be_of_any_type_or_name():
    def fetch(client: "OnlyForTypeCheckers", port: str, **options):  # noqa: F821
        return [client, port, options]

    call, _ = await called(functools.partial(fetch, "mine", retries=2), {"port": "Oslo"}, "fetch")
    assert call.result == ["mine", "Oslo", {"retries": 2}]


async def test_a_refusal_does_not_show_what_is_bound():
    with pytest.raises(UsageError, match=r"^<lambda> cannot name a tool") as refusal:
        await run_once(using(tools=[functools.partial(lambda token: 1, "mine")]))
    assert "mine" not in str(refusal.value)


# Results


class Plain:
    __slots__ = ("_key", "size")

    def __init__(self):
        self.size, self._key = numpy.float32(1.5), "private"


def row():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT 1 AS one").fetchone()


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        ({numpy.int64(1): numpy.bool_(True)}, {"1": True}),
        (numpy.longdouble(2), 2.0),
        (numpy.array([[1.5, numpy.nan]]), [[1.5, "nan"]]),
        (numpy.array(["2030-01-01"], "datetime64[ns]"), ["2030-01-01T00:00:00.000000000"]),
        ([range(2), collections.deque("a"), {"a": 1}.keys()], [[0, 1], ["a"], ["a"]]),
        ([types.MappingProxyType({"a": 1}), types.SimpleNamespace(a=1)], [{"a": 1}] * 2),
        ([Plain(), Fraction(1, 3), row()], [{"size": 1.5}, "1/3", {"one": 1}]),
    ],
)
async def test_any_ordinary_result_is_kept(value, kept):
    def give():
        return value

    assert (await called(give))[0].result == kept


# JSON as text


class Slot(BaseModel):
    hour: int
    guests: list[str] = []


def book(slots: list[Slot] | None, note: str | list[str] = "") -> str:
    return f"{slots[0].hour} {slots[0].guests} {note!r}"


@pytest.mark.parametrize(
    "arguments",
    [
        {"slots": '[{"hour": 9, "guests": ["Ada"]}]', "note": "[1]"},
        {"slots": ['{"hour": 9, "guests": "[\\"Ada\\"]"}'], "note": "[1]"},
        '"{\\"slots\\": [{\\"hour\\": 9, \\"guests\\": [\\"Ada\\"]}], \\"note\\": \\"[1]\\"}"',
    ],
)
async def test_json_text_is_decoded_only_where_text_does_not_fit(arguments):
    assert (await called(book, arguments))[0].result == "9 ['Ada'] '[1]'"


# From a schema

GREETING = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": r"^\p{Lu}\p{Ll}+$"},
        "times": {"type": "array", "items": {"type": "integer"}},
    },
    "patternProperties": {r"^x_\p{L}$": {"type": "integer"}},
    "required": ["name"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ({"name": "Øyvind", "times": "[1]", "x_ø": 2}, {"name": "Øyvind", "times": [1], "x_ø": 2}),
        ({"name": "ada"}, "bad arguments for greet: name: 'ada' does not match"),
        ({"name": "Ada\n"}, "bad arguments for greet: name: 'Ada\\n' does not match"),
        ({"name": "Ada", "x_ø": "two"}, "bad arguments for greet: x_ø: 'two' is not of type"),
        ({"name": "Ada", "age": 3}, "bad arguments for greet: Additional properties"),
        ({}, "bad arguments for greet: 'name' is a required property"),
    ],
)
async def test_a_tool_from_a_schema_is_validated(arguments, result):
    async def echo(ctx: Context, **given):
        return given if ctx.run_id else None

    call, schema = await called(tool.from_schema("greet", "Greet.", GREETING, echo), arguments)
    assert call.result == result if call.status == "ok" else call.result.startswith(result)
    assert (schema.description, schema.parameters) == ("Greet.", GREETING)


async def test_a_tool_from_a_schema_takes_the_options_of_any_tool():
    greet = tool.from_schema("greet", "", GREETING, dict, approval=lambda name: name == "Eve")
    for name, status in ("Ada", "completed"), ("Eve", "waiting"):
        run, *_ = await run_once(using(tools=[greet]), [ToolCall("greet", {"name": name}), "ok"])
        assert run.status == status


async def test_a_schema_may_be_in_an_older_draft_without_saying_so():
    older = {"properties": {"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}}}
    made = tool.from_schema("count", "", older, dict)
    assert [(await called(made, {"n": n}))[0].status for n in (1, 0)] == ["ok", "error"]


@pytest.mark.parametrize("schema", [{"type": "array"}, {"properties": {"a": {"type": "text"}}}])
def test_a_wrong_schema_is_refused_at_once(schema):
    with pytest.raises(UsageError, match="the schema of greet"):
        tool.from_schema("greet", "", schema, dict)


# Answers


class Booked(Event):
    slot: Slot


@pytest.mark.parametrize(
    ("text", "hour"),
    [
        ('Here it is:\n{"slot": {"hour": 9}}', 9),
        ('Sure {ok}.\n```json\n{"slot": {"hour": 9}}\n```\nAnything else?', 9),
        ('The form is {"slot": ...}, so: {"slot": {"hour": 9}}, as asked.', 9),
        ('{"slot": "{\\"hour\\": 9}"}', 9),
        ('{"slot": {"hour": 8}} or else {"slot": {"hour": 9}}', 0),
        ('[{"slot": {"hour": 8}}, {"slot": {"hour": 9}}]', 0),
        ('{"wrapper": broken, "inner": {"slot": {"hour": 9}}}', 0),
    ],
)
async def test_json_is_found_among_words_but_never_inside_other_json(text, hour):
    class Booker(Agent[Said, Booked]):
        pass

    run, *_ = await run_once(Booker(), [text, Booked(slot=Slot(hour=0))])
    assert run.output.slot.hour == hour


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("All done.", "All done."),
        (" \n", None),
        ("null", "null"),
        ('{"value": "As before."}', "As before."),
    ],
)
async def test_optional_text_is_plain_or_blank(text, output):
    class Maybe(Agent[Said, str | None]):
        pass

    run, _, (request,) = await run_once(Maybe(), [text])
    assert (run.status, run.output, request.output.schema) == ("completed", output, None)


@pytest.mark.parametrize("text", ["I cannot; write f() {} instead.", '{"Booked": "a\nf() {} b"}'])
async def test_braces_among_words_are_not_an_empty_answer(text):
    class Booker(Agent[Said, Booked | None]):
        pass

    run, *_ = await run_once(Booker(), [text, Booked(slot=Slot(hour=9))])
    assert run.output == Booked(slot=Slot(hour=9))
