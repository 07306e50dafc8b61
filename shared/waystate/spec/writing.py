"""Settings as a spec file that can be run from any folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from waystate.spec import Spec, paths


def chosen(spec: Spec) -> dict[str, Any]:
    """The settings in which it differs from its agent's preset."""

    def beyond(values: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: beyond(value, usual[key]) if isinstance(usual.get(key), dict) else value
            for key, value in values.items()
            if key not in usual or value != usual[key]
        }

    agent = spec.model_dump(include={"agent", "extends"}, exclude_none=True)
    return {"env": spec.env} | agent | beyond(spec.model_dump(), Spec.of(agent).model_dump())


def files_of(values: Mapping[str, Any], name: str, *, for_bus: bool) -> dict[str, str]:
    """By name: a file for each prompt, and last the spec. They belong in one folder."""
    prompted = {key: each for key, each in values.items() if isinstance(each, dict) and "prompts" in each}
    plain = {key: each | {"prompts": {}} if key in prompted else each for key, each in values.items()}
    whole, files = paths.rebased(plain, Path.cwd(), for_bus=for_bus), {}
    for operator, section in prompted.items():
        for prompt, text in section["prompts"].items():
            files[file := f"{operator}.{prompt}.jinja"] = text
            whole[operator]["prompts"][prompt] = file
    return files | {name: yaml.dump(whole, Dumper=_Dumper, sort_keys=False, allow_unicode=True)}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        """A spec may have none."""
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
