"""What the simulators that run on a JVM have in common."""

import os
import shutil

from waystate.errors import BadInput

INSTALL_JAVA = "install it with: apt install default-jre-headless (or: brew install openjdk)"


def prepare_java(environment: str, *flags: str) -> None:
    if not shutil.which("java"):
        raise BadInput(f"{environment} needs Java, and there is no `java` on PATH; {INSTALL_JAVA}")
    # Left alone, ScienceWorld's heap grows to several gigabytes.
    usual = "-Xmx768m -XX:+UseSerialGC -XX:-UsePerfData"
    os.environ.setdefault("JAVA_TOOL_OPTIONS", " ".join((usual, *flags)))
