"""`waystate optimize`, with an agent that obeys its prompt and a rewriter that reads the losses."""

import json
import re
import shutil
import signal
import subprocess
import sys

import pytest
import testing_depot
import yaml

import waystate
from fakes.model import FakeModel, calling, completion, obeying
from harness.support import cli, cli_json
from waystate.journal.summary import Episode
from waystate.optimizing import history
from waystate.optimizing.budget import Budget
from waystate.optimizing.rewriting import NoRewrite, prompt_in
from waystate.optimizing.settings import OptimizeSpec
from waystate.spec.files import load_spec
from waystate.v1.origin_pb2 import ModelCall

RULE = testing_depot.RULE
PRICE = {"input": 1000, "output": 1000}


def agent(body):
    """When it samples, it sometimes tries freight unasked."""
    if body["messages"][-1]["role"] == "tool":
        return completion("Done.")
    text = json.dumps(body["messages"])
    is_heavy = int(re.search(r"(\d+) kg\.", text)[1]) > 20
    tries = body.get("temperature") and body["seed"] % 4
    return calling(("send", {"by": "freight" if is_heavy and ("go by freight" in text or tries) else "post"}))


def rewriting(body):
    shown = body["messages"][-1]["content"]
    old = shown.split("```")[-2].strip()
    is_told = f"The scorer said: {RULE}" in shown or re.search("A try that won.*freight", shown)
    new = f"{old}\n{RULE}" if is_told else f"{old}\nTry harder."
    return completion(f"It needs a rule.\n```text\n{new}\n```")


@pytest.fixture
def rewriter():
    with FakeModel() as server:
        server.answer = obeying(rewriting)
        yield server
        server.shutdown()


@pytest.fixture
def spec(tmp_path, model, rewriter):
    """Writes a spec, and 32 tasks of which the last 12 are in `split`."""
    model.answer = obeying(agent)

    def write(split="test", **settings):
        (folder := tmp_path / "my own").mkdir(exist_ok=True)
        shutil.copy(testing_depot.__file__, folder / "depot.py")
        rows = [{"id": f"p{n}", "kg": 5 + n % 2 * 30 + n // 4} for n in range(32)]
        with (folder / "tasks.jsonl").open("w") as file:
            for n, row in enumerate(rows):
                part = {"split": "train" if n < 20 else split} if split else {}
                print(json.dumps(row | part | {"goal": f"Parcel #{n}# weighs {row['kg']} kg."}), file=file)
        values = {"env": "depot.py", "data": "tasks.jsonl", "agent": "react", "model.base_url": model.url}
        values |= {"optimize.model.base_url": rewriter.url, "optimize.episodes": 80, "optimize.forks": 0}
        (path := folder / "spec.yaml").write_text(yaml.safe_dump(values | settings))
        return path

    return write


def shown(server):
    return {int(n) for n in re.findall(r"#(\d+)#", json.dumps(server.bodies))}


def test_a_rule_that_the_losses_reveal_raises_held_out_success_and_the_spec_repeats_it(spec, rewriter):
    done = cli_json("optimize", spec())
    assert (done["before"], done["after"], done["texts"]) == (
        0.5,
        1,
        {"instructions": f"Send the parcel.\n{RULE}"},
    )
    assert done["difference"]["pairs"] == 12 and done["difference"]["low"] > 0
    assert shown(rewriter) and max(shown(rewriter)) < 20
    again = waystate.run(done["spec"])
    assert (again.success_rate, {e.split for e in again.episodes}, again.asked) == (1, {"test"}, 12)
    runs = [row["run"] for rows in done["report"]["environments"].values() for row in rows]
    assert "+50.0" in cli("report", *runs, "--brief").stdout


@pytest.mark.parametrize(
    ("split", "settings", "count"),
    [
        (None, {}, 8),
        ("val", {"episodes": 6}, 6),
        (None, {"tasks": ["p1", "p2", "p3"], "repeats": 2}, 3),
        ("test", {"tasks": ["p21", "p22"]}, 2),
    ],
)
def test_the_rewriter_sees_no_task_that_is_held_out(spec, rewriter, split, settings, count):
    rewriter.answer = lambda body: completion(f"```\nTry {len(rewriter.bodies)} times.\n```")
    done = waystate.optimize(spec(split, **settings), optimize={"episodes": 200})
    held = {int(e.instance[1:]) for e in waystate.run(done.spec).episodes}
    assert len(held) == count and len(shown(rewriter)) > 3 and not held & shown(rewriter)
    assert not split or max(shown(rewriter)) < 20
    assert (done.after, done.texts, done.difference) == (done.before, {}, None)
    assert "did not help" in done.stopped


def test_an_agent_that_seldom_loses_still_learns(spec):
    data = (path := spec()).with_name("tasks.jsonl")
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    light = [row | {"kg": 3, "goal": f"{row['id']} weighs 3 kg."} for row in rows[:20]]
    data.write_text("\n".join(map(json.dumps, [*light[:5], rows[5], *light[6:], *rows[20:]])))
    assert waystate.optimize(path).after == 1


def test_a_training_task_that_is_a_copy_of_a_held_out_one_is_not_shown(spec, rewriter):
    data = (path := spec()).with_name("tasks.jsonl")
    rows = [json.loads(line) for line in data.read_text().splitlines()][20:]
    copies = [row | {"id": f"copy of {row['id']}", "split": "train"} for row in rows]
    data.write_text("\n".join(map(json.dumps, rows + copies)))
    assert "no loss" in waystate.optimize(path).stopped and not rewriter.bodies


def test_where_the_scorer_explains_nothing_blame_shows_what_would_have_won(spec):
    path = spec(env_options={"mute": True})
    assert waystate.optimize(path, optimize={"episodes": 30}).after == 0.5
    assert waystate.optimize(path, optimize={"forks": 30, "episodes": 240}).after == 1


def test_an_operators_prompt_is_rewritten_and_a_broken_template_costs_only_its_try(spec, rewriter):
    def answer(body):
        old = body["messages"][-1]["content"].split("```")[-2]
        news = ["{% block system %}", "No blocks.", old.replace("{{ opening }}", "{{ unknown }}")]
        news.append(old.replace("{{ opening }}", RULE))
        return completion(f"```{news[len(rewriter.bodies) - 1]}```")

    rewriter.answer = answer
    done = waystate.optimize(spec(**{"optimize.rewrite": "realizer.prompts.call"}))
    assert (done.after, len(rewriter.bodies)) == (1, 4)
    assert load_spec(done.spec).realizer.prompts == {"call": done.texts["realizer.prompts.call"]}


def test_the_budgets_hold(spec, rewriter):
    rewriter.answer = lambda body: completion(f"```\nTry {len(rewriter.bodies)} times.\n```")
    done = waystate.optimize(spec(), optimize={"episodes": 25})
    assert 10 < len(waystate.load(done.search).episodes) == done.episodes <= 25
    path = spec(**{"model.price": PRICE, "optimize.model.price": dict(PRICE)})
    once = waystate.load(waystate.optimize(path, optimize={"episodes": 20}).search).episodes[0].cost
    done = waystate.optimize(path, optimize={"cost": 60 * once})
    assert "optimize.cost" in done.stopped and 12 * once < done.cost <= 48 * once and rewriter.bodies
    with pytest.raises(waystate.BadInput, match="too low"):
        waystate.optimize(path, optimize={"cost": 15 * once})


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"optimize.cost": 5}, "set model.price"),
        ({"optimize.rewrite": "user.prompts.reply"}, "part of the task"),
        ({"optimize.rewrite": "realizer.prompts.cal"}, "call"),
        ({"optimize.rewrite": "validator.prompts.validate"}, "realizer"),
        ({"optimize.episode": 50}, "did you mean 'optimize.episodes'"),
        ({"optimize.rewrite": "realizer.prompts.react"}, "not used"),
        ({"optimize.rewrite": "realizer.prompts.call", "agent": "command:cat"}, "never sent"),
        ({"agent": "expert"}, "calls no model"),
    ],
)
def test_what_cannot_work_is_refused(spec, rewriter, settings, said):
    with pytest.raises(waystate.BadInput, match=said):
        waystate.optimize(spec(**settings))
    assert not rewriter.bodies


def test_a_rewriter_that_refuses_ends_the_search_with_its_own_words(spec, rewriter):
    rewriter.answer = lambda _: (401, {"error": {"message": "Wrong key."}})
    with pytest.raises(waystate.WaystateError, match="Wrong key"):
        waystate.optimize(spec())
    (whole,) = map(history.read, history.names())
    assert whole.state == "failed" and "Wrong key" in whole.detail


@pytest.mark.parametrize("held", [{"episodes": 3}, {"tasks": [0, 1, 2]}])
def test_tasks_that_are_made_up_are_held_out_by_their_seeds(model, rewriter, held):
    model.answer = lambda _: completion("look()")
    rewriter.answer = lambda _: completion("Nothing.")
    own = {"model": {"base_url": rewriter.url}, "episodes": 20, "batch": 2}
    done = waystate.optimize(
        env="objects:S1", agent="react", base_url=model.url, horizon=1, optimize=own, **held
    )
    assert min(e.seed for e in waystate.load(done.search).episodes) > 1000
    assert [e.seed for e in waystate.run(done.spec).episodes] == [0, 1, 2]
    assert "realizer.prompts.react" in json.dumps(rewriter.bodies[0])


@pytest.mark.parametrize(
    "before", ["", "It said:\n```\nno\n```\nSo:\n", "Not ```this```.\n```json\n1\n```\n"]
)
@pytest.mark.parametrize(
    ("fence", "prompt"),
    [
        ("```", "Be brief.\nAnswer:"),
        ("```", "Give JSON.\n```json\n{}\n```\nBe brief."),
        ("```", "Reply so:\n```\nYes\n```"),
        ("````", "An example.\n```\nYes\n```\nBe brief."),
    ],
)
def test_the_new_prompt_is_the_last_fenced_block_with_those_that_it_holds(before, fence, prompt):
    assert prompt_in(f"{before}{fence}\n{prompt}\n{fence}\nThat should do.") == prompt


@pytest.mark.parametrize(
    "reply",
    [
        "I cannot help with that.",
        "Change ```this``` and\n```that``` in it.",
        "Here it is:\n```\nBe brief.",
        "It said:\n```\nno\n```\nSo:\n```\nBe brief.",
    ],
)
def test_a_reply_with_no_whole_block_gives_no_prompt(reply):
    with pytest.raises(NoRewrite):
        prompt_in(reply)


def test_every_candidate_is_recorded_with_its_parent_and_its_scores(spec, rewriter):
    first = [f"I think that {RULE}", "```\nTry harder.\n```"]
    rewriter.answer = lambda body: completion(first.pop(0)) if first else rewriting(body)
    done = waystate.optimize(spec())
    whole = history.read(done.id)
    tried = [history.candidate(done.id, number) for number in range(whole.candidates)]
    assert [(each.parent, each.verdict) for each in tried] == [
        (None, "kept"),
        (0, "unusable"),
        (0, "dropped"),
        (0, "kept"),
    ]
    assert (whole.state, whole.best, whole.report, whole.episodes) == (
        "finished",
        3,
        done.report,
        done.episodes,
    )
    assert (tried[3].texts, tried[3].reply, tried[1].reply) == (
        done.texts,
        "It needs a rule.",
        f"I think that {RULE}",
    )
    assert tried[2].batch.score == tried[2].parent_batch.score < 1 and not tried[2].ranking.results
    assert tried[0].ranking.score < tried[3].ranking.score == tried[3].batch.score == 1
    played = {e.id: e for e in waystate.load(whole.runs["search"]).episodes}
    for each in tried:
        for result in each.batch.results + each.ranking.results:
            assert (played[result.episode].instance, played[result.episode].score) == (
                result.task,
                result.score,
            )
            assert waystate.events(result.episode)[1].reset.task.instructions == each.texts["instructions"]


def test_a_rewriter_that_repeats_a_text_which_was_kept_does_not_go_on_for_ever(spec, model, rewriter):
    """Each of the two texts wins the parcels that the other loses."""
    model.answer = lambda body: (
        completion("Done.")
        if body["messages"][-1]["role"] == "tool"
        else calling(("send", {"by": "freight" if "Use freight" in json.dumps(body) else "post"}))
    )
    rewriter.answer = lambda _: (
        completion("```\nUse freight.\n```") if len(rewriter.bodies) < 60 else (401, {"error": "Enough."})
    )
    assert "did not help" in waystate.optimize(spec(episodes=2), optimize={"batch": 1}).stopped


def test_copies_of_held_out_tasks_do_not_choose_the_text(spec):
    """The rewrite wins one training task, and otherwise only the copies."""
    data = (path := spec()).with_name("tasks.jsonl")
    held = [{"id": n, "kg": 30, "goal": f"{n} is 30 kg.", "split": "test"} for n in range(7)]
    copies = [row | {"id": f"copy of {row['id']}", "split": "train"} for row in held]
    own = {"id": "own", "kg": 40, "goal": "It is 40 kg.", "split": "train"}
    data.write_text("\n".join(map(json.dumps, [own, *held, *copies])))
    said = cli("optimize", path, "--budget", "80").stderr
    assert "rewrite 1 scores 12% on 8 training tasks" in said


def test_the_cost_holds_failed_attempts_and_is_not_given_if_a_model_has_no_price():
    budget, paid = (
        Budget(OptimizeSpec()),
        {"cost": 1, "cost_by_operator": {"realizer": 1}, "discarded_cost": 2},
    )
    budget.count(Episode.model_construct(prompt_tokens=5, **paid))
    assert budget.whole_cost == 3
    budget.count_rewrite(ModelCall())
    assert budget.whole_cost is None


def test_a_reply_that_is_cut_off_or_withheld_costs_only_its_try(spec, rewriter):
    bad = [("```\nSend", "length"), ("", "length"), ("", "content_filter")]

    def answer(body):
        if body["seed"] > len(bad):
            return rewriting(body)
        text, reason = bad[body["seed"] - 1]
        return completion(text, finish_reason=reason)

    rewriter.answer = answer
    done = cli("optimize", spec(episodes=2))
    assert "after: 100%" in done.stdout and "rewrite 1 cannot be used: it was cut off" in done.stderr


def test_an_interrupt_keeps_the_best_spec_so_far(spec, model, home):
    def interrupting(body):
        if RULE in (text := json.dumps(body)) and "#20#" in text and len(body["messages"]) == 2:
            child.send_signal(signal.SIGINT)
        return agent(body)

    model.answer = interrupting
    child = subprocess.Popen(
        [sys.executable, "-m", "waystate", "optimize", spec()], stderr=subprocess.PIPE, text=True
    )
    said = child.communicate(timeout=60)[1]
    assert (
        child.returncode == 130
        and RULE in load_spec(re.search(r" is (\S+yaml)", said)[1]).env_options["instructions"]
    )
    assert [(each.state, each.best) for each in map(history.read, history.names())] == [("interrupted", 1)]


def test_on_the_bus_the_runners_play(spec, model, cluster):
    path = spec(env="depot", env_options={"mute": True}, **{"optimize.forks": 30, "optimize.episodes": 240})
    cluster.serve("runner", flags=[f"--data-root={path.parent}"])
    cluster.serve("realizer", flags=[f"--base-url={model.url}"])
    done = waystate.optimize(path, server=cluster.url)
    assert (done.before, done.after) == (0.5, 1) and not waystate.runs()
    assert waystate.run(done.spec, server=cluster.url).success_rate == 1
