import subprocess
import sys

import pytest

from waystate import BadInput
from waystate.system import tokens


def test_a_token_is_found_for_as_long_as_its_server_lives():
    with tokens.published("127.0.0.1:1", tokens.Token("sesame")) as held:
        server = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, pass_fds=[held])
    with server, tokens.published("127.0.0.1:2", tokens.Token("other")):
        assert tokens.find("127.0.0.1:1").secret == "sesame"
        assert not tokens.file_of("127.0.0.1:1").stat().st_mode & 0o077
        server.kill()
    assert tokens.find("127.0.0.1:1") is None
    with tokens.published("127.0.0.1:3", tokens.Token("next")):
        assert not tokens.file_of("127.0.0.1:1").exists()


def test_a_folder_that_cannot_hold_tokens_is_explained(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(BadInput, match="set XDG_STATE_HOME"), tokens.published("a:1", tokens.Token("x")):
        pass
