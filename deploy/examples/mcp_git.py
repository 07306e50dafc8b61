"""Tasks for mcp-server-git, each in a new repository, and scored by what has become of that."""

import subprocess
import tempfile

import waystate


class Repository(waystate.McpEnvironment):
    replay = "score"  # Each episode has a repository of its own, so its calls are safe to repeat.
    only = (
        "git_status",
        "git_log",
        "git_add",
        "git_commit",
        "git_branch",
        "git_create_branch",
        "git_checkout",
    )

    def start(self, task: dict) -> None:
        self.task, self.folder = task, tempfile.TemporaryDirectory()
        self.git("init", "--initial-branch=main")
        self.git("config", "user.name", "Ada Quill")
        self.git("config", "user.email", "ada@example.org")
        self.git("commit", "--allow-empty", "--message=Begin the atlas")
        self.servers = [f"env -C {self.folder.name} mcp-server-git --repository ."]

    def score(self, answer: str) -> float:
        return self.task["shows"] in (self.git(*self.task["git"]) if "git" in self.task else answer)

    def git(self, *arguments: str) -> str:
        return subprocess.check_output(["git", "-C", self.folder.name, *arguments], text=True)
