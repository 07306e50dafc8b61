"""Runs that show all that the console's pages can, with long names. Each function gives a `Run`."""

import json
from pathlib import Path

import testing_refunds

import waystate
from fakes.model import calling, completion
from samples.tool_tasks import calling as expert_calls
from samples.tool_tasks import task_file

LONG = "refunds_for_orders_that_were_paid_by_voucher_and_then_partly_shipped"
TASKS = [f"{LONG}-1", f"{LONG}-10", "メモ 7"]
CUSTOMER = "You are Maya, and you want to know your refund for order A101."
SCRIPT = "cat > count.py <<'END'\nprint(sum(range(10)))\nEND\npython3 count.py"


def thinking(answer, thought):
    answer[1]["choices"][0]["message"]["reasoning_content"] = thought
    return answer


def clerk(refund):
    """A model that plays the agent, the sub-agent and the customer."""

    def answer(body):
        told, turn = json.dumps(body["messages"]), sum(m["role"] == "assistant" for m in body["messages"])
        if CUSTOMER in told:
            return completion("[END]" if "You get" in told else "It is A101, or perhaps A102.")
        if "You lead" in told and not turn:
            return thinking(
                calling(("delegate", {"task": "Find what order A101 holds."})), "I will delegate."
            )
        if "You look orders up" in told:
            return completion("It holds a lamp.") if turn else calling(("find_order", {"id": "A101"}))
        if not turn:
            return thinking(completion("Which order is it?"), "I lack the id.\nSo I have to ask.")
        if turn == 1 and "You lead" not in told:
            looks = [("find_order", {"id": name}) for name in ("A101", "A102", "A999")]
            return calling(*looks, ("photograph", {"id": "A101"}), text="One moment.")
        return completion(f"You get {refund} back, please.")

    return answer


def refunds(folder, model, refund=34, *, edit="", **settings):
    """With a simulated user. The first task's refund is 34, and the scorer fails on the last."""
    rows = [
        {"id": name, "goal": goal, "answer": answer, "user": CUSTOMER, "breaks": name == TASKS[2]}
        for name, goal, answer in zip(
            TASKS, ["What is my refund?"] * 2 + [testing_refunds.NOTE], ["34", "42", "34"], strict=True
        )
    ]
    (env := folder / "refunds.py").write_text(Path(testing_refunds.__file__).read_text() + edit)
    model.answer = clerk(refund)
    spec = {"env": str(env), "data": task_file(folder, *rows), "agent": "react", "name": LONG * 2}
    return waystate.run(spec | settings, base_url=model.url)


def delegating(folder, model):
    agent = f"{testing_refunds.__file__}:delegates"
    return refunds(folder, model, agent=agent, tasks=TASKS[1:2], **{"user.enabled": False})


def shell(folder):
    steps = [
        expert_calls(bash={"command": SCRIPT}),
        expert_calls(write_file={"path": "notes.txt", "text": "one\ntwo"}, bash={"command": "ls missing"}),
        "Done.",
    ]
    return waystate.run(
        env="shell", data=task_file(folder, {"expert": steps, "check": "false"}), agent="expert"
    )
