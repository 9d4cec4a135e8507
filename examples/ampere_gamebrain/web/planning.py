"""The routes for acting without being asked: plans, standing answers and commands."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Route

from ampere_gamebrain.channel import VERBS, Batch, Channel
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.events import AnswerQueued, TurnPlanned
from ampere_gamebrain.records.agenda import listed
from ampere_gamebrain.records.decisions import GameDecisions, Row, as_view, decisions
from ampere_gamebrain.standing import Entry, StandingAnswer, TurnPlan
from ampere_gamebrain.web.conventions import contract


class PlanningRoutes:
    def __init__(self, services: BrainServices) -> None:
        self._settings = services.settings
        self._runtime = services.runtime
        self._seats = services.seats
        self._channel = Channel(services)

    def routes(self) -> list[Route]:
        return [
            contract.post("/agent/queue", self.queue),
            contract.get("/agent/queue", self.queued),
            contract.post("/agent/plan", self.plan),
            contract.get("/agent/plan", self.planned),
            contract.get("/agent/pending", self.pending),
            contract.post("/order", self.order),
            contract.get("/order", self.availability),
        ]

    def _check(self, entry: Entry) -> None:
        if not self._settings.is_on(entry.surface_id):
            raise HTTPException(422, f"surface_id: {entry.surface_id} is off, so it is never asked")

    async def queue(self, answer: StandingAnswer) -> object:
        self._check(answer)
        await self._runtime.publish(
            AnswerQueued(answer=answer, seat=self._seats[answer.faction_id])
        )
        return {"queued": answer}

    async def queued(self) -> object:
        rows = await listed(self._runtime, "queued")
        standing = [row["data"] for row in rows if not row["failure"]]
        retired = [row["data"] | {"why": row["failure"]} for row in rows if row["failure"]]
        return {"standing": standing, "count": len(standing), "retired": retired}

    async def plan(self, plan: TurnPlan) -> object:
        for entry in plan.entries:
            self._check(entry)
        await self._runtime.publish(TurnPlanned(plan=plan, seat=self._seats[plan.faction_id]))
        return {"plan": plan}

    async def planned(self) -> object:
        plans: dict[tuple[str, int], Row] = {}
        missed = []
        for row in await listed(self._runtime, "planned"):
            whose = {"faction_id": int(row["owner"]), "turn": row["until"]}
            plan = plans.setdefault((row["owner"], row["until"]), whose | {"entries": []})
            plan["entries"].append(row["data"])
            if row["failure"]:
                missed.append(whose | row["data"] | {"why": row["failure"]})
        return {"plans": list(plans.values()), "count": len(plans), "missed": missed}

    async def pending(self, request: Request) -> object:
        pending = [
            row["data"] for row in await listed(self._runtime, "deferral") if not row["failure"]
        ]
        is_full = request.query_params.get("full", "0").lower() not in ("0", "false", "no")
        for deferral in pending if is_full else ():
            query = decisions.select().where(decisions.c.id == deferral["decision_id"])
            deferral["world_view"] = as_view((await self._runtime.query(GameDecisions, query))[0])
        return {"pending": pending, "count": len(pending)}

    async def order(self, batch: Batch) -> object:
        return await self._channel.send(batch)

    async def availability(self) -> object:
        obstacle = self._channel.obstacle
        return {"available": not obstacle, "reason": obstacle, "verbs": VERBS}
