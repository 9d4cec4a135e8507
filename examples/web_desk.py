"""A support desk in FastAPI. Its model is scripted, so it needs no key.

pip install fastapi
uvicorn examples.web_desk:app --timeout-graceful-shutdown 2

Then open /docs to complain, and /ampere/ to watch.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import sqlalchemy as sa
from fastapi import Body, FastAPI, HTTPException

from ampere import (
    Agent,
    Context,
    Event,
    NotFoundError,
    Question,
    Record,
    Run,
    Runtime,
    UsageError,
    tool,
)
from ampere.plugins import Manifest, NativeAction, Plugin
from ampere.projections import Projection
from ampere.testing import ModelRequest, ScriptedModel, ToolCall
from ampere.ui import create_app


class Complained(Event):
    customer: str
    text: str


class Resolved(Event):
    refunded: bool


class Shop(Plugin):
    manifest = Manifest("shop", "Shop", "1.0", requires=[NativeAction("orders")])

    @tool(read_only=True)  # after a crash, it simply runs again
    def last_order(self, ctx: Context[Complained]) -> str:
        """Fetch the id of the customer's last order."""
        return f"{ctx.key}-17"

    @tool(approval=True)  # waits for a person, across restarts
    def refund(self, order: str) -> str:
        """Pay the money back."""
        return "paid"


class Desk(Agent[Complained, Resolved]):
    """Look up the customer's last order, and refund it if it arrived broken."""

    plugins = [Shop()]

    def key(self, trigger: Complained) -> str:
        return trigger.customer  # each customer has their own history and memory


cases = sa.Table("cases", sa.MetaData(), sa.Column("key", sa.Text), sa.Column("paid", sa.Integer))


class Cases(Projection):
    metadata = cases.metadata
    handles = (Resolved,)

    def apply(self, db: sa.Connection, record: Record) -> None:
        paid = int(record.expect(Resolved).refunded)
        db.execute(cases.insert(), {"key": record.key, "paid": paid})


def script(request: ModelRequest) -> ToolCall | Resolved:
    """Stand in for a model: look up the order, ask to refund it, and say how that went."""
    last = request.messages[-1].text
    if request.step == 1:
        return ToolCall("last_order")
    if request.step == 2:
        return ToolCall("refund", {"order": last})
    return Resolved(refunded=last == "paid")


# The `ampere` commands read these three names from the module.
model, projections, grants = ScriptedModel(script), [Cases()], {"shop": [NativeAction("orders")]}
db = os.environ.get("AMPERE_DB", "ampere.db")
runtime = Runtime(db, agents=[Desk()], model=model, projections=projections, grants=grants)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with runtime:  # resumes unfinished runs
        yield


app = FastAPI(lifespan=lifespan)  # These routes check nobody's identity: add your own login.
app.mount("/ampere", create_app(runtime))


@app.post("/complaints")
async def complain(complaint: Complained) -> Run[Resolved]:
    return await runtime.run(complaint)


@app.get("/questions")
async def questions() -> list[Question]:
    return await runtime.inbox()


@app.post("/questions/{id}")
async def answer(id: str, value: Annotated[bool | str, Body()]) -> Run[Resolved]:
    """An approval takes true or false. A refund that a crash cut off takes "retry" or "fail"."""
    try:
        return await runtime.wait(await runtime.answer(id, value))
    except UsageError as error:
        raise HTTPException(404 if isinstance(error, NotFoundError) else 409, str(error)) from None


@app.get("/refunds")
async def refunds() -> dict[str, int]:
    paid = sa.select(cases.c.key, sa.func.sum(cases.c.paid).label("paid")).group_by(cases.c.key)
    return {row["key"]: row["paid"] for row in await runtime.query(Cases, paid)}
