"""Real processes, really killed."""

import json
import os
import resource
import signal
from collections import Counter

import pytest

from tests.support.shop import ampere, start

APP = "tests.support.crashing_app"
ONCE = Counter(["step", "model1", "check", "model2", "charge", "model3"])


def effects(folder):
    return Counter((folder / "effects.txt").read_text().split())


def resume(folder):
    return [
        json.loads(line) for line in ampere("resume", APP, "--json", cwd=folder).stdout.splitlines()
    ]


def strike(folder, point, how="SIGKILL"):
    (folder / "fault").write_text(f"{point} {how}")
    return ampere("run", APP, "Order", cwd=folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("point", "unfinished"),
    [
        ("after-step", []),
        ("after-plan", []),
        ("learn", []),
        ("model2", ["model2"]),
        ("check", ["check"]),
    ],
)
def test_after_kill_9_only_the_unfinished_call_is_made_again(tmp_path, point, unfinished):
    assert strike(tmp_path, point).returncode == -signal.SIGKILL
    (run,) = resume(tmp_path)
    assert (run["status"], run["output"]) == ("completed", "charged")
    assert effects(tmp_path) == ONCE + Counter(unfinished)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "status", "output", "charges"),
    [
        (["retry"], "completed", "charged", 2),
        (["supply", "paid", "by hand"], "completed", "paid by hand", 1),
        (["fail"], "failed", None, 1),
    ],
)
def test_a_tool_caught_mid_flight_waits_for_a_person(tmp_path, answer, status, output, charges):
    strike(tmp_path, "charge")
    assert [run["status"] for run in resume(tmp_path)] == ["waiting"]
    question = json.loads(ampere("inbox", "--json", cwd=tmp_path).stdout)
    assert question["surface"]["title"].startswith("Outcome unknown: charge")

    assert ampere("answer", question["id"], *answer, cwd=tmp_path).returncode == 0
    (run,) = resume(tmp_path)
    assert (run["status"], run["output"], effects(tmp_path)["charge"]) == (status, output, charges)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM"])
def test_ctrl_c_lets_an_unrepeatable_tool_finish_and_leaves_the_run_resumable(tmp_path, how):
    stopped = strike(tmp_path, "charge", how)
    assert (stopped.returncode, stopped.stderr.count("\n")) == (130, 1)
    assert "model3" not in effects(tmp_path)
    assert [run["output"] for run in resume(tmp_path)] == ["charged"]
    assert effects(tmp_path) == ONCE


@pytest.mark.slow
def test_a_second_process_follows_and_takes_over_when_the_first_dies(tmp_path):
    (tmp_path / "fault").write_text("after-plan SIGSTOP")
    arguments = "run", APP, "Order", "--id", "1"
    with start(*arguments, cwd=tmp_path) as first:
        os.waitid(os.P_PID, first.pid, os.WSTOPPED)
        with start("run", APP, "Order", "--id", "2", "--json", cwd=tmp_path) as second:
            with start("events", "--follow", "--type", "Order", cwd=tmp_path) as tail:
                assert all("Order" in tail.stdout.readline() for _ in range(2))
                tail.kill()
            assert effects(tmp_path) == Counter(["step", "model1"])
            first.kill()
            assert json.loads(second.communicate()[0])["output"] == "charged"
    assert effects(tmp_path) == ONCE + ONCE


@pytest.mark.slow
def test_a_frozen_owner_that_wakes_after_a_takeover_stops(tmp_path):
    (tmp_path / "fault").write_text("after-plan SIGSTOP")
    with start("run", APP, "Order", "--json", cwd=tmp_path) as frozen:
        os.waitid(os.P_PID, frozen.pid, os.WSTOPPED)
        for lock in (tmp_path / "ampere.db-locks").iterdir():
            lock.unlink()  # the lock is gone, so only the stream's version can hold it back
        assert [run["status"] for run in resume(tmp_path)] == ["completed"]
        frozen.send_signal(signal.SIGCONT)
        stdout, stderr = frozen.communicate()
    assert "claimed by another process" in stderr
    assert (json.loads(stdout)["output"], effects(tmp_path)) == ("charged", ONCE)


@pytest.mark.slow
def test_a_full_disk_stops_the_run_with_one_line_and_leaves_it_resumable(tmp_path):
    def shrink_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    full = ampere("run", APP, "Order", '{"padding": 2000000}', cwd=tmp_path, preexec_fn=shrink_disk)
    (line,) = full.stderr.splitlines()
    assert full.returncode == 2
    assert "can be resumed" in line and "cannot write to" in line and "disk" in line
    assert [run["output"] for run in resume(tmp_path)] == ["charged"]
    assert effects(tmp_path) == ONCE + Counter(["check"])
