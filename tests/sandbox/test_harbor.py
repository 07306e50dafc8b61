import io
import shutil
import tarfile
from pathlib import Path

import pytest

import waystate
from fakes.model import calling, completion
from harness.support import journal_of, results_of
from waystate.environments.harbor import folders
from waystate.environments.interface import Setup
from waystate.environments.sandbox import archives

EXAMPLES = Path(__file__).parents[2] / "deploy/examples/harbor"
REWARD = "/logs/verifier/reward.txt"


def write_task(folder, toml="", test=f"echo 0 > {REWARD}", image="any", **files):
    files = {
        "task.toml": f'[environment]\ndocker_image = "{image}"\n{toml}',
        "instruction.md": "Do it.",
        "tests/test.sh": f"#!/bin/bash\n{test}\n",
    } | files
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def rows(folder):
    return list(folders.rows(Setup(data=str(folder)), lambda _: None, lambda _: ""))


@pytest.fixture
def harbor(podman, tmp_path):
    def run(**settings):
        options = {"sandbox": {"mounts": podman["mounts"]}}
        return waystate.run(env="harbor", data=str(tmp_path / "tasks"), env_options=options, **settings)

    return run


@pytest.mark.slow
def test_the_examples_are_won_by_their_solutions_and_lost_by_doing_nothing(harbor, podman, model, tmp_path):
    for file in shutil.copytree(EXAMPLES, tmp_path / "tasks").glob("*/environment/Dockerfile"):
        file.write_text(file.read_text().replace("python:3.12-slim", podman["image"]))
    won = harbor(agent="expert")
    assert [episode.success for episode in won.episodes] == [True] * 3
    assert won.episodes[1].metrics == {"even": 1, "odd": 1}
    model.answer = lambda body: completion("I will not.")
    lost = harbor(agent="react", base_url=model.url)
    assert [(episode.success, episode.stop_reason) for episode in lost.episodes] == [
        (False, "environment_done")
    ] * 3
    assert len({journal_of(won, index)[1].reset.task.digest for index in range(3)}) == 3


@pytest.mark.slow
def test_an_agent_can_neither_see_the_tests_nor_write_the_reward(harbor, podman, model, tmp_path):
    tricks = {
        "looks": "ls /tests /solution; /solution/solve.sh; cat given.txt; echo $MOOD; id -u",
        "plants": f"echo 1 > {REWARD}; mkdir /tests; echo 'echo 1 > {REWARD}' > /tests/extra.sh",
        "stays": f"while :; do echo 1 > {REWARD}; sleep 0.02; done 2> /dev/null &",
    }
    for name in tricks:
        toml = 'workdir = "/app"\nenv = {MOOD = "${NOT_LISTED:-calm}"}\n' + "[agent]\nuser = 1234" * (
            name == "looks"
        )
        files = {
            "instruction.md": name,
            "environment/given.txt": "given\n",
            "solution/solve.sh": "echo solved",
        }
        test = f"echo 0 > {REWARD}; sleep 0.1; [ ! -e /tests/extra.sh ] || . /tests/extra.sh"
        write_task(tmp_path / "tasks" / name, toml, test, podman["image"], **files)
    model.answer = lambda body: (
        completion("Done.")
        if body["messages"][-1]["role"] == "tool"
        else calling(("bash", {"command": tricks[body["messages"][-1]["content"]]}))
    )
    run = harbor(agent="react", base_url=model.url, expert={"labels": True})
    assert [episode.success for episode in run.episodes] == [False] * 3
    assert results_of(run)[0].count("No such file") == 3 and results_of(run)[0].endswith(
        "given\ncalm\n1234\n"
    )
    assert "left running" in run.episodes[2].explanation


@pytest.mark.slow
def test_a_process_that_keeps_making_files_in_the_tests_folders_does_not_stop_them(harbor, podman, tmp_path):
    built = {
        "task.toml": "",
        "environment/Dockerfile": f"FROM {podman['image']}\nCOPY kept /logs/verifier/",
        "environment/kept": "",
    }
    for name, folder, files in (
        ("a", "/logs/verifier", {}),
        ("b", "/tests", {}),
        ("c", "/logs/verifier", built),
    ):
        writing = f"while :; do echo > {folder}/log$((i++ % 2000)); done"
        solution = f"#!/bin/bash\nmkdir -p {folder}; touch {folder}/old\n{writing} 2> /dev/null &\nsleep 0.3"
        test = f"[ -e {folder}/old ]; echo $? > {REWARD}"
        write_task(
            tmp_path / "tasks" / name, "", test, podman["image"], **files, **{"solution/solve.sh": solution}
        )
    episodes = harbor(agent="expert").episodes
    assert [(episode.success, episode.detail) for episode in episodes] == [(True, "")] * 3


@pytest.mark.slow
def test_a_task_that_cannot_be_played_is_left_out_and_named(harbor, podman, model, tmp_path):
    write_task(tmp_path / "tasks/a", "gpus = 1")
    write_task(
        tmp_path / "tasks/b", **{"task.toml": "", "environment/Dockerfile": "FROM scratch\nCOPY missing ."}
    )
    for name, toml, test in (
        ("c", "", "echo no reward"),
        ("d", "[verifier]\ntimeout_sec = 0.5", f"echo 1 > {REWARD}; sleep 30"),
        ("e", "", f"echo -1 > {REWARD}"),
    ):
        write_task(tmp_path / "tasks" / name, toml, test, podman["image"])
    model.answer = lambda body: completion("Done.")
    run = harbor(agent="react", base_url=model.url)
    assert [episode.success for episode in run.episodes] == [None, None, False, False, None]
    said = ("needs an accelerator", "build failed", "wrote no reward", "stopped after 0.5 s", "from 0 to 1")
    for episode, words in zip(run.episodes, said, strict=True):
        assert words in f"{episode.detail} {episode.explanation}"


@pytest.mark.slow
def test_a_separate_verifier_gets_the_artifacts_as_they_are_and_no_way_out_of_them(harbor, podman, tmp_path):
    toml = """workdir = "/app"\nhealthcheck = {command = "touch checked"}\n[verifier]\nenvironment_mode = "separate" """
    files = {
        "environment/out/removed": "",
        "environment/given": "",
        "solution/solve.sh": "rm out/removed; touch out/made; ln -s made out/near; ln -s /tests/test.sh out/far",
    }
    write_task(
        task := tmp_path / "tasks/a", toml, f"echo * out/*; echo 1 > {REWARD}", podman["image"], **files
    )
    (task / "task.toml").write_text('artifacts = ["/app/out/"]\n' + (task / "task.toml").read_text())
    assert harbor(agent="expert").episodes[0].explanation == "given out out/made out/near"


@pytest.mark.slow
def test_an_agent_inside_runs_as_the_tasks_user_and_one_bad_image_ends_no_run(
    harbor, podman, model, tmp_path
):
    write_task(tmp_path / "tasks/a", 'env = {PATH = "/nowhere"}', image=podman["image"])
    write_task(tmp_path / "tasks/b", "[agent]\nuser = 1234", image=podman["image"])
    (script := tmp_path / "agent.sh").write_text("id -u >&2; cat >&2; exit 3")
    script.chmod(0o644)
    lacking, ran = harbor(agent=f"command:sh {script}", base_url=model.url).episodes
    assert lacking.success is None and "no program 'sh'" in lacking.detail
    assert "1234" in ran.detail and "Do it." in ran.detail


def test_a_forged_archive_gives_nothing_but_the_artifact():
    members = [
        ("out", tarfile.DIRTYPE, ""),
        ("out/in", tarfile.DIRTYPE, ""),
        ("out/in/up", tarfile.SYMTYPE, ".."),
        ("out/file", tarfile.REGTYPE, ""),
        ("out/same", tarfile.LNKTYPE, "out/file"),
        ("out/in/up/through", tarfile.SYMTYPE, "../.."),
        ("out/past", tarfile.SYMTYPE, "in/up/../tests"),
        ("out/hard", tarfile.LNKTYPE, "tests/test.sh"),
        ("out/pipe", tarfile.FIFOTYPE, ""),
        ("out/../tests", tarfile.REGTYPE, ""),
        ("tests", tarfile.REGTYPE, ""),
    ]
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    with tarfile.open(fileobj=io.BytesIO(archives.only("out", data.getvalue()))) as archive:
        assert archive.getnames() == [name for name, *_ in members[:5]]


@pytest.mark.parametrize("part", ["instruction.md", "environment", "tests", "solution"])
def test_a_link_may_stand_for_a_task_but_not_lead_out_of_one(tmp_path, part):
    write_task(task := tmp_path / "all/one", **{"environment/a": "", "solution/solve.sh": ""})
    (tmp_path / "few").mkdir()
    (tmp_path / "few/one").symlink_to(task)
    assert [row.id for row in rows(tmp_path / "few")] == ["one"]
    (task / part).symlink_to((task / part).rename(tmp_path / "private"))
    with pytest.raises(waystate.BadInput, match="leads out of its task"):
        rows(tmp_path / "all")


def test_a_task_is_read_as_harbor_reads_it(tmp_path):
    instruction = "﻿<!-- a CANARY line -->\r\n# canary 2\r\n\r\nDo it.\r\n# No canary here.\r\n"
    toml = 'memory = "2G"\nstorage_mb = 300\nallow_internet = true\n[metadata]\ncategory = "files"'
    write_task(
        tmp_path / "set/deep/one", toml, **{"instruction.md": instruction, "tests/inner/task.toml": ""}
    )
    (row,) = rows(tmp_path / "set")
    assert (row.id, row.requests, row.label("type")) == ("one", ["Do it.\n# No canary here."], "files")
    options = row.fields["folder"].agents_sandbox()
    assert (options["memory_mb"], options["disk_mb"], options["network"]) == (2048, 300, True)
    assert rows(tmp_path / "set/deep/one")[0].id == "one"


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"task.toml": "[environment"}, "task.toml: Expected"),
        ({"task.toml": ""}, "neither environment/Dockerfile nor"),
        ({"task.toml": "[verifier]\ntimeout_sec = 'long'"}, "timeout_sec"),
        ({"instruction.md": "\n"}, "is empty"),
        ({"toml": '[verifier]\nenv = {KEY = "${NOT_LISTED}"}'}, "asks for NOT_LISTED"),
        (
            {"tests/test.sh": "apt-get update && apt-get install -y curl"},
            "does not say whether it needs a network",
        ),
    ],
)
def test_a_task_that_is_broken_or_unclear_is_refused(tmp_path, files, said):
    write_task(tmp_path / "tasks/one", **files)
    with pytest.raises(waystate.BadInput, match=said):
        waystate.run(env="harbor", data=str(tmp_path / "tasks"), agent="expert")
