"""An own agent is started as its author would start it."""

import sys

import pytest
import testing_agents

from fakes.model import completion
from harness.support import journal_of, of_kind

ASKS = "from testing_agents import chat\nchat([{'role': 'user', 'content': 'Hello'}])\n"


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)


@pytest.fixture
def answer(play, model):
    def run(agent, **settings):
        model.answer = lambda body: completion("0")
        (episode,) = (run := play(agent, 0, **settings)).episodes
        assert episode.stop_reason == "environment_done", episode.detail
        return of_kind(journal_of(run), "acted")[-1].action

    return run


def test_a_function_may_exit_as_a_script_does(play, answer, tmp_path):
    write(
        tmp_path,
        {"mine.py": f"{ASKS}import sys\ngood = lambda _: sys.exit(0)\nbad = lambda _: sys.exit('Why')"},
    )
    assert answer(f"{tmp_path}/mine.py:good") == ""
    (episode,) = play(f"{tmp_path}/mine.py:bad", 0).episodes
    assert (episode.stop_reason, episode.detail[-3:]) == ("agent_failure", "Why")


def test_a_file_in_a_package_imports_the_rest_of_it(answer, tmp_path):
    imports = "from . import a\nfrom shop.bots import b\nimport c\n"
    files = {"__init__.py": "from .mine import main", **{f"{name}.py": "" for name in "abc"}}
    write(tmp_path / "shop", {"__init__.py": ""})
    write(tmp_path / "shop/bots", files | {"mine.py": f"{imports}{ASKS}main = lambda _: __name__"})
    assert answer(f"{tmp_path}/shop/bots/mine.py:main") == "shop.bots.mine"


def test_its_package_hides_no_installed_one(answer, tmp_path):
    write(tmp_path / "mcp", {"__init__.py": "", "mine.py": f"{ASKS}import mcp.types\nmain = lambda _: 1"})
    assert answer(f"{tmp_path}/mcp/mine.py:main") == "1"


def test_a_neighbour_goes_before_a_framework_of_the_same_name(answer, tmp_path):
    write(tmp_path, {"mcp.py": "NAME = 'mine'", "mine.py": f"import mcp\n{ASKS}main = lambda _: mcp.NAME"})
    assert answer(f"{tmp_path}/mine.py:main") == "mine"


def test_a_command_gets_the_users_python_path_and_none_of_waystates(answer, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "where the environment is")
    monkeypatch.setenv("PYTHONPATH", own := testing_agents.__file__.rpartition("/")[0])
    write(tmp_path, {"mine.py": f"{ASKS}import os\nprint(os.environ['PYTHONPATH'])"})
    assert answer(f"command:{sys.executable} {tmp_path}/mine.py") == own


def test_a_command_may_name_the_home_folder(answer, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "python").symlink_to(sys.executable)
    (tmp_path / "mine.py").symlink_to(testing_agents.__file__)
    assert answer("command:~/python ~/mine.py") == "0"
