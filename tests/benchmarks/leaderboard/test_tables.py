"""The tables and the HTML page, built from synthetic scores."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import require_program

from creaturegym import leaderboard
from creaturegym.benchmarks.leaderboard import tables
from creaturegym.benchmarks.leaderboard.needs import BASELINES, describe_needs
from creaturegym.benchmarks.leaderboard.pages import write_pages
from creaturegym.benchmarks.leaderboard.protocol import (
    FULL_PROTOCOL,
    QUICK_PROTOCOL,
    Benchmark,
    select_benchmarks,
)
from creaturegym.benchmarks.leaderboard.results import RESULTS_FILE, Results
from creaturegym.core.plugins import TASKS
from creaturegym.core.seeding import FIRST_TRAINING_SEED

MARKUP = "<img src=x onerror=alert(1)>'; rm x"
SWIM = Benchmark(
    name="Swim-v0",
    env_id="Swim-v0",
    creature="eel",
    measure="m",
    anchors=[0, 10],
    episodes=4,
    beside=["s"],
    env_settings={},
    reported="",
    is_rate=False,
    summary=MARKUP,
    group="open",
    labels={"m": "metres", "s": "seconds"},
    lower_is_better=["s"],
)
DIVE = replace(SWIM, name="Dive-v0", env_id="Dive-v0")
HOP = replace(SWIM, name="Hop-v0", env_id="Hop-v0", creature="frog")
PROVENANCE = {"versions": {}, "processor": "abacus"}


def add_scores(results, benchmark, agent, scores, **fields):
    """Add a scored row. `scores` is one number, or one for each of the four seeds."""
    episodes = [{"m": float(score), "s": 100 / (1 + score)} for score in np.broadcast_to(scores, 4)]
    defaults = {
        "category": "trained",
        "training_cost": "none",
        "spec": agent,
        "sources": {},
        "runs": 1,
    }
    results.add_row(benchmark, agent, PROVENANCE | defaults | {"episodes": episodes} | fields)


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path, QUICK_PROTOCOL, [SWIM, DIVE, HOP])


def test_protocol_covers_every_task_on_held_out_seeds():
    for quick in (False, True):
        benchmarks, _ = select_benchmarks([], quick)
        assert {benchmark.env_id for benchmark in benchmarks} == set(TASKS.list_names())
        assert all(benchmark.seeds[-1] < FIRST_TRAINING_SEED for benchmark in benchmarks)


def test_rank_marks_ties_and_overlapping_intervals(results):
    for agent, scores in {"a": [7, 8, 9, 10], "b": [6, 7, 8, 9], "c": 2, "d": 2, "e": 1}.items():
        add_scores(results, SWIM, agent, scores)
    add_scores(results, SWIM, "oracle", 20, category="privileged")
    ranks = [line.cells[0].text for line in tables.build_task_table(results, SWIM).lines]
    assert ranks == ["", "1", "2 ≈", "=3", "=3", "5"]
    assert tables.describe_leader(results, SWIM) == "a leads, but its interval overlaps with b."


def test_overall_score_weights_creatures_equally(results):
    for benchmark, score in ((SWIM, 1), (DIVE, 3), (HOP, 0)):
        add_scores(results, benchmark, "random", score)
    add_scores(results, HOP, "hopper", 9)
    overall = results.compute_overall_scores()["open"]
    assert overall["random"]["all"] == pytest.approx([0.1] * 3)
    assert list(overall["hopper"]) == ["frog"]
    for table in (tables.build_overall_table(results, overall), tables.build_score_matrix(results)):
        assert [line.agent_name for line in table.lines] == ["hopper", "random"]


@pytest.mark.parametrize(
    "earlier", [{"sources": {"a.npz": "old"}}, {"sources": None}, {"spec": "b"}]
)
def test_overall_score_never_mixes_agents_of_one_name(results, earlier):
    add_scores(results, SWIM, "a", 1, **earlier)
    add_scores(results, DIVE, "a", 9, sources={"a.npz": "new"})
    assert (results.agent_names, results.compute_overall_scores()) == (["a", "a (earlier 1)"], {})
    add_scores(results, SWIM, "a", 7, sources={"a.npz": "new"})
    assert results.agent_names == ["a"]
    assert results.compute_overall_scores()["open"]["a"]["eel"][0] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([9.5, 1, 1, 1, 1], "nothing"),
        ([0, 8.9, 9.1, 10, 10], "feedback"),
        ([0, 1, 2, 3, 10], "memory"),
        ([0, 1, 2, 3, 4], "more than the baselines have"),
        ([0, None, 10, 10, 10], ""),
        ([0, 1, [2, 6, 10, 10], 3, 10], ""),  # the interval of linear-best reaches 90%
    ],
)
def test_needs_names_simplest_sufficient_baseline(tmp_path, scores, expected):
    results = Results(tmp_path, FULL_PROTOCOL, [SWIM])
    add_scores(results, SWIM, "best", 10)
    add_scores(results, SWIM, "oracle", 20, category="privileged")
    for baseline, score in zip(BASELINES, scores, strict=True):
        if score is not None:
            add_scores(results, SWIM, baseline, score)
    assert describe_needs(results, SWIM).partition(":")[0] == expected


def test_quick_leaderboard_states_no_needs(results):
    for agent, score in zip(BASELINES, [0, 1, 2, 3, 10], strict=True):
        add_scores(results, SWIM, agent, score)
    assert describe_needs(results, SWIM) == ""


def test_shipped_agent_keeps_earlier_row_if_scores_differ(results):
    for benchmark in (SWIM, DIVE, HOP):
        add_scores(results, benchmark, "best", 1, sources={benchmark.name: "old"})
    add_scores(results, SWIM, "best", 2, sources={SWIM.name: "new"})
    add_scores(results, DIVE, "best", 1, sources={DIVE.name: "new"})
    rows = [(row["agent"], row["iqm"]) for row in results.list_rows()]
    assert rows == [("best", 2), ("best (earlier 1)", 1), ("best", 1), ("best", 1)]
    assert not tables.build_user_agent_table(results).lines


def test_remove_failure_keeps_scored_rows(results):
    add_scores(results, SWIM, "a", 1)
    results.add_row(DIVE, "a", PROVENANCE | {"reason": "wrong shape", "where": "a.py:1"})
    were_removed = [results.remove_failure(benchmark, "a") for benchmark in (SWIM, DIVE, HOP)]
    assert were_removed == [False, True, False]
    assert results.benchmarks == [SWIM]


def test_version_1_rate_gets_binomial_interval(tmp_path):
    rate_benchmark = replace(SWIM, is_rate=True)
    results = Results(tmp_path, QUICK_PROTOCOL, [rate_benchmark])
    add_scores(results, rate_benchmark, "a", 1)
    results.save()
    content = json.loads(results.path.read_text()) | {"version": 1, "format": RESULTS_FILE.name}
    content["rows"][0]["interval"] = [1, 1]
    results.path.write_text(json.dumps(content))
    (row,) = Results(tmp_path, QUICK_PROTOCOL, [rate_benchmark]).list_rows()
    assert row["interval"] == pytest.approx([0.025 ** (1 / 4), 1])


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))


def open_page(browser, directory, **options):
    """Return the page, and a list that collects its network requests, errors and dialogs."""
    page = browser.new_page(offline=True, **options)
    problems = []

    def check_request(request):
        if not request.url.startswith(("file:", "data:")):
            problems.append(request.url)

    page.on("request", check_request)
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.goto((directory / "index.html").as_uri())
    return page, problems


@pytest.fixture
def pages_directory(results, tmp_path):
    add_scores(results, SWIM, "random", 0.5, category="scripted")
    add_scores(results, SWIM, MARKUP, 30, training_cost="ppo 9.0 CPU-min", description=MARKUP)
    add_scores(results, SWIM, "best", 4, training_cost="a 8.0 CPU-min, then b 2.5 CPU-min")
    add_scores(results, SWIM, "other", 2, training_cost="64 steps")
    results.add_row(SWIM, "bad", PROVENANCE | {"reason": MARKUP, "seed": 7, "where": "bad.py:3"})
    write_pages(results)
    return tmp_path


@pytest.mark.slow
def test_page_sorts_by_value_and_escapes_names(browser, pages_directory):
    page, problems = open_page(browser, pages_directory)
    table = page.locator("#Swim-v0")

    def sort_by(title):
        table.locator("thead").get_by_role("button", name=title).click()
        return table.locator("tbody th").all_inner_texts()

    best_first = [MARKUP, "best", "other", "random", "bad"]
    for title in ("metres", "rank", "seconds", "normalised"):
        assert sort_by(title) == best_first
        assert sort_by(title) == [*best_first[-2::-1], "bad"]
    assert sort_by("training cost") == ["random", MARKUP, "best", "other", "bad"]
    assert (
        table.locator(".failed .alarm").inner_text() == f"failed on seed 7, at bad.py:3: {MARKUP}"
    )

    table.get_by_role("button", name=MARKUP).click()
    arguments = shlex.split(table.locator("code:visible").inner_text())
    assert arguments[2:8] == ["--env", "Swim-v0", "--agent", MARKUP, "--only", "--quick"]
    assert set(page.locator("#yours tbody th").all_inner_texts()) == {MARKUP, "other", "bad"}
    assert "Not on this leaderboard: Dive-v0; Hop-v0" in page.locator("header").inner_text()
    assert not page.locator("img").count()
    assert not problems


@pytest.mark.slow
def test_page_fits_phone_and_follows_dark_mode(browser, pages_directory):
    page, _ = open_page(
        browser, pages_directory, viewport={"width": 360, "height": 700}, color_scheme="dark"
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, background[4:-1].split(","))) < 50


@pytest.mark.slow
def test_clip_autoplays_and_replaces_outdated_file(browser, tmp_path):
    options = {"env_ids": ["WormCrossing-v0"], "only": True, "quick": True, "workers": 1}
    for name in ("WormCrossing-v0-0123abcd.mp4", "mine.mp4"):
        (tmp_path / "clips").mkdir(exist_ok=True)
        (tmp_path / "clips" / name).touch()
    Results(tmp_path, QUICK_PROTOCOL, []).save()
    (row,) = leaderboard(tmp_path, ["reflex"], **options).rows
    file_names = sorted(path.name for path in (tmp_path / "clips").iterdir())
    assert (len(file_names), file_names[1], "0123abcd" in file_names[0]) == (2, "mine.mp4", False)

    page, problems = open_page(browser, tmp_path)
    page.wait_for_function("document.querySelector('video').currentTime > 0")
    seed = 1_000_000 + np.argsort([episode["distance_m"] for episode in row["episodes"]])[5]
    assert f"reflex, seed {seed}, at 3× real time" in page.locator("figcaption").inner_text()
    static_page, _ = open_page(browser, tmp_path, reduced_motion="reduce")
    static_page.wait_for_function("document.querySelector('video').readyState >= 2")
    assert static_page.evaluate("[...document.querySelectorAll('video')].every(v => v.paused)")
    assert not problems
