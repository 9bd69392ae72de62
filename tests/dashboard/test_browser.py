"""The page itself, in headless Chromium."""

import pytest

from rigs.dashboard import CHROMIUM, browser_page
from rigs.samples import ARX_SPEC, SPEC, plant, regression
from rigs.servers import wait_until

expect = pytest.importorskip("playwright.sync_api", reason="the browser test needs playwright").expect
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium is on PATH, and CHROMIUM names none")

MARKUP = ["<img src=x onerror=alert(1)>", r"$$\alpha$$", "a &amp; b"]


def drawn(page, source, column):
    script = "([source, column]) => [...Bokeh.documents[0].get_model_by_name(source).data[column]]"
    return page.evaluate(script, [f"{source}.source", column])


def test_a_visit_from_the_list_to_an_outage(server, client, start_dashboard):
    client.create("motor", SPEC | {"names": MARKUP, "derived": {MARKUP[0] + "!": f"0*`{MARKUP[2]}` + 7"}})
    client.run("motor", *regression(300))
    client.create("pack", SPEC | {"count": 4})
    client.freeze("pack", members=[2])
    client.create("plant", ARX_SPEC)
    client.run("plant", *plant(100))
    dashboard = start_dashboard(server.endpoint)
    expect.set_options(timeout=30_000)
    with browser_page() as page:
        faults, requested = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(dashboard.url)

        expect(page.locator("#rows a")).to_have_text(["motor", "pack", "plant"])
        expect(page.locator("#parameters .label:visible")).to_have_text(MARKUP)
        expect(page.locator("#derived dt")).to_have_text([MARKUP[0] + "!"])
        expect(page.locator("#derived dd")).to_have_text(["7.000", "trusted: 7.000"])
        expect(page.locator("#parameters canvas").first).to_be_visible()
        expect(page.locator("#stale")).to_contain_text("Stale")
        client.update("motor", [0, 0, 0], 42)
        wait_until(lambda: 42 in drawn(page, "innovations", "high"))

        page.hover("#innovations")
        page.mouse.down()
        page.hover("#innovations", position={"x": 200, "y": 50})
        page.mouse.up()
        expect(page.locator("#pause")).to_have_text("Resume")

        page.fill("#filter", "PLA")
        expect(page.locator("#rows a")).to_have_text(["plant"])
        page.click("#rows tr")
        expect(page.locator("#stability")).to_have_text("stable")
        expect(page.locator("#derived dt")).to_have_text(["gain", "time_constant", "dead_time"])
        assert drawn(page, "roots", "real") == pytest.approx([0.9])

        page.goto(dashboard.url + "#name=pack")
        page.get_by_role("button", name="#2 frozen").click()
        expect(page.locator("#status")).to_have_text("frozen")
        assert drawn(page, "chosen", "member") == [2]
        assert faults == []
        assert all(url.startswith((dashboard.url, "data:")) for url in requested)

        dashboard.stop()
        expect(page.locator("#alarm")).to_contain_text("The dashboard does not answer")
        start_dashboard(server.endpoint, port=dashboard.port)
        expect(page.locator("#link")).to_have_text("live")
        expect(page.locator("#status")).to_have_text("frozen")
        server.shut_down()
        expect(page.locator("#alarm")).to_contain_text("Server lost")
