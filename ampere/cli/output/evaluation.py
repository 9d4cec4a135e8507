"""An evaluation's progress and its report."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from ampere.bus.encoding.plain import brief
from ampere.cli.output import render
from ampere.cli.output.terminal import say, show_table
from ampere.evals.report import Evaluation, Result, Score
from ampere.evals.scores import LOWER_IS_BETTER

_MOST_LISTED = 10


@contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """One line that counts up, or where that cannot be, a line for each tenth."""
    done, is_terminal = count(1), sys.stderr.isatty()

    def show(_: Result) -> None:
        number = next(done)
        if is_terminal or number * 10 // total > (number - 1) * 10 // total:
            end = "\r" if is_terminal else "\n"
            print(
                f"{number} of {render.count(total, 'case')}", end=end, file=sys.stderr, flush=True
            )

    try:
        yield show
    finally:
        print("\x1b[K" * is_terminal, end="", file=sys.stderr)


def show_evaluation(report: Evaluation) -> None:
    about = (
        render.count(len(report.cases), "case"),
        report.model or "",
        f"${report.dollars:.4f} spent" if report.dollars or not report.unpriced else "",
        f"{render.count(report.unpriced, 'call')} of unknown cost" if report.unpriced else "",
    )
    say(
        ("Evaluation ", "bold"),
        (report.name, "bold"),
        f" of {', '.join(report.agents)}",
        render.aside(*about),
    )
    columns = "score", "cases", "baseline", "variant", "difference", "95% interval", "verdict"
    show_table(columns, [_row(name, score) for name, score in report.scores.items()], "No scores.")
    for title, found in {
        "Better": [it for it in report.cases if it.change == "better"],
        "Worse": [it for it in report.cases if it.change == "worse"],
        "Better and worse": [it for it in report.cases if it.change == "mixed"],
        "Below 1": [it for it in report.cases if it.change is None and _moves(it, report)],
        "Not run": [it for it in report.cases if it.not_run],
    }.items():
        if found:
            say((f"\n{title}, in {render.count(len(found), 'case')}", "bold"))
        for it in found[:_MOST_LISTED]:
            what = it.not_run if title == "Not run" else [*_moves(it, report), it.reason or ""]
            say(
                f"  {it.id}  {brief(it.input, 50)}",
                render.aside(*(brief(each, 90) for each in what)),
            )
        if found[_MOST_LISTED:]:
            say((f"  and {len(found) - _MOST_LISTED} more; see --json, or `ampere ui`", "dim"))
    say("\n", (_conclusion(report), "bold red" if report.faults else "bold"))


def _number(name: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.{5 if name == 'cost' else 2}f}"


def _row(name: str, score: Score) -> tuple[str, ...]:
    label, mean = "cost, $" if name == "cost" else name, _number(name, score.mean)
    if score.baseline is None:
        return label, str(score.cases), "", mean, "", "", ""
    interval = " to ".join(_number(name, end, "+") for end in score.interval or ())
    difference = _number(name, score.mean - score.baseline, "+")
    return (
        label,
        str(score.cases),
        _number(name, score.baseline),
        mean,
        difference,
        interval or "too few cases",
        score.verdict or "",
    )


def _moves(result: Result, report: Evaluation) -> list[str]:
    counted = {name: it for name, it in result.scores.items() if report.scores[name].counts}
    if not result.baseline:
        return [f"{n} {it:.2g}" for n, it in counted.items() if it < 1 and n not in LOWER_IS_BETTER]
    moved = {name: it for name, it in counted.items() if result.baseline.get(name, it) != it}
    return [f"{name} {result.baseline[name]:.2g} → {it:.2g}" for name, it in moved.items()]


def _conclusion(report: Evaluation) -> str:
    if report.faults:
        is_cut_short = not all(case.was_tried for case in report.cases)
        again = " Run it again to go on, with a larger budget if that ran out." * is_cut_short
        return f"Failed: {'; '.join(report.faults).rstrip('.')}.{again}"
    found = [
        f"{verdict} in {', '.join(names)}"
        for verdict in ("better", "worse")
        if (names := [name for name, score in report.scores.items() if score.verdict == verdict])
    ]
    if found:
        is_excused = found[-1].startswith("worse")
        return f"The variant is {', and '.join(found)}{', which does not fail it' * is_excused}."
    verdicts = {score.verdict for score in report.scores.values()}
    if not any(verdicts):
        return f"There is no baseline. To make this one, pass --against {report.name} next time."
    if "within noise" in verdicts:
        return "The difference is within noise: these cases cannot tell which is better."
    return "No score has changed."
