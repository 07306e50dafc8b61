"""Specs as users write them: a YAML file, and KEY=VALUE flags."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from waystate import plugins
from waystate.errors import BadInput, one_line
from waystate.spec import MAX_SPEC_BYTES, MAX_TASK_BYTES, Spec, merged, paths, presets

_MAX_DEPTH = 16
_TEXTS = ("tasks", "name", "tags", "split", "data")
"""Their values are read as typed, where YAML would make 7 of 007, 1.1 of 1.10 and false of no."""
_PASTED = {
    "```": "remove the Markdown fence",
    "\N{NO-BREAK SPACE}": "replace the no-break space with an ordinary space",
    "\t": "indent with spaces, not tabs",
}


class _Loader(yaml.SafeLoader):
    """Refuses what YAML would otherwise let pass in silence, or expand without bound."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def load_spec(path: str | Path | None = None, *layers: Mapping[str, Any]) -> Spec:
    """The spec in a YAML file, if one is given, changed by each layer of settings, whose keys may be dotted."""
    return spec_from(read_file(Path(path)) if path else {}, *layers)


def spec_from(values: Mapping[str, Any], *layers: Mapping[str, Any]) -> Spec:
    return Spec.of(layered(values, *layers))


def layered(values: Mapping[str, Any], *layers: Mapping[str, Any]) -> Mapping[str, Any]:
    for layer in layers:
        values = merged(values, _with_prompts(_nested(layer)))
    return _under_own_preset(values)


def _under_own_preset(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """If `agent` names a user's preset, its settings go beneath `values`."""
    agent = str(values.get("agent", "")).strip()
    if presets.is_file(agent):
        name, own = Path(agent).stem.lower(), read_file(Path(agent).expanduser())
    elif (name := agent.lower()) in plugins.installed("presets") and name not in presets.PRESETS:
        own = _installed_preset(name)
    else:
        return values
    if name in presets.PRESETS:
        raise BadInput(f"{agent} has the name of a built-in preset; rename the file")
    if "agent" in own:
        raise BadInput(f"the preset {agent} sets `agent`; name the preset that it starts from with `extends`")
    return merged(own | {"extends": own.get("extends") or "sdp"}, values) | {"agent": name}


def _installed_preset(name: str) -> dict[str, Any]:
    match plugins.load("presets", name):
        case Mapping() as settings:
            return _with_prompts(_nested(settings))
        case Path() as path:
            return read_file(path)
    raise BadInput(
        f"the entry point of the preset {name} must be a dict of settings, or the Path of a YAML file"
    )


def settings_of(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, under their keys in a spec."""
    keys = {"base_url": "model.base_url"} | (
        {"model": "model.name"} if isinstance(flags.get("model"), str | Path) else {}
    )
    return {keys.get(name, name): value for name, value in flags.items() if value is not None}


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"expected KEY=VALUE, such as horizon=12, not {one_line(pair, 60)!r}")
        settings[key.strip()] = _parse(value, key, key.strip())
    return settings


def parse_variations(pairs: Iterable[str]) -> dict[str, Any]:
    """KEY=A,B,C as a list for each key. A value may be a section: probe={policy: oracle, weighted: true}."""
    lists = []
    for pair in pairs:
        key, equals, values = pair.partition("=")
        if not equals:
            raise BadInput(f"expected KEY=VALUE,VALUE, such as horizon=10,20, not {one_line(pair, 60)!r}")
        lists.append(f"{key}=[{values}]")
    return parse_settings(lists)


def read_file(path: Path, server: str | None = None) -> dict[str, Any]:
    """`server` is the bus that the spec is for, if there is one."""
    values = _parse(_read_bytes(path), str(path))
    if values is None:
        raise BadInput(f"{path} is empty; write lines of 'key: value' in it, such as 'env: objects:S1'")
    if not isinstance(values, dict):
        raise BadInput(f"{path}: expected lines of 'key: value', such as 'env: objects:S1'")
    return _with_prompts(paths.rebased(_nested(values), path.parent, for_bus=bool(server)))


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SPEC_BYTES + MAX_TASK_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > (limit := MAX_SPEC_BYTES + MAX_TASK_BYTES * (b"tasks" in data)):
        raise BadInput(f"{path} is larger than the limit of {limit // 1024} KiB")
    return data


def _parse(source: str | bytes, name: str, key: str = "") -> Any:
    """`key` is the setting whose value it is, unless it is a whole spec."""
    try:
        depth = 0
        for event in yaml.parse(source, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise BadInput(f"{name}: nested more than {_MAX_DEPTH} deep")
            if isinstance(event, yaml.AliasEvent):
                raise BadInput(f"{name}: YAML aliases are not supported; write the value out")
        if (node := (loader := _Loader(source)).get_single_node()) is None:
            return None
        _keep_texts(node, key)
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        data = source.encode() if isinstance(source, str) else source
        cure = next((f"; {cure}" for mark, cure in _PASTED.items() if mark.encode() in data), "")
        raise BadInput(f"{name}{line}: {one_line(error.problem)}{cure}") from None
    except yaml.reader.ReaderError:
        raise BadInput(f"{name} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:  # An impossible date, such as 2026-13-01.
        raise BadInput(f"{name}: {error}") from None


def _keep_texts(node: yaml.Node, key: str) -> None:
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            _keep_texts(value, f"{key}.{name.value}".removeprefix("."))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_texts(item, key)
    elif paths.plain_key(key) in _TEXTS and not node.tag.endswith(":null"):
        node.tag = _Loader.DEFAULT_SCALAR_TAG


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in settings.items():
        parts = str(key).split(".")
        if len(parts) > _MAX_DEPTH:
            raise BadInput(f"{one_line(key, 60)}: nested more than {_MAX_DEPTH} deep")
        values = merged(values, functools.reduce(lambda inner, part: {part: inner}, reversed(parts), value))
    return values


def _with_prompts(values: dict[str, Any]) -> dict[str, Any]:
    """Replace the path of each prompt by its text, so that the spec is whole wherever it goes."""
    for name, section in values.items():
        if isinstance(section, dict) and isinstance(named := section.get("prompts"), dict):
            prompts = {role: _read_text(Path(str(path))) for role, path in named.items()}
            values[name] = section | {"prompts": prompts}
    return values


def _read_text(path: Path) -> str:
    try:
        return _read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from None
