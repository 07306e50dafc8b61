import ipaddress
import json
import math
import socket
from urllib.parse import parse_qs, urlsplit

import pytest

from fakes.site import HTML, QUESTION, FakeSite
from harness.benchmark_data import sample, view
from waystate import BadInput, Setup
from waystate.benchmarks.assistantbench import web
from waystate.benchmarks.assistantbench.environment import AssistantBench
from waystate.benchmarks.assistantbench.scoring import accuracy, answered
from waystate.errors import EnvironmentFailure


@pytest.fixture
def site(monkeypatch):
    with FakeSite() as server:
        monkeypatch.setenv("WAYSTATE_SEARCH_URL", f"{server.url}/search?key=s3cret")
        monkeypatch.setenv("WAYSTATE_PRIVATE_NETWORKS", "127.0.0.1")
        yield server


@pytest.fixture
def begin(tmp_path):
    def begun(question=QUESTION, **setup):
        (tmp_path / "assistant_bench_v1.0_dev.jsonl").write_text(json.dumps(question))
        environment = AssistantBench(Setup(data=str(tmp_path), **setup))
        environment.reset(0)
        return environment

    return begun


def test_the_scorer_reproduces_the_published_cases():
    cases = [
        json.loads(line)
        for line in (sample("assistantbench") / "scorer_cases.jsonl").read_text().splitlines()
    ]
    assert len(cases) == 33
    for case in cases:
        given = case["answer"] if isinstance(case["answer"], str) else json.dumps(case["answer"])
        assert accuracy(given, case["gold_answer"]) == pytest.approx(case["score"], abs=1e-12), case
        assert answered(given) == case["has_ans"], case


def test_each_question_of_the_sample_takes_its_own_answer(site):
    path = sample("assistantbench") / "assistant_bench_v1.0_dev.jsonl"
    environment = AssistantBench(Setup(data=str(path)))
    for seed, line in enumerate(path.read_text().splitlines()):
        gold = json.loads(line)["answer"].strip()
        environment.reset(seed)
        given = json.dumps(gold.splitlines()) if "\n" in gold and "{" not in gold else gold
        assert environment.step(f"answer[{given}]").success, gold


@pytest.mark.parametrize(
    ("given", "gold", "expected"),
    [
        ("$20", "10%", 1 - math.log(2)),
        ("1,5", "1.5", 1),
        ("0", "0", 1),
        ("-3", "3", 0),
        ("[3]", "3", 1),
        ("[3, 3]", "3", 0),
        ("1e999", "3", 0),
        ("Route 66.0", "route 66", 1),
        ("Route 67", "route 66", 0),
        ('["b", "c", "d"]', "c\nb", 2 / 3),
        ('{"price": "10", "extra": 1}', '{"price": 10}', 2 / 3),
        ('{"price": "ten"}', '{"price": 10}', 0),
        ('[["c"], {}, null]', "c", 0),
        ("[" * 5000, "c", 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_partial_credit(given, gold, expected):
    assert accuracy(given, gold) == pytest.approx(expected)


def test_searching_reading_following_a_link_and_answering(site, begin):
    environment, words = begin(), "fare & café #1 ?format=x"
    assert "1. Ferries: Timetables" in environment.step(f"search[{words}]").text
    assert parse_qs(urlsplit(site.requests[0]).query) == {"key": ["s3cret"], "q": [words], "format": ["json"]}
    assert environment.step("read[1]").text.splitlines()[1:] == [
        "Café on board.",
        f"[Fares]({site.url}/fares)",
    ]
    assert "12.50" not in environment.step(f"read[{site.url}/fares]").text
    assert "The adult fare is $12.50." in view(environment.step("more[]"))["note 3"]
    assert environment.step("more[]").invalid
    assert set(environment.step("answer[12.50]").metrics.values()) == {1}
    assert dict(begin().step("answer[]").metrics) == {"accuracy": 0, "answer_rate": 0, "exact_match": 0}


def test_a_bad_page_costs_a_step_and_a_bad_search_engine_ends_the_episode_unscored(site, begin):
    site.pages |= {
        "/image": (200, {"Content-Type": "image/png"}, b"x"),
        "/empty": (200, HTML, b""),
        "/loop": (302, {"Location": "/loop"}, b""),
        "/huge": (200, {"Content-Type": "text/plain"}, b"x" * 3 * web.MAX_PAGE_BYTES),
    }
    environment = begin()
    for path, said in (("gone", "404"), ("image", "image/png"), ("empty", "empty"), ("loop", "Redirects")):
        observation = environment.step(f"read[{site.url}/{path}]")
        assert observation.invalid and said in observation.text
    assert len(web.Web().read(f"{site.url}/huge")) == web.MAX_PAGE_BYTES
    for page in ((503, {}, b""), (200, HTML, b"<p>Hello")):
        site.pages["/search"] = page
        with pytest.raises(EnvironmentFailure, match="WAYSTATE_SEARCH_URL") as raised:
            environment.step("search[x]")
        assert "s3cret" not in str(raised.value)


def test_which_addresses_are_private():
    private = (
        "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 224.0.0.1 255.255.255.255 "
    )
    private += (
        "::1 :: fe80::1%eth0 fc00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    )
    assert [host for host in private.split() if web.may_connect(host, [])] == []
    assert all(web.may_connect(host, []) for host in ("93.184.216.34", "2606:2800:220:1::1"))
    allowed = [ipaddress.ip_network("10.1.0.0/16")]
    assert [host for host in private.split() if web.may_connect(host, allowed)] == ["10.1.2.3"]


def test_a_private_page_is_refused_before_any_connection(site, begin, monkeypatch, tmp_path):
    monkeypatch.delenv("WAYSTATE_PRIVATE_NETWORKS")
    environment, port, attempts = begin(), site.server_port, []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address) or 1 / 0)
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
        assert "its address is private" in environment.step(f"read[http://{host}:{port}/ferry]").text
    for url in (f"http://2130706433:{port}/", f"http://127.1:{port}/", tmp_path.as_uri(), "http://[", "2"):
        assert environment.step(f"read[{url}]").invalid
    assert attempts == site.requests == []


def test_a_redirect_is_held_to_the_same_guard(site, begin, monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr(web, "may_connect", lambda *_: next(verdicts))
    with FakeSite() as inner:
        site.pages["/away"] = (302, {"Location": f"{inner.url}/ferry"}, b"")
        assert "its address is private" in begin().step(f"read[{site.url}/away]").text
    assert site.requests == ["/away"] and inner.requests == []


def test_a_setup_that_cannot_work_is_told_its_cure(site, begin, monkeypatch):
    with pytest.raises(BadInput, match=r"leave out env_options\.search_url"):
        begin(options={"search_url": site.url})
    with pytest.raises(BadInput, match="line 1, record 1: answer: the task has no answer"):
        begin(QUESTION | {"answer": None})
    for name, value in (("WAYSTATE_PRIVATE_NETWORKS", "true"), ("WAYSTATE_SEARCH_URL", "")):
        monkeypatch.setenv(name, value)
        with pytest.raises(BadInput, match=name):
            begin()
