import json

import pytest

from ampere import Runtime, UsageError, tool
from ampere.plugins import LinkAccess, Manifest, NativeAction, NetworkDomain, Plugin
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import PYTHONPATH, ROOT, Said, ampere, run_once, using

CONVERT = ToolCall("convert", {"length": 2, "unit": "km", "to": "m"})
MAY_POST = ["link_access:mail", "native_action:post", "network_domain:a.test"]


class Mail(Plugin):
    manifest = Manifest("mail", "Mail", "1", requires=[LinkAccess("mail")])

    @tool(requires=[NativeAction("post"), NetworkDomain.of(lambda to: to.split("@")[1])])
    def post(self, to: str) -> str:
        return "sent"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The example package and three broken ones, as an installer leaves them."""
    site = tmp_path / "site"
    (info := site / "some-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: some\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[ampere.plugins]\nunits = ampere_units:Units\nimpostor = ampere_units:Units\n"
        "exits = exiting:Plugin\ngone = no_such_module:Plugin\n"
    )
    (site / "exiting.py").write_text("raise SystemExit('needs a licence')")
    (site / "ampere_units.py").symlink_to(ROOT / "examples/units_plugin/ampere_units.py")
    monkeypatch.syspath_prepend(site)
    return site


async def test_installing_grants_nothing(site):
    _, trace, requests = await run_once(using("units"), [CONVERT, "ok"])
    assert (requests[0].tools, trace.tool_calls[0].status) == ((), "denied")
    grants = {"units": ["native_action:convert"]}
    _, trace, _ = await run_once(using("units"), [CONVERT, "ok"], grants=grants)
    assert trace.tool_calls[0].result == 2000


async def test_a_broken_plugin_is_reported_and_takes_down_nothing_else(site, caplog):
    agent, grants = using("exits", "gone", "impostor", "units"), {"User": ["native_action:convert"]}
    run, trace, _ = await run_once(agent, [CONVERT, "ok"], grants=grants)
    assert (run.status, trace.tool_calls[0].result) == ("completed", 2000)
    assert [denial.target.split()[1] for denial in trace.denials] == ["exits", "gone", "impostor"]
    assert "needs a licence" in caplog.text and "has the id 'units'" in caplog.text


def test_a_mistyped_name_lists_what_is_installed(caplog):
    Runtime(agents=[using("flies")], model="any")
    assert (
        "no plugin 'flies' is installed; there are: documents, fetch, files, terminal"
        in caplog.text
    )


@pytest.mark.slow
def test_the_command_shows_what_each_wants_and_has(site, tmp_path):
    def run(*arguments):
        return ampere(*arguments, cwd=tmp_path, env={"PYTHONPATH": f"{PYTHONPATH}:{site}"}).stdout

    run("grant", "fetch", "network_domain:Example.com")
    rows = {row["id"]: row for row in map(json.loads, run("plugins", "--json").splitlines())}
    assert rows["units"]["wants"] == {"native_action:convert": "not granted"}
    assert rows["fetch"]["has"] == ["network_domain:example.com"]
    assert "no_such_module" in rows["gone"]["error"]
    assert "wants network_domain:…  granted" in run("plugins")
    assert "network_domain:example.com" in run("grants")
    assert '"granted": true' in run("grants", "--json")


@pytest.mark.parametrize("lacking", MAY_POST)
async def test_the_manifests_the_tools_and_the_calls_permissions_are_all_needed(lacking):
    grants = {"mail": [held for held in [*MAY_POST, "network_domain:b.test"] if held != lacking]}
    script = [ToolCall("post", {"to": "ada@a.test"}), "ok"]
    _, trace, _ = await run_once(using(Mail()), script, grants=grants)
    assert (trace.tool_calls[0].status, trace.denials[-1].permission) == ("denied", lacking)


async def test_a_permission_that_cannot_be_worked_out_denies():
    script = [ToolCall("post", {"to": "nobody"}), "ok"]
    _, trace, _ = await run_once(using(Mail()), script, grants={"mail": MAY_POST})
    assert (trace.tool_calls[0].status, trace.denials[0].reason) == ("denied", "error")


@pytest.mark.parametrize(
    ("holder", "loser"), [("mail", "mail"), ("mail", "User"), ("User", "mail")]
)
async def test_revoking_from_the_plugin_or_the_agent_bites_at_the_next_call(holder, loser):
    async def reply(request):
        if request.step == 2:
            await runtime.revoke(loser, "network_domain:a.test")
        return ToolCall("post", {"to": "ada@A.test"}) if request.step < 3 else "ok"

    options = {"model": ScriptedModel(reply), "grants": {holder: MAY_POST}}
    async with Runtime(":memory:", agents=[using(Mail())], **options) as runtime:
        trace = await runtime.trace((await runtime.run(Said(text="hi"))).id)
    assert [call.status for call in trace.tool_calls] == ["ok", "denied"]


def test_a_manifest_file_is_read_and_a_wrong_one_gets_all_its_faults(tmp_path):
    path = tmp_path / "manifest.json"
    wanted = [{"type": "network_domain", "host": "a.test"}, "native_action:post"]
    right = {"id": "mail", "name": "Boîte", "version": "1", "requiredPermissions": wanted}
    for data in (right, {"bundleFormatVersion": 1, "plug": right}):
        text = json.dumps(data, indent=1, ensure_ascii=False)
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        requires = [NetworkDomain("a.test"), NativeAction("post")]
        assert Manifest.load(path) == Manifest("mail", "Boîte", "1", requires=requires)

    wanted += [{"type": "root"}, {"type": "mcp_server", "url": "x"}]
    path.write_text(
        json.dumps({"id": "Mail!", "name": "x", "size": 1, "requiredPermissions": wanted})
    )
    with pytest.raises(UsageError) as raised:
        Manifest.load(path)
    for expected in (str(path), "id: ", "version: ", "size: unknown", "sions[2]", "sions[3]"):
        assert expected in str(raised.value)
