"""Arcs as YAML, and the project's overlay."""

import pytest

from ampere import UsageError
from ampere.arcs import Arc
from tests.support.teams import YES, order, playing, run_arc

NOTES = """\
name: notes
description: Draft → check
minimumRung: 1
agents:
  - role: writer
    sparks: [python]
  - role: critic
    minimumRung: 3
orchestration:
  type: sequential
  order: [writer, critic]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, name="arc.yaml"):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Arc.load(file, tmp_path) if name == "arc.yaml" else None

    return load


async def test_a_file_in_the_originals_format_runs(load):
    arc = load(NOTES)
    assert [agent.needs.quality for agent in arc.agents[1:]] == [1, 3]
    model = playing()
    run, _, _ = await run_arc(load(NOTES.replace("minimumRung", "#")), model)
    assert order(model) == ["writer", "critic"] and run.output.success is None


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + NOTES.encode(),
        NOTES.replace("\n", "\r\n"),
        f"---\n# ours\n{NOTES}budget:\nworkspace: ~\n",
        NOTES.replace("sequential", "SEQUENTIAL").replace("[python]", "python"),
        NOTES.replace("minimumRung", "minimum_rung"),
    ],
)
def test_a_file_as_people_save_it_is_the_same_arc(load, saved):
    assert load(saved) == load(NOTES)


def test_words_that_yaml_would_turn_into_other_things_stay_words(load):
    arc = load("name: 007\nagents: [{role: no}, {role: check, command: true}]")
    assert (arc.name, arc.roles[0].role, arc.roles[1].command) == ("007", "no", "true")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (NOTES.replace("writer, critic", "writer, editor"), "unknown role 'editor'"),
        (NOTES.replace("sequential", "circular"), "orchestration.type: Input should be"),
        (NOTES.replace("sparks", "spark"), r"agents\[0\].spark: unknown key"),
        (NOTES.replace("Rung: 3", "Rung: 9"), r"agents\[1\].minimumRung"),
        (NOTES.replace("sparks: [python]", "agent: os.system"), "only an arc in Python"),
        (NOTES.replace("  type", "\ttype"), "line 10"),
        (NOTES + "name: again\n", "line 12: name is given twice"),
        (NOTES + "workspace: ../elsewhere\n", "outside the project"),
        (NOTES + "project: /\n", "project: unknown key"),
        (NOTES + "budget: {}\n", "needs dollars, tokens or calls"),
        (NOTES.encode("utf-16"), "not UTF-8"),
        ("name: x\nagents: []", "agents: List should have at least 1"),
        ("name: x\nagents: [writer]", r"agents\[0\]"),
        ("- a list", "key: value"),
        ("", "key: value"),
        ("a: " + "[" * 5000, "arc.yaml"),
        ("#" * 1_000_001, "more than 1,000,000 bytes"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(load, text, reason):
    with pytest.raises(UsageError, match=reason) as refusal:
        load(text)
    assert "arc.yaml" in str(refusal.value) and "\n" not in str(refusal.value)


async def test_an_overlay_merges_by_role_and_leaves_other_arcs_alone(load, tmp_path):
    overlay = "name: startup-saas\nagents: [{role: CODE, sparks: [rust]}, {role: docs}]"
    load(overlay, ".ampere/arc.yaml")
    model = playing(qa=YES)
    run, _, _ = await run_arc(Arc.load("startup-saas", tmp_path), model)
    assert order(model) == ["pm", "code", "qa", "docs"] and run.output.success
    assert ["rust" in request.instructions for request in model.requests] == [0, 1, 0, 0]
    assert Arc.load("data-pipeline", tmp_path).roles == Arc.load("data-pipeline").roles


def test_an_overlay_can_replace_the_orchestration_and_turn_a_role_into_a_command(load, tmp_path):
    overlay = "name: startup-saas\nagents: [{role: qa, command: make}]\n"
    overlay += "orchestration: {order: [code, qa]}"
    load(overlay, ".ampere/arc.yaml")
    arc = Arc.load("startup-saas", tmp_path)
    assert (arc.order, arc.roles[2].command, arc.roles[2].verdict) == (
        ["code", "qa"],
        "make",
        False,
    )


def test_an_overlay_with_a_new_name_is_an_arc_of_its_own(load, tmp_path):
    load(NOTES, ".ampere/arc.yaml")
    assert Arc.load("notes", tmp_path) == load(NOTES)
    with pytest.raises(UsageError, match=r"no arc 'nots'.*content-creation, notes"):
        Arc.load("nots", tmp_path)
