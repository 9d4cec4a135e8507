"""Routes of a user's own, made with `JsonRoutes`."""

import httpx
import pytest
from pydantic import BaseModel
from starlette.requests import Request

from ampere import NotFoundError, Runtime
from ampere.ui import JsonRoutes, serve


class Order(BaseModel):
    shop: str
    count: int


async def stock(shop: str, least: int = 0, kind: tuple[str, ...] = ()) -> object:
    if shop == "gone":
        raise NotFoundError("there is no such shop")
    return [shop, least, kind]


async def order(request: Request, wanted: Order) -> object:
    return {"method": request.method, "order": wanted}


@pytest.fixture
async def http():
    api = JsonRoutes()
    routes = [api.get("/shops/{shop}", stock), api.post("/shops/{shop}", order)]
    async with (
        Runtime(":memory:") as runtime,
        serve(runtime, port=0, routes=routes) as url,
        httpx.AsyncClient(base_url=url) as client,
    ):
        yield client


async def test_arguments_come_from_the_path_the_query_and_the_body(http):
    assert (await http.get("/shops/oslo?least=2&kind=a&kind=b")).json() == ["oslo", 2, ["a", "b"]]
    assert (await http.get("/shops/oslo?least=&other=1")).json() == ["oslo", 0, []]
    placed = await http.post("/shops/oslo", json={"count": 3, "shop": "bergen"})
    assert placed.json() == {"method": "POST", "order": {"shop": "oslo", "count": 3}}


async def test_a_bad_request_is_told_why(http):
    for reply, status, why in [
        (await http.get("/shops/gone"), 404, "there is no such shop"),
        (await http.get("/shops/oslo?least=many"), 400, "least: Input should be a valid integer"),
        (await http.post("/shops/oslo"), 400, "count: Field required"),
        (await http.post("/shops/oslo", content="{"), 400, "Invalid JSON"),
        (await http.post("/shops/oslo", content='{"count": NaN}'), 400, "Invalid JSON"),
        (await http.post("/shops/oslo", json=[1]), 400, "the body must be a JSON object"),
    ]:
        assert (reply.status_code, reply.json()["error"][: len(why)]) == (status, why)
