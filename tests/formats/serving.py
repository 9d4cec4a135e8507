"""Writes `serving.db`: a token, a cron timer, a webhook, two chats and feedback."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from ampere.runtime.runtime import engine_of
from ampere.testing import ManualClock
from tests.runtime.test_webhooks import receiving
from tests.serving.support import a2a_client, a2a_message, served
from tests.support.shop import Said

LOCATE = [{"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}]


async def write(db):
    async with (
        receiving() as receiver,
        served(db=db, config=receiver.config, clock=ManualClock()) as it,
        a2a_client(it.url, streaming=False) as client,
    ):
        tokens = engine_of(it.runtime).tokens
        print(await tokens.issue("ada", ["chat"], None))
        await tokens.issue("bob", ["read"], "acme")
        await tokens.revoke("bob")
        await it.runtime.schedule(Said(text="tick"), cron="0 9 * * *", timezone="Europe/Oslo")
        task = (await anext(client.send_message(a2a_message("refund", "m1")))).task
        await anext(client.send_message(a2a_message("yes", "m2", task_id=task.id)))
        await it.runtime.feedback(task.metadata["run"], 1, "Quick.", "Refunded.", by="ada")
        await it.ag_ui("locate", tools=LOCATE)
        await it.runtime.idle()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(write(Path(folder, "log.db")))
        shutil.copy(Path(folder, "log.db"), sys.argv[1])
