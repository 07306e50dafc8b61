"""What a user's environment may do without costing more than its own episode."""

import json
import textwrap

import pyarrow
import pyarrow.parquet
import pytest

import waystate
from harness.support import alive, cli, until
from waystate.system import processes

OWN = """
import asyncio, atexit, os, subprocess, sys, threading, time
from waystate import BadInput, Environment
from waystate.v1.world_pb2 import Observation, Task

class Unsayable(Exception):
    def __str__(self):
        raise RuntimeError

class Own(Environment):
    isolated = {isolated}

    {kind} reset(self, seed):
        self.seed = seed
        return Task(goal="You are in 東京.", horizon=2), Observation(text="Café 🚆", actions=["行く"])

    {kind} step(self, action):
        if self.seed == 0:
{step}
        return Observation(text="You are in 東京.", done=True, success=True, score=1)

    {kind} close(self):
{close}
"""


@pytest.fixture
def own(tmp_path):
    def write(step="pass", close="pass", *, isolated=True, kind="def"):
        step, close = textwrap.indent(step, " " * 12), textwrap.indent(close, " " * 8)
        source = OWN.format(step=step, close=close, isolated=isolated, kind=kind)
        (tmp_path / "own.py").write_text(source, encoding="utf-8")
        return str(tmp_path / "own.py")

    return write


def play(env, **settings):
    return waystate.run(env=env, agent="random", episodes=2, concurrency=1, **settings)


@pytest.mark.parametrize("isolated", [True, False])
def test_async_methods_are_awaited_on_one_loop(own, tmp_path, isolated):
    step = "await asyncio.sleep(0.01); self.loop = asyncio.get_running_loop()"
    close = f"if getattr(self, 'loop', None) is asyncio.get_running_loop(): open('{tmp_path}/closed', 'w').close()"
    assert play(own(step, close, isolated=isolated, kind="async def")).success_rate == 1
    assert (tmp_path / "closed").exists()


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("return Observation(text='.', done=True, score=float('nan'))", "not nan"),
        ("return Observation(text='.', done=True, score=float('inf'))", "not inf"),
        ("return Observation(text='.', done=True, reward=float('-inf'))", "reward must be finite"),
        ("return Observation(text='.', done=True, metric_weights={'f1': float('nan')})", "must be finite"),
        (r"raise ValueError('half \ud83d of an emoji\x00')", r"half \ud83d of"),
        ("raise Unsayable", "Unsayable"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("await asyncio.sleep(60)", "raise step_timeout"),
    ],
)
def test_an_odd_number_or_exception_costs_one_episode_and_leaves_valid_json(own, step, said):
    run = play(own(step, "raise OSError", isolated=False, kind="async def"), step_timeout=0.2)
    assert [e.success for e in run.episodes] == [None, True]
    assert said in run.episodes[0].detail and run.episodes[0].stop_reason.startswith("environment_")
    assert json.loads(waystate.load().model_dump_json(), parse_constant=pytest.fail)["scored"] == 1


def test_nothing_that_an_environment_prints_spoils_json(own, tmp_path):
    step = """
print("a"); sys.__stdout__.write("b"); os.write(1, b"c"); os.system("echo d"); atexit.register(print, "e")
threading.Thread(target=lambda: (threading.main_thread().join(), print("f"))).start()
"""
    result = cli("run", "--env", own(step, isolated=False), "--agent=random", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["scored"] == 1 and {"e", "f"} <= set(result.stderr.split())


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pass", "os._exit(1)", "time.sleep(60)"])
def test_children_end_with_their_environment_though_they_detach(own, tmp_path, ending):
    step = f"""
subprocess.run(["sh", "-c", "sleep 60 & echo $! > {tmp_path}/orphan"], start_new_session=True)
if {"_exit" not in ending}:
    bare = subprocess.Popen(["/bin/sleep", "60"], start_new_session=True, env={{}})
    open("{tmp_path}/bare", "w").write(str(bare.pid))
{ending}
"""
    play(own(step), step_timeout=2)
    pids = [int(path.read_text()) for path in (tmp_path / "orphan", tmp_path / "bare") if path.exists()]
    assert pids and until(lambda: not any(map(alive, pids)), 5)


@pytest.mark.slow
def test_output_needs_no_utf8_locale_and_json_is_utf8_all_the_same(own):
    latin = processes.python_environment() | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "latin-1"}
    flags = ["--env", own("raise ValueError('é東')"), "--agent=random"]
    told = cli("run", *flags, "--seed=1", env=latin, encoding="latin-1")
    assert told.returncode == 0 and r"\u6771" in told.stderr
    assert r"Café \U0001f686" in cli("show", env=latin, encoding="latin-1").stdout
    printed = cli("run", *flags, "--json", env=latin, encoding="utf-8", errors="replace").stdout
    assert "é東" in json.loads(printed)["episodes"][0]["detail"]


@pytest.mark.parametrize("text", ["", "# env: objects:S2\n\n"])
def test_an_empty_spec_file_is_refused(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(waystate.BadInput, match="is empty"):
        waystate.run(tmp_path / "spec.yaml")


def hub_row(name):
    titles = ["Mira Holt", "Dunmere"]
    return {
        "id": name,
        "question": "By which lake does Mira Holt live?",
        "answer": "Lake Orrin",
        "type": "bridge",
        "supporting_facts": {"title": titles, "sent_id": [0, 1]},
        "context": {
            "title": titles,
            "sentences": [["Mira Holt lives in Dunmere."], ["Dunmere is small.", "It is by Lake Orrin."]],
        },
    }


def test_a_dataset_is_read_as_the_hub_lays_it_out(tmp_path):
    def won(data, **settings):
        run = waystate.run(env="hotpotqa", agent="expert", data=str(data), concurrency=1, **settings)
        return [(e.split, e.instance) for e in run.episodes if e.metrics["joint_em"] == 1]

    (folder := tmp_path / "hotpot_qa/distractor").mkdir(parents=True)
    shards = [folder / f"validation-0000{n}-of-00002.parquet" for n in range(2)]
    for shard, names in zip(shards, ("ab", "c"), strict=True):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(map(hub_row, names))), shard)
    (folder / "train.jsonl").write_text(json.dumps(hub_row("t")))
    assert won(folder.parent, episodes="all") == [("dev", "a"), ("dev", "b"), ("dev", "c")]
    assert won(folder, split="train", tasks=["t"]) == [("train", "t")]
    shards[0].write_bytes(b"version https://git-lfs")
    with pytest.raises(waystate.BadInput, match="cannot be read as Parquet"):
        won(shards[0])
    shards[0].unlink()
    with pytest.raises(waystate.BadInput, match="has 1 of the 2 files"):
        won(folder)
