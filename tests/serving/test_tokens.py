"""Named tokens, their scopes and their tenants."""

import json

import pytest
from starlette.responses import JSONResponse
from starlette.routing import Route

from ampere import UserMessage
from ampere.ui.api import ROUTES
from tests.serving.support import APP, bearer, by_name
from tests.support.browser import api, client_of, ui_process
from tests.support.chat_app import Model, Shop
from tests.support.shop import ampere, start, stored_bytes

OWN = "the-servers-own-token"


def signed_in(**more):
    return api(Shop(), model=Model(), ui={"authenticate": by_name, "token": OWN, **more})


def scopes_for(method, path):
    if path.startswith("/chat"):
        return {"chat"}
    if path.startswith("/inbox") or (method, path) == ("POST", "/runs/1/feedback"):
        return {"answer", "read"} if method == "GET" else {"answer"}
    return {"read"} if method == "GET" else {"publish"} if path == "/events" else set()


@pytest.mark.slow
async def test_a_token_works_at_once_is_kept_as_a_hash_and_can_be_revoked(tmp_path):
    def token(*words):
        return ampere("token", *words, cwd=tmp_path)

    with ui_process(APP, cwd=tmp_path) as (_, url):
        async with client_of(url) as client:

            async def status(given):
                await client.get("health")  # which catches up with the log
                return (await client.get("api/runs", headers=bearer(given))).status_code

            assert await status("anything") == 200
            made = token("create", "ops", "--scope", "read,answer", "--tenant", "acme")
            secret = made.stdout.strip()
            assert "now ask everyone for a token" in made.stderr
            assert (await status(secret), await status("anything")) == (200, 401)
            listed = {"name": "ops", "scopes": ["answer", "read"], "tenant": "acme"}
            assert json.loads(token("list", "--json").stdout) == listed
            assert "already" in token("create", "ops").stderr
            assert "one or more of chat" in token("create", "x", "--scope", "root").stderr
            async with client.stream("GET", "api/stream", headers=bearer(secret)) as endless:
                token("revoke", "ops")
                await endless.aread()
            assert (await status(secret), await status("anything")) == (401, 401)
    assert secret.encode() not in stored_bytes(tmp_path / "ampere.db")


async def test_every_route_needs_its_scope():
    async with signed_in() as (_, client):
        for route in ROUTES:
            method = max(route.methods - {"HEAD"})
            path = route.path.format_map(dict.fromkeys(route.param_convertors, "1"))
            for scope in "chat", "publish", "answer", "read", "admin":
                headers, body = bearer(f"ada+{scope}"), {"wrong": 1}
                response = await client.request(
                    method, path, params=body, json=body, headers=headers
                )
                is_allowed = scope in {*scopes_for(method, path), "admin"}
                assert response.status_code == (400 if is_allowed else 403), (path, scope)


async def test_an_apps_own_routes_are_read_with_read_and_changed_by_an_admin():
    own = Route("/health", lambda _: JSONResponse({}), methods=["GET", "POST"])
    async with signed_in(routes=[own]) as (_, client):
        for token, statuses in {
            "ada": [403, 403],
            "ada+read": [200, 403],
            "ada@acme+admin": [403, 403],
            OWN: [200, 200],
        }.items():
            url, headers = client.base_url.join("/health"), bearer(token)
            responses = [await client.request(m, url, headers=headers) for m in ("GET", "POST")]
            assert [response.status_code for response in responses] == statuses


async def test_an_approval_records_the_callers_name_whatever_name_is_claimed():
    async with signed_in() as (runtime, client):
        (question,) = (await runtime.run(UserMessage(thread="t", text="fortune"))).questions
        path, body = f"inbox/{question.id}/answer", {"value": True, "by": "finance"}
        assert "not eve" in (await client.post(path, json=body, headers=bearer("eve+answer"))).text
        await client.post(path, json=body | {"by": "eve"}, headers=bearer("finance+answer"))
        await runtime.idle()
        calls = (await runtime.trace(question.run)).calls
    assert [call.by for call in calls if call.kind == "question"] == ["finance"]


async def test_a_tenants_admin_finds_nothing_of_another_on_any_route():
    async with signed_in() as (runtime, client):
        for tenant in "acme", "zeta":
            for n, text in enumerate(["hello", "fail", "refund"]):
                data = {"thread": f"of-{tenant}", "text": f"of-{tenant}\n{text}"}
                event = {"type": "ampere.UserMessage", "data": data, "id": str(n)}
                await client.post("events", json=event, headers=bearer(f"x@{tenant}+publish"))
                await runtime.idle()
        (question,) = await runtime.inbox(tenant="zeta")
        called = await anext(runtime.events("ampere.ModelCalled", run=question.run))
        (memory, *_) = await runtime.memory.search("hello", tenant="zeta")
        theirs = {"run": question.run, "question": question.id, "position": called.position}
        theirs |= {"name": "x", "index": 0, "entry": memory.id, "item": "x", "sha256": "x"}
        given = {
            "/diff": {"first": question.run, "second": question.run},
            "/stream": {"after": 0, "seconds": 0, "tenant": "zeta"},
            "/chat": {"agent": "Shop"},
            "/inbox/{question}/answer": {"value": True},
        }
        given |= {
            path: {"tenant": "zeta"}
            for path in ("/runs", "/runs/retry", "/inbox", "/spend", "/memory")
        }
        before, seen = await runtime.runs(tenant="zeta"), ""
        for route in ROUTES:
            method, fields = max(route.methods - {"HEAD"}), given.get(route.path, {})
            sent = {"params" if method == "GET" else "json": fields}
            path, headers = route.path.format_map(theirs), bearer("x@acme+admin")
            response = await client.request(method, path, headers=headers, **sent)
            assert not (route.param_convertors and response.is_success), path
            seen += response.text
        await runtime.idle()
        assert "of-acme" in seen and "zeta" not in seen
        assert await runtime.runs(tenant="zeta") == before


@pytest.mark.slow
async def test_an_mcp_server_on_a_log_with_tokens_asks_for_an_admins(tmp_path):
    made = {s: ampere("token", "create", s, "--scope", s, cwd=tmp_path) for s in ("chat", "admin")}
    with start("mcp", APP, "--port", "0", cwd=tmp_path) as process:
        try:
            url = process.stderr.readline().split()[-1]
            async with client_of("") as client:
                tokens = ["wrong", *(done.stdout.strip() for done in made.values())]
                got = [
                    (await client.post(url, json={}, headers=bearer(it))).status_code
                    for it in tokens
                ]
        finally:
            process.kill()
    assert got == [401, 403, 400]


@pytest.mark.slow
async def test_an_earlier_apps_own_authenticate_is_left_alone(tmp_path):
    lines = "from tests.support.shop import Echo", "triggers = {'a': 1}", "authenticate = print"
    (tmp_path / "app.py").write_text("\n".join(lines))
    with ui_process("app.py", cwd=tmp_path) as (_, url):
        async with client_of(url) as client:
            assert (await client.get("api/runs")).is_success
