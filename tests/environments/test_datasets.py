"""The reader of data files, and the indexes that are built from them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from waystate import BadInput
from waystate.environments.datasets import cache, index, records
from waystate.environments.datasets.text import MAX_RECORD_CHARS


class Town(BaseModel):
    name: str
    size: int = 0


TOWNS = [
    {"name": "Besançon", "size": 3},
    {"name": "Łódź\u2028東", "size": 1},
    {"name": 'a "]", b', "size": 2},
]
LINES = [json.dumps(town, ensure_ascii=False) for town in TOWNS]


def written(tmp_path, text, name="towns.json"):
    (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("limit", [60, MAX_RECORD_CHARS], ids=["in pieces", "at once"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TOWNS),
        "\ufeff" + json.dumps(TOWNS, indent=1, ensure_ascii=False).replace("\n", "\r\n"),
        "\n".join(LINES),
        "\ufeff\r\n" + "\r\n \r\n".join(LINES) + "\r\n" * 100,
    ],
    ids=["array", "windows array", "lines", "windows lines"],
)
def test_every_form_of_a_json_file_gives_the_same_records(tmp_path, monkeypatch, text, limit):
    monkeypatch.setattr("waystate.environments.datasets.text.MAX_RECORD_CHARS", limit)
    assert [town.model_dump() for town in records.records(written(tmp_path, text), Town)] == TOWNS


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f'{LINES[0]}\n\n{{"name": "x",\n{LINES[1]}', "line 3, record 2: not valid JSON"),
        (f'[\n{LINES[0]},\n{{"size": 2}}]', "line 3, record 2: name: field required"),
        (
            f'[{LINES[0]}, {{"name": "x", "size": "big"}}]',
            "line 1, record 2: size: input should be a valid integer",
        ),
        (f"[\n{LINES[0]}\n", "line 3: expected ',' or ']', not the end of the file"),
        ("[]\n[]", "line 2: there is more after the end"),
        ("<html>Quota exceeded</html>", "line 1, record 1: not valid JSON"),
        ("[" * 100_000, "nested too deep"),
        ('{"name": "' + "x" * 10_000_000 + '"}', "at most 4,194,304 characters"),
        ('{"name": "Besançon"}'.encode("latin-1"), "save it as UTF-8"),
    ],
    ids=lambda value: value[:25],
)
def test_a_broken_record_is_named_by_file_and_line(tmp_path, text, said):
    with pytest.raises(BadInput, match=rf"towns\.json.*{said}"):
        list(records.records(written(tmp_path, text), Town))


def test_half_an_emoji_does_not_spoil_a_record(tmp_path):
    (town,) = records.records(written(tmp_path, r'{"name": "\ud83d \ud83d\ude00"}'), Town)
    assert town.name == "? 😀"


def test_an_object_is_read_by_its_keys(tmp_path):
    whole, lines = f'{{"a": {LINES[0]},\n"b": {LINES[1]}}}', f'{{"a": {LINES[0]}}}\n{{"b": {LINES[1]}}}\n'
    for text in (whole, lines):
        assert dict(records.members(written(tmp_path, text), Town)) == {
            "a": Town(**TOWNS[0]),
            "b": Town(**TOWNS[1]),
        }
    with pytest.raises(BadInput, match="line 2, record 2: name"):
        list(records.members(written(tmp_path, f'{{"a": {LINES[0]},\n"b": {{}}}}'), Town))


def test_a_table_is_read_with_a_bom_blank_lines_and_cells_of_several_lines(tmp_path):
    text = '\ufeff\r\nname,size\r\n"Two\r\nlines",1\r\n,\r\n\r\nŁódź,2\r\n,3\r\n'
    path = written(tmp_path, text, "towns.csv")
    assert [t.name for t in records.rows(path, Town)] == ["Two\nlines", "Łódź", ""]
    assert [t.name for t in records.rows(path, Town, complete=True)] == ["Two\nlines", "Łódź"]
    for row, said in (
        ("x,1,2", "the row has 3 cells for 2 columns"),
        ("x,big", "size"),
        ('"x,1', "unexpected end"),
    ):
        with pytest.raises(BadInput, match=rf"towns\.csv, line 9: {said}"):
            list(records.rows(written(tmp_path, text + row, "towns.csv"), Town))


def test_an_index_is_built_once_for_all_who_ask_and_again_when_its_file_changes(tmp_path):
    source, builds = written(tmp_path, "one"), []

    def build(folder):
        builds.append(source.read_text())
        (folder / "copy").write_text(builds[-1])

    with ThreadPoolExecutor(4) as threads:
        (first,) = set(threads.map(lambda _: cache.built("test", [source], build), range(4)))
    source.write_text("two")
    os.utime(source, (0, 0))
    with pytest.raises(ZeroDivisionError):
        cache.built("test", [source], lambda _: 1 / 0)
    assert (cache.built("test", [source], build) / "copy").read_text() == "two"
    assert builds == ["one", "two"] and not first.exists()


def test_a_search_is_plain_words_whatever_their_accents_or_endings():
    names = ["Café Besançon", "text: running AND NOT (dogs)", "dog dog dog", "cafe besancon"]
    towns = index.Index(Town, [index.Entry(Town(name=name), text=name) for name in names])

    def found(text):
        return [names.index(town.name) for town in towns.search(text, 5)]

    assert found("besanc\u0327on") == found("CAFES") == [0, 3]
    assert found("-dog") == [2, 1] and found('number:0 OR "run') == [1]
    assert found("* the ((") == found("") == []
