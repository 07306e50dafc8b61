"""Losses by cause, and the prompts that `optimize` tried, in a real Chromium."""

import json
import re
import threading
from concurrent import futures

import pytest
from playwright.sync_api import expect
from testing_depot import RULE

import waystate
from fakes.model import FakeModel, calling, completion
from harness.support import cli, console, fetch, fits
from samples import sql_task
from samples.tool_tasks import task_file

pytestmark = pytest.mark.slow

LONG = "warehouse_analytics/quarterly_revenue_by_region_and_customer_segment_"
MARKUP = "<b id=planted>Off by one</b>"


def test_each_cause_leads_to_its_episodes_by_their_tasks(page, model, tmp_path):
    run = waystate.run(**sql_task.settings(tmp_path, model, LONG))
    model.answer = lambda _: completion(f"1. {MARKUP}")
    done = cli("report", "last", "--name-causes", "--base-url", model.url, "--html", tmp_path / "report.html")
    assert done.returncode == 0, done.stderr
    with console() as url:
        for address in (f"{url}/runs/{run.run}/analysis", (tmp_path / "report.html").as_uri()):
            page.goto(address)
            expect(page.locator(".causes .count")).to_have_text(["11", "6", "4", "3", "3"])
            expect(page.locator(".causes h3")).to_have_text(MARKUP)
            expect(page.locator(".crashed")).to_contain_text("ValueError: cannot parse")
            page.get_by_text("8 more", exact=True).click()
            fits(page)
            for card, task, words in [
                ("causes", "recovers-31", "Expected 28 rows, got 29"),
                ("causes", "column-14", "no such column: total_due"),
                ("not_scored", "refused-35", "req_35a7 was flagged"),
            ]:
                page.locator(f".{card}").get_by_role("link", name=LONG + task).click()
                shown = page.locator(":target" if address.startswith("file:") else "main")
                expect(shown).to_contain_text(words)
                expect(shown).to_be_in_viewport()
                fits(page)
                page.go_back()


def depot(body):
    if body["messages"][-1]["role"] == "tool":
        return completion("Done.")
    text = json.dumps(body["messages"])
    return calling(("send", {"by": "freight" if RULE in text and "heavy" in text else "post"}))


def optimized(folder, model, rewriter):
    """Its first rewrite has no prompt, its second does not help, and its third wins."""
    replies = [
        f"Just say {MARKUP}.",
        "```\nSend it at once.\n```",
        f"It needs a rule.\n```\nSend the parcel. {RULE}\n```",
    ]
    rows = [
        {
            "id": f"{LONG}{n}",
            "kg": kg,
            "goal": f"Parcel {n} is {word}.",
            "split": "train" if n < 6 else "test",
        }
        for n, (kg, word) in enumerate([(30, "heavy"), (5, "light")] * 5)
    ]
    model.answer, rewriter.answer = depot, lambda _: completion(replies.pop(0))
    settings = {"model": {"base_url": rewriter.url}, "episodes": 60, "batch": 6, "forks": 0}
    data = task_file(folder, *rows)
    return waystate.optimize(
        env="depot", data=data, agent="react", name=LONG, base_url=model.url, optimize=settings
    )


def test_the_prompts_that_were_tried_appear_as_the_search_goes(page, model, tmp_path, home):
    may_rewrite = threading.Event()
    with console() as url, FakeModel() as rewriter, futures.ThreadPoolExecutor(1) as thread:
        rewriter.gate = lambda request: may_rewrite.wait(60) and None if request.command == "POST" else None
        page.goto(url)
        page.get_by_role("link", name="Prompts").click()
        expect(page.locator("main")).to_contain_text("No prompt has been optimized")
        search = thread.submit(optimized, tmp_path, model, rewriter)
        try:
            page.locator("tbody a").click()
            expect(page.locator("#candidate-0")).to_contain_text(
                re.compile("best so far.*50% on 6", re.DOTALL)
            )
        finally:
            may_rewrite.set()
        done = search.result()
        rewriter.shutdown()
        expect(page.locator("h1 .badge")).to_have_text("finished")
        expect(page.locator("#candidates .badge")).to_have_text(["kept", "unusable", "dropped", "winner"])
        expect(page.locator("#candidate-2 del")).to_have_text("the parcel")
        expect(page.locator("#candidate-3")).to_contain_text(
            re.compile("The original.*50% → 100%", re.DOTALL)
        )
        expect(page.locator("#winner ins")).to_have_text(RULE)
        expect(page.locator("#comparison")).to_contain_text("+50.0 (")
        expect(page.locator("#comparison")).to_contain_text("do not show that the new text is better")
        fits(page)

        page.get_by_role("link", name="Rewrite 1").click()
        expect(page.locator("#reply pre")).to_have_text(f"Just say {MARKUP}.")
        page.goto(f"{url}/prompts/{done.id}/3")
        expect(page.locator("#reply pre")).to_have_text("It needs a rule.")
        fits(page)
        page.locator("#batch").get_by_role("link", name="lost").first.click()
        page.get_by_role("link", name=done.search, exact=True).click()
        page.get_by_role("link", name=done.id).click()
        page.get_by_role("link", name="Compare task by task").click()
        expect(page.locator("main")).to_contain_text(RULE)

        assert [fetch(f"{url}/prompts/{path}")[0] for path in ("none", "a.b", f"{done.id}/4")] == [404] * 3
        (home / "optimized" / done.id / "optimization.json").write_text("{")
        page.goto(f"{url}/prompts")
        expect(page.locator("tbody")).to_contain_text("cannot be read")
        fits(page)
