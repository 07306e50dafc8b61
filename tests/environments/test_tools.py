import asyncio
import dataclasses
import json
from pathlib import Path
from typing import Literal

import pydantic
import pytest

import waystate
from fakes.model import completion
from harness.support import journal_of, of_kind
from samples.tool_tasks import calls, task_file
from waystate import BadInput, Setup, ToolEnvironment, WaystateError
from waystate.calls import call_of
from waystate.environments.checking.checker import examine
from waystate.environments.hosting.session import checked, features
from waystate.spec import Spec
from waystate.v1.world_pb2 import Observation, Task, Tool

DEPLOY = Path(__file__).parents[2] / "deploy"
DESK = {"env": str(DEPLOY / "examples/desk.py"), "data": str(DEPLOY / "examples/desk.jsonl")}


class Parcel(pydantic.BaseModel):
    grams: int


def double(number: float) -> float:
    return 2 * number


class Post(ToolEnvironment):
    tools = (double,)

    async def start(self, task):
        self.stamps = task.get("stamps", [])
        return "The counter is open."

    @waystate.tool
    async def send(self, parcel: Parcel, schema: Literal["air", "sea"] = "sea") -> dict:
        """Send a parcel.

        Args:
            parcel: What is sent.
        """
        await asyncio.sleep(0)
        self.stamps.append(schema)
        return {"by": schema, "grams": parcel.grams}

    @waystate.tool(read_only=True)
    def stamped(self):
        return self.stamps

    @waystate.tool(name="close")
    def shut(self, why: str):
        if why:
            raise {"strike": WaystateError}.get(why, KeyError)(why)

    @waystate.tool
    def repeat(self, text: str, times: int) -> str:
        return text * times


async def begun(tmp_path, row=(), kind=Post, **options):
    environment = kind(Setup(data=task_file(tmp_path, {"answer": "yes", **dict(row)}), options=options))
    return environment, *await environment.reset(0)


async def test_schemas_come_from_hints_and_docstrings(tmp_path):
    _, task, first = await begun(tmp_path, instructions="Be brief.")
    assert (task.goal, task.instance, task.instructions, first.text) == (
        "Do it.",
        "t0",
        "Be brief.",
        "The counter is open.",
    )
    assert [(tool.name, tool.read_only) for tool in first.tools] == [
        (name, name == "stamped") for name in ("send", "stamped", "close", "repeat", "double")
    ]
    schema = json.loads(first.tools[0].parameters)
    assert (first.tools[0].description, schema["required"]) == ("Send a parcel.", ["parcel"])
    assert schema["properties"]["parcel"]["description"] == "What is sent."
    assert schema["properties"]["schema"] == {"enum": ["air", "sea"], "type": "string", "default": "sea"}


async def test_calls_run_in_order_and_each_mistake_is_that_calls_result(tmp_path):
    post, *_ = await begun(tmp_path)
    good = await post.call_tools(
        calls(send={"parcel": {"grams": "5"}}, stamped={}, close={"why": ""}, double={"number": 2})
    )
    assert good.results == ['{"by":"sea","grams":5}', '["sea"]', "Done.", "4.0"] and not good.invalid
    bad = await post.call_tools(
        calls(send={"weight": 1}, fly={}, stamped="{oops", close={"why": "lunch"}, start={})
    )
    wanted = [
        "parcel: Field required; weight: Extra",
        "no tool 'fly'",
        "JSON object",
        "KeyError: 'lunch'",
        "no tool",
    ]
    assert bad.invalid and all(words in result for words, result in zip(wanted, bad.results, strict=True))
    assert "at most 64" in (await post.call_tools([call_of("send", {"parcel": {"grams": 1}})] * 65)).text
    assert post.stamps == ["sea"]
    with pytest.raises(WaystateError, match="the tool close failed: strike"):
        await post.call_tools(calls(close={"why": "strike"}))


async def test_a_long_result_is_cut_and_says_so_and_any_action_fits_an_observation(tmp_path):
    post, *_ = await begun(tmp_path, max_result=10)
    seen = await post.call_tools(calls(repeat={"text": "ab", "times": 600}))
    assert seen.text == "ababababab\n[Cut: this is the first 10 of 1,200 characters.]"
    post, *_ = await begun(tmp_path)
    made = [call_of("repeat", {"text": "é", "times": times}) for times in (3, 20_000, *[90_000] * 62)]
    short, *long = checked(await post.call_tools(made)).results
    assert short == "ééé" and all("[Cut" in result for result in long)
    assert (await post.call_tools(made[:3])).results[1:] == ["é" * 20_000, "é" * 90_000]


async def test_the_user_speaks_in_turns_and_only_the_last_answer_is_scored(tmp_path):
    post, task, _ = await begun(tmp_path, {"goal": ["First.", "Second."], "stamps": []})
    assert (task.goal, task.horizon) == ("First.", 40)
    await post.call_tools(calls(send={"parcel": {"grams": 1}}))
    between = await post.step("no")
    assert (between.goal, between.done) == ("Second.", False) and (await post.step("Yes.")).success
    await post.reset(0)
    assert post.stamps == []


async def test_a_read_only_call_can_be_probed(tmp_path):
    post, *_ = await begun(tmp_path)
    seen = await post.call_tools(calls(stamped={}, send={"parcel": {"grams": 1}}))
    assert [(fact.field, fact.value) for fact in seen.facts] == [("stamped()", "[]")]
    probed = await post.probe("stamped()")
    assert (probed.value, probed.result, [probed.call]) == ('["sea"]', '["sea"]', calls(stamped={}))
    assert features(DESK["env"]).probes and not hasattr(type("Plain", (ToolEnvironment,), {}), "probe")


async def test_a_probe_finds_a_change_at_the_end_of_a_long_result(tmp_path):
    post, *_ = await begun(tmp_path, {"stamps": ["air"] * 500})
    (fact,) = (await post.call_tools(calls(stamped={}))).facts
    assert (await post.probe(fact.field)).value == fact.value
    post.stamps[-1] = "sea"
    probed = await post.probe(fact.field)
    assert probed.value != fact.value and probed.value[:1000] == fact.value[:1000]
    assert json.loads(probed.result) == post.stamps


@pytest.mark.parametrize(
    ("scorer", "wanted", "right", "wrong"),
    [
        ("exact", ["Paris", "Lutetia"], [" **paris**.", "LUTETIA"], ["It is Paris", ""]),
        ("exact", -1.5, ["-1.5"], ["1.5", "-15"]),
        ("contains", 5, ["It is 5.", "(5)"], ["15", "5.5", "0.5", "5th"]),
        ("number", 1234.5, ["2 cost $1,234.50.", "1.2345e3"], ["1234.5, or 7", "none", "-1234.5"]),
        ("number", "-3", ["\N{MINUS SIGN}3", "-$3"], ["1-3"]),
    ],
)
async def test_ready_scorers(tmp_path, scorer, wanted, right, wrong):
    post, *_ = await begun(tmp_path, {"answer": wanted}, scorer=scorer)
    assert [await post.score(answer) for answer in right + wrong] == [True] * len(right) + [False] * len(
        wrong
    )


async def test_a_model_grades_and_an_unreadable_grade_is_no_loss(tmp_path, model):
    post, *_ = await begun(tmp_path, {"answer": "Oslo"}, scorer="model", grader={"base_url": model.url})
    model.answer = lambda body: completion("Yes" if '"In Oslo."' in body["messages"][-1]["content"] else "No")
    assert [await post.score(answer) for answer in ("In Oslo.", "Bergen")] == [True, False]
    assert "Reference: Oslo" in model.bodies[-1]["messages"][-1]["content"]
    model.answer = lambda _: completion("Hmm.")
    with pytest.raises(WaystateError, match="neither yes nor no"):
        await post.score("Oslo")
    with pytest.raises(BadInput, match="WAYSTATE_ALLOWED_URLS"):
        Post(dataclasses.replace(post.setup, allowed_urls=[]))


CSV = 'id,goal,answer,stamps\n1,"Grüße, Oslo",42,"[""air""]"\n2,"[""One."", ""Two.""]",7,[]\n'
ROWS = [
    {"id": 1, "goal": ["Grüße, Oslo"], "answer": "42", "stamps": ["air"]},
    {"id": 2, "goal": ["One.", "Two."], "answer": "7", "stamps": []},
]
SAVED = {
    "plain.csv": CSV.encode(),
    "windows.CSV": ("\ufeff" + CSV.replace("id,goal", "ID, Goal ") + ",,,\n").replace("\n", "\r\n").encode(),
    "titled.csv": 'Tasks;;;\n\nid;goal;answer;stamps;\n1;Grüße, Oslo;42;["air"];\n2;["One.", "Two."];7;[];\n'.encode(),
    "array.json": json.dumps(ROWS, indent=2).encode(),
    "powershell.jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-16"),
    "table.parquet": None,
}


@pytest.mark.parametrize("name", SAVED)
async def test_a_task_file_reads_the_same_however_it_was_saved(tmp_path, name):
    if SAVED[name]:
        (tmp_path / name).write_bytes(SAVED[name])
    else:
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / name)
    post = Post(Setup(data=str(tmp_path / name)))
    assert (post.task_ids(), (await post.reset(0))[0].goal, post.stamps) == (
        ["1", "2"],
        "Grüße, Oslo",
        ["air"],
    )
    assert (await post.step("42")).success
    await post.reset(1)
    assert (await post.step("Done.")).goal == "Two."


@dataclasses.dataclass
class Order:
    count: int


class Typed(Post):
    scorer = "number"

    def start(self, task: Order):
        self.order = task


@pytest.mark.parametrize(
    ("last", "problem"),
    [
        ("b,,1,1", "line 3: goal"),
        ("a,Go.,1,1", "line 3: the id 'a' is also that of line 2"),
        ("b,Go.,,1", "line 3: the number scorer needs an `answer`"),
        ('b,Go.,"1,5",1', "line 3: the answer '1,5' is not a number"),
        ("b,Go.,1,many", "line 3: count: input should be a valid integer"),
        ("b,Go, now.,1,1", "line 3: the row has 5 cells for 4 columns"),
    ],
)
def test_a_bad_row_is_named_before_any_episode_starts(tmp_path, last, problem):
    (path := tmp_path / "tasks.csv").write_text(f"id,goal,answer,count\na,Go.,1,1\n{last}\n")
    with pytest.raises(BadInput, match=f"tasks.csv, {problem}"):
        waystate.run(env=Typed, data=str(path), agent="expert", episodes=1)
    assert not waystate.runs()


def test_tasks_are_chosen_by_split_and_type(tmp_path):
    rows = [{"answer": 1, "split": split, "type": kind} for split in ("Train", "test") for kind in "ab"]
    data = task_file(tmp_path, *rows)
    assert Post(Setup("b", "train", data)).task_ids() == ["t1"]
    with pytest.raises(BadInput, match="unknown split 'dev'"):
        Post(Setup("", "dev", data))


def test_mistakes_in_the_class_are_explained(tmp_path):
    with pytest.raises(BadInput, match="waystate calls close itself"):
        type("Door", (ToolEnvironment,), {"close": waystate.tool(lambda self: None)})
    source = (DEPLOY / "examples/desk.py").read_text()
    (path := tmp_path / "desk.py").write_text(source.replace('task["orders"]', 'task["order"]'))
    line = source[: source.index('task["orders"]')].count("\n") + 1
    (episode,) = waystate.run(DESK, env=str(path), agent="expert", episodes=1).episodes
    assert episode.success is None and f"KeyError: 'order' (desk.py, line {line})" in episode.detail


class Unwired(waystate.Environment):
    isolated = False

    def reset(self, seed):
        return Task(goal="Look."), Observation(tools=[Tool(name="look", parameters="{}")])

    def step(self, action):
        return Observation(done=True)


def test_an_environment_that_offers_tools_and_cannot_call_them_is_told_what_it_lacks(model):
    with pytest.raises(BadInput, match=r"offers tools, so it needs a method call_tools\(calls\)"):
        waystate.run(env=Unwired, agent="react", base_url=model.url)
    assert not model.bodies


def test_the_desks_expert_wins_every_task_and_an_agent_that_only_talks_does_not(model):
    run = waystate.run(DESK, agent="expert", concurrency=1)
    assert [episode.success for episode in run.episodes] == [True] * 12
    assert [episode.instance for episode in waystate.run(DESK, agent="expert", seed=1).episodes] == ["cancel"]
    assert len(waystate.resume(episodes=2).episodes) == 2
    model.answer = lambda _: completion("Your order is cancelled.")
    run = waystate.run(DESK, agent="react", base_url=model.url, tasks=["cancel"])
    assert run.episodes[0].success is False and len(of_kind(journal_of(run), "acted")) == 1


async def test_the_checker_calls_tools_and_finds_one_that_is_not_read_only(tmp_path):
    checks = {check.name: check for check in await examine(Spec(**DESK))}
    assert all(check.ok for check in checks.values()) and "probes agreed" in checks["probes"].detail
    counting = 'self.orders[id]["price"] += 1\n        return self.orders[id]\n'
    (path := tmp_path / "desk.py").write_text(
        (DEPLOY / "examples/desk.py").read_text().replace("return self.orders[id]\n", counting)
    )
    failed = [check.name for check in await examine(Spec(**DESK | {"env": str(path)})) if not check.ok]
    assert failed == ["probes"]


def test_a_subclass_may_have_its_own_methods_for_tasks(tmp_path):
    class Own(waystate.ToolEnvironment):
        tools = []  # noqa: RUF012

        def _read_tasks(self): ...
        def _check_task(self): ...
        def _prepare_task(self): ...

    (data := tmp_path / "t.jsonl").write_text('{"id": 1, "goal": "Say a.", "answer": "a", "expert": ["a"]}')
    assert waystate.run(env=Own, data=str(data), agent="expert").success_rate == 1
