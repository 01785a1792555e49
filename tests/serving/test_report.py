import re
import shutil

import pandas as pd
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

import rllib_rec
from rllib_rec.errors import UserError
from rllib_rec.runs.logs import write_log
from rllib_rec.runs.run import Run

TITLE = "</script><img src=x onerror=\"document.title='run'\">"
CONTROL_CHARACTERS = "\x1b\x07\x00\x9b\u202e"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def page_file(swept, tmp_path_factory):
    run = Run(shutil.copytree(swept, tmp_path_factory.mktemp("report") / "run"))
    log = run.log()
    items = log.items.drop_columns("title").append_column(
        "title", pa.array([CONTROL_CHARACTERS + TITLE] * len(log.items))
    )
    write_log(run.folder / "log", type(log)(**vars(log) | {"items": items, "reading": CONTROL_CHARACTERS + TITLE}))
    return rllib_rec.report(run.folder)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_works_offline_and_titles_stay_text(page_file):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, requests, errors = browser.new_context(offline=True).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(page_file.as_uri())

        assert "test HR@10" in page.inner_text("h1") or "cannot tell" in page.inner_text("h1")
        assert all(words in page.inner_text("#summary") for words in ("No winner", "noise.sigma", "simulated", TITLE))
        assert page.locator(".js-plotly-plot .legend").count() == 0
        assert page.locator(".legend span").count() == 2
        for table in page.locator(".scroll").all():
            assert table.evaluate("box => box.scrollWidth <= box.clientWidth")
        assert page.locator(".js-plotly-plot").count() == 4
        for chart in page.locator(".js-plotly-plot").all():
            assert chart.locator("svg").first.bounding_box()["width"] <= chart.bounding_box()["width"] + 1
        assert page.inner_text("#samples ol li") == TITLE
        assert page.locator("img").count() == 0
        for expected in (["0.3", "0.3", "0", "0"], ["0", "0", "0.3", "0.3"]):
            page.click("#trials th:has-text('sigma')")
            assert page.locator("#trials td:nth-last-child(2)").all_inner_texts() == expected
        assert (requests, errors) == ([page_file.as_uri()], [])


def test_control_characters_do_not_reach_the_page(page_file):
    body = page_file.read_text().partition('<div id="summary">')[2]
    assert "onerror" in body
    assert not set(CONTROL_CHARACTERS) & set(body)
    assert not re.search(r"\\u(001b|0007|0000|009b|202e)", body), "as JSON escapes in a chart"


@pytest.mark.parametrize("name", ["file/report.html", "directory", "x" * 300])
def test_an_unwritable_output_path_fails_before_the_evaluation(swept, tmp_path, monkeypatch, name):
    (tmp_path / "file").touch()
    (tmp_path / "directory").mkdir()
    monkeypatch.setattr("rllib_rec.serving.reporting.load", lambda *_: pytest.fail("the model was loaded"))
    with pytest.raises(UserError, match="Cannot write the report"):
        rllib_rec.report(swept, tmp_path / name)


def test_a_report_replaces_a_report_and_nothing_else(page_file, tmp_path):
    assert rllib_rec.report(page_file.parent) == page_file
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(UserError, match="not a report"):
        rllib_rec.report(page_file.parent, tmp_path / "index.html")


def test_another_systems_lists_get_a_row(page_file, tmp_path):
    lists = pd.DataFrame({"user": range(1, 151), "rank": 1, "item": 5})
    assert 'data-value="against"' in rllib_rec.report(page_file.parent, tmp_path / "page.html", lists).read_text()
