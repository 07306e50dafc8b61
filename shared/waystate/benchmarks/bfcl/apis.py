"""A task's simulated APIs. The authors' executor evaluates a call as Python; here it is looked up by its name."""

import ast
import copy
import functools
import importlib
import inspect
import json
from typing import Any

from waystate.benchmarks.bfcl import package
from waystate.calls import arguments_of, call_of
from waystate.environments.tools.results import Result
from waystate.v1.origin_pb2 import ToolCall


class Apis:
    def __init__(self, task: dict[str, Any]) -> None:
        config = package.module("constants.executable_backend_config")
        self.instances: dict[str, Any] = {}
        self.methods: dict[str, Any] = {}
        for name in task["involved_classes"]:
            self.instances[name] = api = getattr(
                importlib.import_module(config.CLASS_FILE_PATH_MAPPING[name]), name
            )()
            if name not in config.STATELESS_CLASSES:
                scenario = copy.deepcopy(task["initial_config"].get(name, {}))
                api._load_scenario(scenario, long_context="long_context" in task["id"])
            self.methods |= {
                key: one for key, one in inspect.getmembers(api, inspect.ismethod) if key[0] != "_"
            }

    def call(self, call: ToolCall) -> Result:
        """Worded as the authors word it, since their check compares these texts."""
        try:
            # Their executor cannot read NaN or Infinity either.
            value = self.methods[call.name](**json.loads(json.dumps(arguments_of(call), allow_nan=False)))
            return Result(_as_text(value), failed=isinstance(value, dict) and "error" in value)
        except Exception as error:
            return Result(f"Error during execution: {error}", failed=True)

    def read(self, written: str) -> ToolCall:
        """A gold call, which is written in Python and has only literals as its arguments."""
        call = ast.parse(written.strip(), mode="eval").body
        assert isinstance(call, ast.Call) and isinstance(call.func, ast.Name)
        given = zip(inspect.signature(self.methods[call.func.id]).parameters, call.args, strict=False)
        nodes = [*given, *((keyword.arg, keyword.value) for keyword in call.keywords)]
        return call_of(call.func.id, {name: ast.literal_eval(node) for name, node in nodes})


def restore_filler() -> None:
    """The APIs change the filler of the long_context set in place, which would carry over to the next task."""
    for shared, original in _filler():
        shared.clear()
        (shared.update if isinstance(shared, dict) else shared.extend)(copy.deepcopy(original))


@functools.cache
def _filler() -> list[tuple[Any, Any]]:
    values = vars(package.module("eval_checker.multi_turn_eval.func_source_code.long_context"))
    return [
        (v, copy.deepcopy(v)) for name, v in values.items() if name.isupper() and isinstance(v, dict | list)
    ]


def _as_text(value: object) -> str:
    try:
        return json.dumps(value) if type(value) is dict else str(value)
    except (TypeError, ValueError):
        return str(value)
