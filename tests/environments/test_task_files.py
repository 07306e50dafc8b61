"""A file of tasks reads as the clean one does, however it was saved, or is refused with the cause."""

import csv
import datetime
import decimal
import io
import json

import openpyxl
import pyarrow.parquet
import pytest

from waystate import BadInput, Setup
from waystate.environments.datasets import text, workbooks
from waystate.environments.tools import scorers, task_index, tasks

TABLE = [
    ["id", "goal", "answer"],
    ["007", "What\u2019s a café crème in Zürich,\nin €?", "4.5"],
    ["7", "Où est la gare ?", "Besançon"],
]


def read(path, content=None, scorer="exact"):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    index = task_index.of(
        Setup(data=str(path)), tasks.read, lambda row: scorer and scorers.check(scorer, row), scorer
    )
    return [index[seed] for seed in range(len(index))]


def shown(rows):
    return [[row.id, *row.requests, *row.answers] for row in rows]


def as_csv(table, delimiter=","):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(table)
    return file.getvalue()


def workbook(path, *sheets, formats=()):
    book = openpyxl.Workbook()
    for table in sheets:
        sheet = book.create_sheet()
        for row in table:
            sheet.append(row)
    for cell, number_format in dict(formats).items():
        sheet[cell].number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "delimiter", "encoding"),
    [
        ("excel.csv", ",", "cp1252"),
        ("german.csv", ";", "cp1252"),
        ("unicode.txt", "\t", "utf-16"),
        ("tabs.txt", "\t", "cp1252"),
        ("unmarked.tsv", "\t", "utf-16-le"),
        ("marked.csv", ",", "utf-8-sig"),
    ],
)
def test_text_as_excel_saves_it(tmp_path, name, delimiter, encoding):
    assert shown(read(tmp_path / name, as_csv(TABLE, delimiter).encode(encoding))) == TABLE[1:]


@pytest.mark.parametrize("start", ["", "x", "é", "éx"])
def test_utf8_is_known_though_only_its_start_is_examined(tmp_path, monkeypatch, start):
    monkeypatch.setattr(text, "MAX_RECORD_CHARS", 60)
    table = [["1", "Go.", start + "x" * 30], ["2", "é" * 20 if "é" in start else "x" * 20, "é"]]
    assert shown(read(tmp_path / "t.csv", as_csv([TABLE[0], *table]))) == table


@pytest.mark.parametrize(
    ("row", "encoding"),
    [("Какая столица России?,Москва", "cp1251"), ("Które miasto leży w środku?,Łódź", "cp1250")],
)
def test_another_code_page_is_not_taken_for_windows_1252(tmp_path, row, encoding):
    with pytest.raises(BadInput, match=f"may be {encoding}; save it as CSV UTF-8"):
        read(tmp_path / "t.csv", f"id,goal,answer\n1,{row}\n".encode(encoding))


def test_a_file_on_which_the_code_pages_agree_is_not_in_doubt(tmp_path):
    assert read(tmp_path / "t.csv", "id,goal,answer\n1,Cost?,5 €".encode("cp1252"))[0].answers == ["5 €"]


def test_json_lines_may_be_named_txt(tmp_path):
    assert shown(read(tmp_path / "t.txt", '\n{"id": 1, "goal": "Go.", "answer": 2}')) == [["1", "Go.", "2"]]


def test_a_workbook_gives_what_was_typed(tmp_path):
    rows = [[7, TABLE[1][1], 4.5], [], [7, *TABLE[2][1:]], [8, "When?", datetime.date(2026, 1, 31)]]
    table = [["Goal"], [*TABLE[0], "notes"], *rows, [9, "Sum?", 0.1 + 0.2]]
    path = workbook(tmp_path / "t.xlsx", [["Read me", "#N/A"]], table, formats={"A3": "000"})
    assert shown(read(path)) == [*TABLE[1:], ["8", "When?", "2026-01-31"], ["9", "Sum?", "0.3"]]


@pytest.mark.parametrize(
    ("answer", "number_format", "said"),
    [(0.5, "0%", "may mean 50% or 0.5"), ("#DIV/0!", "0", "holds the error"), ("=1+1", "0", "has a formula")],
)
def test_a_cell_with_no_one_value_is_refused(tmp_path, answer, number_format, said):
    path = workbook(tmp_path / "t.xlsx", [TABLE[0], [1, "Go.", answer]], formats={"C2": number_format})
    with pytest.raises(BadInput, match=f"t.xlsx, row 2: the cell C2 {said}"):
        read(path)


def test_a_workbook_with_two_tables_or_too_large_is_refused(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="tasks on the sheets 'Sheet1' and 'Sheet2'"):
        read(path := workbook(tmp_path / "t.xlsx", TABLE, TABLE))
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(BadInput, match="unpacks to more than"):
        read(path)


def test_parquet_does_not_pad_an_object_with_the_keys_of_others(tmp_path):
    clean = [
        {"id": "a", "goal": "Go.", "answer": 5, "orders": {"A1": {"items": [{"x": 1}, {"y": 2}]}}},
        {"id": "b", "goal": "Go.", "answer": 2.5, "orders": {"B2": {"late": True}}},
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(clean), tmp_path / "t.parquet")
    rows, wanted = read(tmp_path / "t.parquet"), read(tmp_path / "t.json", json.dumps(clean))
    assert [row.fields for row in rows] == clean
    assert [row.digest({}) for row in rows] == [row.digest({}) for row in wanted]


@pytest.mark.parametrize("answer", [datetime.date(2026, 1, 31), decimal.Decimal("12.50")])
def test_parquets_own_types_are_answers_as_they_are_written(tmp_path, answer):
    stock = pyarrow.array([[("nuts", 3)]], pyarrow.map_(pyarrow.string(), pyarrow.int64()))
    table = pyarrow.table({"id": [1], "goal": ["Go."], "answer": [answer], "stock": stock})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    (row,) = read(tmp_path / "t.parquet")
    assert (row.answers, row.fields["stock"]) == ([str(answer)], {"nuts": 3})


def test_a_whole_number_that_was_saved_as_a_float_is_whole(tmp_path):
    line = '{"id": 3.0, "goal": "Go.", "answer": [5.0, 2.5, NaN]}'
    assert shown(read(tmp_path / "t.jsonl", line)) == [["3", "Go.", "5", "2.5"]]


def test_a_cell_is_a_list_of_requests_or_answers_only_if_it_lists_texts(tmp_path):
    table = [
        ["[1]", "[3, 1, 2]", '["[1, 2, 3]"]'],
        ["b", '{"a":1}', '{"é":1}'],
        ["c", '["A.", "B."]', "[0, 1)"],
    ]
    assert shown(read(tmp_path / "t.csv", as_csv([TABLE[0], *table]))) == [
        ["[1]", "[3, 1, 2]", "[1, 2, 3]"],
        table[1],
        ["c", "A.", "B.", "[0, 1)"],
    ]


def test_a_score_of_ones_own_is_given_any_list(tmp_path):
    (row,) = read(tmp_path / "t.csv", 'id,goal,answer\n1,Go.,"[1, 2]"', scorer=None)
    assert row.fields["answer"] == [1, 2]


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.csv", 'id,goal,answer\n1,Go.,"[1, 2]"', "line 2: the answer .* may be one answer or a list"),
        ("t.csv", "id,goal,answer\n1,Go.,\"['NYC', 'New York']\"", "may be one answer or a list"),
        ("t.csv", "id,goal,answer\n1,\"['A.', 'B.']\",x", "line 2: the goal looks like a list"),
        ("t.csv", "id,goal,answer,Answer\n1,Go.,a,b", "'answer' and 'Answer' both name the task's answer"),
        ("t.jsonl", '{"id": 1, "ID": 2, "goal": "Go."}', "record 1: 'id' and 'ID' both name"),
        ("t.csv", "name,goal\n1,Go.", "no header with the columns id and goal"),
        ("t.csv", "id,goal\n1," + "x," * 2**21, "line 2: a record may have at most 4,194,304"),
        (
            "t.jsonl",
            f'{{"id": 1, "goal": "Go.", "x": {nested(600)}}}',
            "line 1, record 1: .* at most 100 deep",
        ),
        ("t.csv", f"id,goal,x\n1,Go.,{nested(600)}", "line 2: .* at most 100 deep"),
        ("t.csv", f"id,goal,x\n1,Go.,{nested(60_000)}", "line 2: .* at most 100 deep"),
        ("t.xlsx", "id,goal\n1,Go.", "cannot be read as a workbook"),
        ("t.ods", "", "save it as .xlsx"),
    ],
    ids=lambda value: value[:20],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, name, content, said):
    with pytest.raises(BadInput, match=said):
        read(tmp_path / name, content)
