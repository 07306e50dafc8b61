"""The way to a model server: proxies, and which key goes where."""

import pytest
from yarl import URL

import waystate
from fakes import providers as mocks
from fakes.model import FakeModel, completion
from fakes.providers import sensible
from harness.support import cli
from waystate.model import transport
from waystate.model.keys import Keys
from waystate.serving.service import spare_port


@pytest.fixture
def other():
    with FakeModel() as server:
        server.answer = lambda body: completion(sensible(body))
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def plain(model, monkeypatch):
    model.answer = lambda body: completion(sensible(body))
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def wins(model, **settings):
    return waystate.run({"env": "gate", "model.base_url": model.url} | settings).episodes[0].success


def keys_seen(server):
    return {headers["Authorization"] for headers in server.headers}


def test_calls_go_through_the_proxy_with_its_password(model, other, monkeypatch):
    paths = []
    other.gate = lambda request: paths.append(request.path)
    monkeypatch.setenv("HTTP_PROXY", f"http://me:pw@127.0.0.1:{other.server_port}")
    assert wins(model) and not model.bodies
    assert paths[-1] == f"{model.url}/chat/completions"
    assert other.headers[0]["Proxy-Authorization"] == "Basic bWU6cHc="


def test_a_server_on_this_machine_is_reached_although_the_proxy_cannot_reach_it(model, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{spare_port()}")
    assert wins(model)


def test_which_proxy_is_chosen(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.invalid")
    urls = ["https://a.invalid", "http://a.invalid", "https://gpu.inside.invalid", "https://localhost:8000"]
    assert [transport.proxy_for(URL(url)) for url in urls] == [
        URL("http://proxy.invalid:3128"),
        None,
        None,
        None,
    ]


def test_a_listed_key_goes_only_under_its_own_url(monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", "main")
    monkeypatch.setenv("WAYSTATE_API_KEYS", "https://a.invalid=whole==, https://a.invalid/team/=part")
    expected = {
        "http://own.invalid/v1": "main",
        "http://own.invalid/v2": "",
        "https://A.invalid:443/v1?version=1": "whole==",
        "https://a.invalid/team/v1": "part",
        "https://a.invalid/teams/v1": "whole==",
        "http://a.invalid/v1": "",
        "https://a.invalid:8443/v1": "",
        "https://a.invalid.b.invalid/v1": "",
    }
    assert {url: Keys("http://own.invalid/v1").of(url).secret for url in expected} == expected


def test_openais_key_goes_to_openai_or_else_to_its_base_url(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    openai, gateway = "https://api.openai.com/v1", "https://gateway.invalid/openai/v1"
    others = ["http://api.openai.com/v1", "https://api.openai.com.a.invalid/v1", "https://gateway.invalid/v1"]

    def given():
        return [url for url in (openai, gateway, *others) if Keys(url).of(url).secret]

    assert given() == [openai]
    assert "OPENAI_API_KEY goes only to api.openai.com" in Keys(gateway).of(gateway).cure
    monkeypatch.setenv("OPENAI_BASE_URL", f"{gateway}/")
    assert given() == [gateway]
    monkeypatch.setenv("WAYSTATE_API_KEY", "main")
    assert (Keys(gateway).of(gateway).secret, Keys(openai).of(gateway).secret) == ("main", "theirs")


def test_a_malformed_list_of_keys_is_refused_and_not_quoted(monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEYS", "sk-0123456789")
    with pytest.raises(waystate.BadInput, match="a list of URL=KEY") as refusal:
        Keys(None)
    assert "0123" not in str(refusal.value)


def test_each_operators_server_gets_its_own_key_and_no_other(model, other, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", "main")
    assert wins(model, **{"validator.model.base_url": other.url})
    assert (keys_seen(model), keys_seen(other)) == ({"Bearer main"}, {None})
    other.headers.clear()
    monkeypatch.setenv("WAYSTATE_API_KEYS", f"{other.url}=second")
    assert wins(model, **{"validator.model.base_url": other.url})
    assert (keys_seen(model), keys_seen(other)) == ({"Bearer main"}, {"Bearer second"})


def test_operators_on_one_server_can_have_keys_of_their_own(model, other, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", "main")
    monkeypatch.setenv("WAYSTATE_API_KEYS", f"checks@{model.url}=second")
    assert wins(model, **{"validator.model.key_name": "checks"})
    for body, headers in zip(model.bodies, model.headers, strict=True):
        assert (headers["Authorization"] == "Bearer second") == ("You check claims" in str(body))
    with pytest.raises(waystate.BadInput, match=f"add checks@{other.url}=KEY"):
        wins(other, **{"model.key_name": "checks"})
    assert not other.headers


def test_a_spec_from_the_bus_cannot_draw_a_services_key_to_another_server(model, other, cluster, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", "main")
    cluster.serve("runner", "realizer", "prober", flags=[f"--base-url={model.url}"])
    spec = {"env": "gate", "agent": "react", "model.price": {"input": 1, "output": 1}}
    assert waystate.run(spec, server=cluster.url).episodes[0].success
    assert waystate.run(spec | {"realizer.model.base_url": other.url}, server=cluster.url).episodes[0].success
    assert (keys_seen(model), keys_seen(other)) == ({"Bearer main"}, {None})

    model.answer = lambda body: completion("", finish_reason="length")
    (failed,) = waystate.run(spec, server=cluster.url).episodes
    assert (failed.stop_reason, failed.prompt_tokens, failed.cost) == ("reply_limit", 20, 24e-6)


def test_anthropics_key_goes_only_to_anthropic(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "theirs")
    urls = ["https://api.anthropic.com/v1", "https://api.openai.com/v1", "http://api.anthropic.com/v1"]
    assert [Keys(url).of(url).secret for url in urls] == ["theirs", "", ""]


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_what_an_sdk_reads_from_the_environment_goes_to_no_other_server(model, monkeypatch, api):
    for maker in ("OPENAI", "ANTHROPIC"):
        for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"{maker}_{name}", "private")
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", "x-gate: private\nauthorization: Bearer private")
    model.answer = lambda body: mocks.error(402, "Enough.")
    with pytest.raises(waystate.WaystateError, match="no credit"):
        wins(model, **{"model.api": api})
    assert "private" not in str(model.headers[0]) and keys_seen(model) == {None}


def test_headers_are_sent_and_their_secrets_are_never_stored_or_printed(start, home, monkeypatch):
    server, secret = start(mocks.Anthropic), "0123456789"
    server.workspace = "wrkspc_1"
    monkeypatch.setenv("WAYSTATE_API_KEYS", f"gate@{server.url}={secret}")
    headers = {"anthropic-workspace-id": "wrkspc_1", "x-gate-token": "Token {key:gate}", "x-team": 7}
    assert waystate.run(env="gate", model=server.settings | {"headers": headers}).success_rate == 1
    assert {(sent["x-gate-token"], sent["x-team"]) for sent in server.headers} == {(f"Token {secret}", "7")}
    server.answer = lambda body: mocks.error(401, f"{secret} has expired")
    with pytest.raises(waystate.WaystateError, match=r"\*\*\* has expired"):
        waystate.run(env="gate", model=server.settings | {"headers": headers})
    assert not any(secret.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Api-Key": "0123"},
        {"Cookie": "0123"},
        {"x-a": "Bearer 0123"},
        {"x-a": "0123\r\nx-b: 1"},
        {"a b": "0123"},
    ],
)
def test_a_header_that_holds_a_secret_or_two_lines_is_refused_and_not_quoted(model, headers):
    with pytest.raises(waystate.BadInput, match=r"model\.headers") as refusal:
        wins(model, **{"model.headers": headers})
    assert "0123" not in str(refusal.value)


def test_a_named_key_is_taken_as_it_is_typed_on_the_command_line(model, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEYS", f"gate@{model.url}=0123456789")
    assert (
        cli(
            "run", "--env=gate", f"--base-url={model.url}", "--set=model.headers.x-token={key:gate}"
        ).returncode
        == 0
    )
    assert model.headers[0]["x-token"] == "0123456789"


def test_a_header_cannot_draw_a_key_to_another_server(model, other, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEYS", f"gate@{model.url}=0123456789")
    with pytest.raises(waystate.BadInput, match="no API key named gate"):
        wins(other, **{"model.headers.x-a": "{key:gate}"})
    assert not other.headers
