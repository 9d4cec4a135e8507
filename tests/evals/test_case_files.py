"""Cases from files, as people save them."""

from typing import Literal

import pytest

from ampere import Agent, Event, UsageError
from ampere.evals import Case
from tests.support.chat_app import Shop


class Letter(Event):
    text: str
    items: int = 1


class Sorted(Event):
    topic: Literal["refund", "no"]
    urgent: bool = False


class Sorter(Agent[Letter, Sorted]):
    pass


WANTED = [
    (Letter(text="Broken, sadly", items=2), {"topic": "refund"}),
    (Letter(text="007"), {"topic": "no"}),
]
SAVED = {
    "plain.csv": 'text,items,expected.topic\n"Broken, sadly",2,refund\n007,,no\n',
    "excel.CSV": "\ufeffText;Items;Expected.Topic;;\r\n"
    "Broken, sadly;2;refund;;\r\n;;;;\r\n007;;no;;\r\n",
    "titled.csv": "sep=,\nOur cases,,\n\n input , items , expected.topic\n"
    '"Broken, sadly", 2, refund \n007,,no',
    "tabs.tsv": 'input\titems\texpected\nBroken, sadly\t2\t{"topic": "refund"}\n'
    '007\t\t{"topic": "no"}\n',
    "lines.jsonl": '\ufeff{"input": {"text": "Broken, sadly", "items": 2}, '
    '"expected": {"topic": "refund"}}\r\n\r\n'
    '{\n  "text": "007",\n  "expected.topic": "no"\n}',
    "list.json": '[{"text": "Broken, sadly", "items": 2, "expected.topic": "refund"},\n'
    '{"input": "007", "expected": {"topic": "no"}}]',
    "typed.yaml": "cases:\n  - text: Broken, sadly\n    items: 2\n    expected: {topic: refund}\n"
    "  - input: 007  # as text\n    expected:\n      topic: no\n",
}


def load(tmp_path, name, text, agent=None):
    (file := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Case.load(file, agent or Sorter())


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_cases(name, tmp_path):
    assert [(case.input, case.expected) for case in load(tmp_path, name, SAVED[name])] == WANTED


def test_a_chats_case_needs_only_its_text(tmp_path):
    text = 'id,input,contains,tools,history\na,hi,"x, y\nz",look_up refund,'
    text += '"[{""role"":""user"",""content"":""b""}]"'
    (case,) = load(tmp_path, "a.csv", text, Shop())
    assert (case.id, case.input.text, case.contains, case.tools) == (
        "a",
        "hi",
        ["x, y", "z"],
        ["look_up", "refund"],
    )
    assert case.history == [{"role": "user", "content": "b"}]


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("a.csv", "\ntext,expcted\nhi,x", "line 2: expcted is no field"),
        ("a.csv", "question,answer\nhi,x", "line 1: no column holds the input"),
        ("a.csv", "text,Text\na,b", "line 1: the column text is there twice"),
        ("a.csv", 'text,items\n"a\nb",1\nc,many', "line 4: items: Input should be a valid integer"),
        ("a.csv", "text,items\nBroken, sadly,2", "line 2: a cell has no column"),
        ("a.csv", 'text,items\n"Broken,2\nfine,1', "line 2: .*check its quotes"),
        ("a.csv", "text,expected.topic\nhi,refnd", "line 2: topic: Input should be 'refund'"),
        ("a.csv", "text,expected\nhi,refund", "line 2: name a field of Sorted"),
        ("a.csv", "id,text\n1,a\n1,b", "line 3: the id 1 is used twice"),
        ("a.csv", "text\n", "it has no cases"),
        ("a.csv", "text\ncafé".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"text": "a"}\n{"txt": "b"}', "line 2: txt is no field"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": b}', "line 3: it is not JSON"),
        ("a.jsonl", '{"input": {"text": "a", "item": 1}}', "line 1: item: Extra inputs"),
        ("a.yaml", "- text: a\n- text: b\n  expect: c", "line 2: expect is no field"),
        ("a.yaml", "- text: a\n\t- b", "line 2"),
        ("a.xlsx", "", "ends in .jsonl, .csv or .yaml"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(name, text, error, tmp_path):
    with pytest.raises(UsageError, match=f"{name}.*{error}"):
        load(tmp_path, name, text)
