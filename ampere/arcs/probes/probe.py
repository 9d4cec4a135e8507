"""Grades an arc: a new run on a goal, in a log and a workspace of its own."""

import asyncio
import dataclasses
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field, InstanceOf, TypeAdapter
from pydantic.dataclasses import dataclass

from ampere.arcs.arc import Arc
from ampere.arcs.board.changes import Words
from ampere.arcs.definition.files import SUFFIXES
from ampere.arcs.definition.role import SPELT_EITHER_WAY, Names
from ampere.arcs.events import Report
from ampere.arcs.probes.cassette import Cassette
from ampere.arcs.probes.meters import meter
from ampere.errors import UsageError
from ampere.projections.trace import Trace
from ampere.relay.catalogue import Capability, ModelInfo
from ampere.relay.config import Config
from ampere.relay.model import Models
from ampere.runtime.configuration import ConfigSource
from ampere.runtime.runtime import Runtime, engine_of, options_of
from ampere.yaml_files import reading_yaml


@dataclasses.dataclass(frozen=True)
class Grade:
    """True if the probe passed. With no `report`, every score is 0 and `reason` says why."""

    probe: str
    passed: bool
    scores: dict[str, float]
    reason: str | None
    report: Report | None = dataclasses.field(repr=False)
    trace: Trace = dataclasses.field(repr=False)

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True, config=SPELT_EITHER_WAY)
class Probe:
    """It passes if each of its `meters` scores at least `minimum`.

    The run works on a copy of the folder `workspace`, with the plugins in `allow`.
    """

    name: Words
    arc: InstanceOf[Arc]
    goal: Words
    meters: Annotated[Mapping[str, Any], Field(min_length=1)]
    _: KW_ONLY
    minimum: Annotated[float, Field(gt=0, le=1)] = 1
    recording: Path | None = None
    workspace: Path | None = None
    allow: Names = ()

    def __post_init__(self) -> None:
        self.arc.grants(*self.allow)
        for name, given in self.meters.items():
            meter(name, given)
        if self.workspace and not self.workspace.is_dir():
            raise UsageError(f"the workspace of {self.name}, {self.workspace}, is not a folder")

    @staticmethod
    def load(path: str | PathLike[str]) -> "list[Probe]":
        """Read a suite. Paths in it start from its folder, which is also its arcs' project."""
        with reading_yaml(Path(path)) as data:
            written = data.get("probes")
            for fields in written if isinstance(written, list) else ():
                _locate(fields, Path(path).parent)
            probes = TypeAdapter(_Suite).validate_python(data).probes
            for field in ("name", "recording"):
                values = [value for probe in probes if (value := getattr(probe, field))]
                if twice := [value for value in values if values.count(value) > 1]:
                    raise UsageError(f"two probes have the {field} {twice[0]}")
            return probes

    async def run(
        self,
        model: Models | None = None,
        *,
        config: ConfigSource | None = None,
        record: bool = False,
    ) -> Grade:
        """With a `model` or `config` it is live, and can `record`. Otherwise no model is called.

        Only the replies come from the recording: tools, checks and meters all run anew.
        """
        is_live = bool(model or config)
        check_runnable(self, is_live=is_live, record=record)
        with tempfile.TemporaryDirectory(prefix="ampere-probe-") as folder:
            arc = replace(self.arc, workspace=Path(folder, "workspace"))
            if self.workspace:
                await asyncio.to_thread(shutil.copytree, self.workspace, arc.workspace, True)
            options: dict[str, Any] = {"agents": arc.agents, "grants": arc.grants(*self.allow)}
            cassette = None
            if self.recording and not is_live:
                cassette = Cassette(self.recording, lambda run: engine_of(runtime).recording(run))
                model, config = cassette, Config(models={cassette.name: _fit_for_anything()})
            runtime: Runtime = Runtime(":memory:", model=model, config=config, **options)
            options_of(runtime).only_model = [cassette] if cassette else ()
            async with runtime:
                run = await runtime.run(arc.goal(self.goal), arc.name)
                trace = await runtime.trace(run.id)
                if record and self.recording and run.status == "completed":
                    self.recording.parent.mkdir(parents=True, exist_ok=True)
                    await runtime.export(run.id, self.recording)
        if cassette and cassette.missed:  # even if an agent caught the error and went on
            return self._grade(None, trace, f"the recording has no {cassette.missed[0]}")
        return self._grade(run.output, trace, run.reason and f"{run.status}: {run.reason}")

    def _grade(self, report: Report | None, trace: Trace, reason: str | None) -> Grade:
        scores = {}
        for name, given in self.meters.items():
            scores[name] = float(meter(name, given)(report, trace)) if report else 0.0
            if not 0 <= scores[name] <= 1:
                raise UsageError(f"the meter {name} gave {scores[name]}, and scores are 0 to 1")
        passed = min(scores.values()) >= self.minimum
        return Grade(self.name, passed, scores, reason, report, trace)


def check_runnable(probe: Probe, *, is_live: bool, record: bool) -> None:
    if record and not (is_live and probe.recording):
        raise UsageError(f"to be recorded, {probe.name} needs a model and a `recording` path")
    if not (is_live or (probe.recording and probe.recording.is_file())):
        raise UsageError(f"{probe.name} has no recording yet; run it live, or record it")


def _fit_for_anything() -> ModelInfo:
    """The model that was recorded met the floors then."""
    return ModelInfo(quality=4, capabilities=get_args(Capability), context_tokens=10**9)


@dataclass(frozen=True, config=SPELT_EITHER_WAY)
class _Suite:
    probes: Annotated[list[Probe], Field(min_length=1)]


def _locate(fields: object, folder: Path) -> None:
    if not isinstance(fields, dict):
        return
    for key in ("recording", "workspace"):
        if isinstance(fields.get(key), str):
            fields[key] = folder / fields[key]
    if isinstance(arc := fields.get("arc"), str):
        fields["arc"] = Arc.load(folder / arc if arc.lower().endswith(SUFFIXES) else arc, folder)
