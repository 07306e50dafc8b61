"""Questions about a database, and a scripted model that loses them in several ways."""

import json
import re
import sqlite3

import waystate
from fakes.model import calling, completion

WAYS = {
    "right": 5,
    "rows": 9,
    "column": 6,
    "order": 3,
    "locked": 4,
    "loops": 3,
    "recovers": 2,
    "crash": 2,
    "refused": 2,
}
"""How many tasks the model plays in each way."""

_COLUMNS = ("cost", "client", "total_due", "amount", "buyer", "sum_paid")


class Shop(waystate.ToolEnvironment):
    instructions = "Answer with one SQL query."
    horizon = 3

    def start(self, task):
        self.gold = task["answer"]

    @waystate.tool
    def query(self, sql: str) -> list:
        """Try a query."""
        return _rows(sql)

    def score(self, answer):
        if answer.startswith("I "):
            raise ValueError(f"cannot parse {answer!r}")
        try:
            got, wanted = _rows(answer), _rows(self.gold)
        except sqlite3.Error as error:
            return waystate.Score(0, explanation=f"The query failed: {error}")
        if len(got) != len(wanted):
            return waystate.Score(0, explanation=f"Expected {len(wanted)} rows, got {len(got)}: {got[:3]}")
        return waystate.Score(
            got == wanted, explanation="" if got == wanted else "The rows are in the wrong order."
        )


def _rows(sql):
    db = sqlite3.connect(":memory:")
    try:
        db.execute("CREATE TABLE orders (id, price)")
        db.executemany("INSERT INTO orders VALUES (?, ?)", [(n, 10 * n) for n in range(60)])
        return db.execute(sql).fetchall()
    finally:
        db.close()


def _gold(number):
    return f"SELECT id FROM orders WHERE id > {number} ORDER BY id"


def settings(folder, model, prefix=""):
    """Those of a run of every task, whose id is `prefix`, its way and its number."""
    model.answer = _play
    ways = [way for way, count in WAYS.items() for _ in range(count)]
    rows = [
        {
            "id": f"{prefix}{way}-{n}",
            "goal": f"[{way}] Which orders came after order {n}?",
            "answer": _gold(n),
        }
        for n, way in enumerate(ways)
    ]
    (data := folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"env": Shop, "data": str(data), "agent": "react", "episodes": "all", "base_url": model.url}


def _play(body):
    way, number = re.search(r"\[(\w+)\] Which orders came after order (\d+)", json.dumps(body)).groups()
    n, tried = int(number), sum(message["role"] == "tool" for message in body["messages"])
    if way == "refused":
        return 400, {"error": {"message": f"Request req_{n}a7 was flagged."}}
    if way == "loops" or (way == "recovers" and tried == 1):
        return calling(("query", {"sql": _gold(n + tried)}))
    if way in ("locked", "recovers") and not tried:
        return calling(("query", {"sql": f"SELECT id FROM {('sales', 'purchases')[n % 2]}"}))
    answers = {
        "right": _gold(n),
        "column": f"SELECT {_COLUMNS[n % 6]} FROM orders",
        "order": f"{_gold(n)} DESC",
        "crash": f"I think there are {n}.",
    }
    return completion(answers.get(way, _gold(n).replace(">", ">=")))
