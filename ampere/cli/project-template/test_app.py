from app import Assistant
from stand_in import stand_in

from ampere import SyncRuntime, UserMessage


def test_a_refund_waits_for_approval() -> None:
    with SyncRuntime(":memory:", agents=[Assistant()], model=stand_in) as runtime:
        run = runtime.run(UserMessage(thread="ada", text="Please refund A17."))
        assert run.status == "waiting"

        runtime.answer(run.questions[0].id, True)
        assert runtime.wait(run.id).output == "A17 is refunded."
