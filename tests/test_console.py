"""Headless Chromium walks the console of a loaded three-node cluster.

With SCREENSHOTS set to a folder, it leaves a picture of each page there.
"""

import os
import shutil
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.cli import HOSTILE, Cli, lines
from tests.harness.cluster import running_cluster
from tests.harness.process import TIMEOUT_S
from tests.harness.records import AN_HOUR_AGO_MS

HOT_KEY = "customer-7"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def feed(stream, over):
    """Half of the orders have one key."""
    keys = [HOT_KEY] * 100 + [f"customer-{n}" for n in range(100, 200)]
    orders = lines(f'{key}:{{"item":"tea","count":{n % 9 + 1}}}' for n, key in enumerate(keys))
    with suppress(BrokenPipeError):
        while not over.wait(0.1):
            stream.write(orders)


@pytest.fixture(scope="module")
def cluster():
    with running_cluster(3, {"offsets.topic.num.partitions": "3"}) as cluster, ExitStack() as stack:
        dhara, over = Cli(cluster.bootstrap), threading.Event()
        dhara("topic create orders -p 12")
        dhara("group seek analytics --topic orders -o start")
        for group in ("payments", "payments", "shipping"):
            stack.enter_context(
                dhara.started("consume orders -g", group, stdout=subprocess.DEVNULL)
            )
        producer = stack.enter_context(
            dhara.started("produce orders -K :", stdin=subprocess.PIPE, bufsize=0)
        )
        feeder = threading.Thread(target=feed, args=(producer.stdin, over))
        feeder.start()
        stack.callback(feeder.join)
        stack.callback(over.set)
        yield cluster


@pytest.fixture
def page(cluster):
    """Fails the test if a script does, or if anything is asked of another host."""
    chromium, troubles = shutil.which("chromium"), []
    assert chromium, "chromium is not on the PATH"
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page, home = browser.new_page(viewport={"width": 1280, "height": 800}), cluster[1].url
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda it: it.url.startswith(home) or troubles.append(it.url))
        page.goto(home)
        yield page
        browser.close()
    assert troubles == []


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def marked(page, badge):
    return page.locator("tr", has=page.locator(".badge").get_by_text(badge, exact=True))


def test_the_hot_partition_and_the_lagging_group_are_found(cluster, page):
    records = Cli(cluster.bootstrap).records("consume orders --offset -200 --exit")
    [hot] = {it["partition"] for it in records if it["key"] == HOT_KEY}
    # The page is never loaded again, so these come by its own refreshes.
    expect(marked(page, "lagging").get_by_role("link")).to_have_text(["analytics"])
    expect(marked(page, "hot").get_by_role("link")).to_have_text(["orders", str(hot)])
    expect(page.get_by_text("Healthy.", exact=True)).to_be_visible()
    expect(page.locator(".cores .bar")).to_have_count(3)
    expect(page.locator(".legend", has_text="written")).to_contain_text("kB/s")
    picture(page, "overview")

    page.get_by_role("link", name="Groups", exact=True).click()
    picture(page, "groups")
    page.get_by_role("link", name="analytics").click()
    expect(page.get_by_text("It has no members")).to_be_visible()
    expect(page.get_by_role("img", name="Lag over time")).to_be_visible()
    picture(page, "group")

    page.get_by_role("link", name="orders").first.click()
    expect(marked(page, "hot").get_by_role("link")).to_have_text([str(hot)])
    picture(page, "topic")
    marked(page, "hot").get_by_role("link").click()
    expect(page.locator(".records td", has_text=HOT_KEY).first).to_be_visible()
    picture(page, "records")


def test_records_are_sought_by_offset_and_time_on_every_node(cluster, page):
    dhara = Cli(cluster.bootstrap)
    dhara("topic create history -p 3")
    records = lines(f'{{"value":"n{n}","timestamp":{AN_HOUR_AGO_MS + n}}}' for n in range(200))
    for partition in range(3):
        dhara("produce history -f json -z zstd -p", partition, stdin=records)
    page.get_by_role("link", name="Topics", exact=True).click()
    page.get_by_role("link", name="history").click()
    page.get_by_role("link", name="Browse records").click()
    first = page.locator(".records tr").nth(1).locator("td").nth(3)
    expect(first).to_have_text("n150")
    for partition, field, text, value in [
        (0, "From offset", 17, "n17"),
        (1, "or from time", AN_HOUR_AGO_MS + 120, "n120"),
        (2, "or from time", "2h ago", "n0"),
    ]:
        page.get_by_label("Partition").fill(str(partition))
        page.get_by_label(field).fill(str(text))
        page.get_by_role("button", name="Seek").click()
        expect(first).to_have_text(value)
    page.get_by_role("link", name="Newer").click()
    expect(first).to_have_text("n50")


def test_hostile_names_and_records_stay_text(cluster, page):
    dhara, shown = Cli(cluster.bootstrap), r"""onerror="document.title=1">'\\n\r\t\x1b[2J\x07"""
    dhara("produce odd -f whole -k", HOSTILE, "-H", HOSTILE, stdin=HOSTILE.encode() + b"\xff")
    dhara("group seek --topic odd -o start", HOSTILE)
    page.get_by_role("link", name="Groups", exact=True).click()
    page.get_by_role("link", name=shown).click()
    expect(page.locator("h1")).to_contain_text(shown)
    page.get_by_role("link", name="0", exact=True).click()
    expect(page.locator(".records")).to_contain_text(shown + r"\xff")
    assert (page.locator("main img").count(), page.title()) == (0, "Records of odd · Dhara")


def test_ten_thousand_partitions_come_in_pages_with_the_hot_one_first(cluster, page):
    dhara, over = Cli(cluster.bootstrap), threading.Event()
    dhara("topic create wide -p 10000 -r 1")
    with dhara.started("produce wide -p 9876", stdin=subprocess.PIPE, bufsize=0) as producer:
        feeder = threading.Thread(target=feed, args=(producer.stdin, over))
        feeder.start()
        try:
            page.get_by_role("link", name="Topics", exact=True).click()
            page.get_by_role("link", name="wide").click()
            expect(marked(page, "hot").get_by_role("link")).to_have_text(["9876"])
            expect(page.get_by_text("1 to 50 of 10,000")).to_be_visible()
            picture(page, "wide")
        finally:
            over.set()
            feeder.join()
    page.get_by_role("link", name="Last").click()
    expect(page.get_by_role("link", name="9999", exact=True)).to_be_visible()
