"""The page of `--report`, in Firefox. KERF_SCREENSHOTS names a folder for pictures of it."""

import json
import os
import re
import shutil
import socket
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from harness import EXAMPLES, example, kerf, kerf_json, pins_of

LLAMA = "llama3.2-1b --cluster h100:64 --batch 64 --seq 2048"
# Shows every layout and every tab, and returns what went wrong.
VISIT_ALL = """(() => {
    const faults = [];
    addEventListener("error", (event) => faults.push(event.message));
    for (const plan of report.plans.filter((plan, index) => plan.details || index % 20 === 0)) {
      show(plan);
      for (const tab of ["block-0", "phase-1", "block-1", "block-2"]) byId(tab)?.click();
      const markup = document.querySelector("main").innerHTML;
      faults.push(...(markup.match(/(NaN|undefined|Infinity|\\[object).{0,40}/) ?? []));
    }
    return faults;
})()"""


# The driver's own scripts cannot see the page's variables.
ASK = """
    const script = document.createElement("script");
    script.text = `document.currentScript.title = JSON.stringify(${arguments[0]})`;
    document.head.appendChild(script).remove();
    return script.title;
"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.FirefoxOptions()
    # What conda puts on PATH is a script, which the driver refuses, and it does not find GTK.
    prefix = Path(shutil.which("firefox")).parents[1]
    options.binary_location = str(prefix / "bin/FirefoxApp/firefox")
    environment = os.environ | {"LD_LIBRARY_PATH": str(prefix / "lib")}
    options.add_argument("-headless")
    options.set_preference("fission.autostart", False)
    options.set_preference("dom.ipc.processPrelaunch.enabled", False)
    # Whatever the browser itself asks of the network goes to a port that takes no connection.
    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        proxy = "{}:{}".format(*nowhere.getsockname())
        options.proxy = webdriver.Proxy({"httpProxy": proxy, "sslProxy": proxy})
        service = webdriver.FirefoxService(shutil.which("geckodriver"), env=environment)
        with webdriver.Firefox(options, service) as firefox:
            firefox.set_window_size(1280, 900)
            yield firefox


class Page:
    def __init__(self, browser, name):
        self.browser = browser
        path = Path("page.html").resolve()
        assert not re.search(r"https?:|\b(src|href)=\"(?!data:)|url\(|@import", path.read_text())
        browser.get(path.as_uri())
        assert self.ask("performance.getEntriesByType('resource').length") == 0
        assert self.ask("document.documentElement.scrollWidth <= innerWidth")
        if folder := os.environ.get("KERF_SCREENSHOTS"):
            browser.save_full_page_screenshot(f"{folder}/{name}.png")

    def ask(self, expression):
        return json.loads(self.browser.execute_script(ASK, expression))

    def find(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector):
        text = self.ask(f"document.querySelector({json.dumps(selector)}).textContent")
        return text.replace("µs", "us")

    def pins(self, selector):
        codes = f"document.querySelectorAll({json.dumps(selector + ' .pins code')})"
        return pins_of(self.ask(f"[...{codes}].map((code) => code.textContent).join()"))

    def visit_all(self):
        assert self.ask(VISIT_ALL) == []


def agrees(pins, layout):
    return all(str(layout[key]) == value for key, value in pins.items())


def test_a_plan_is_shown_with_its_rivals_and_a_click_or_a_key_shows_another(browser):
    flags = "--layout tp=2,pp=2,cp=1,idle=0 --against dp=64,zero=3 --tokens 1T"
    plan = kerf_json(f"plan {LLAMA} {flags} --report page.html")
    page = Page(browser, "plan")
    assert agrees(page.pins("#summary"), plan["layout"])
    assert all(sentence in page.text("#summary") for sentence in plan["limits"])
    for other in (*plan["alternatives"], plan["against"]):
        assert other["why"] in page.text("#layouts")
    for drawn in (".curve", ".limit", ".dot.best", ".dot.against"):
        assert page.find(f"#scatter {drawn}")
    for drawn in ("forward", "backward", "bubble", "communication"):
        assert page.find(f"#timeline path.{drawn}")
    for drawn in ("weights", "gradients", "optimizer", "saved", "temporary"):
        assert page.find(f"#memory path.{drawn}")
    assert re.search(r"over tp[\d.]+ MiB among 2, [\d.]+ MiB sent", page.text("#blocks"))
    assert re.search(r"up_proj4096tp.2048", page.text("#blocks"))

    # Device 0 has one peer on tp and one on pp, and the rest of its column on dp.
    cells = "document.querySelector('#cluster .{}').getAttribute('d').split('M').length - 1"
    assert [page.ask(cells.format(axis)) for axis in ("tp", "pp", "dp")] == [1, 1, 15]

    page.find("#picked button")[0].click()
    assert page.ask("bytesOf(shown)") < 0.9 * plan["peak_bytes"]
    page.find("#scatter .dot.against")[0].click()
    assert agrees(page.pins("#shown"), plan["against"]["layout"])
    assert "gather the weights" in page.text("#blocks")
    page.find("#back")[0].send_keys(Keys.ENTER)
    assert agrees(page.pins("#shown"), plan["layout"])
    page.find("#scatter")[0].send_keys(Keys.ARROW_UP)
    assert page.ask("shown.seconds") >= plan["step_seconds"]
    assert page.ask("shown.index") != 0
    page.visit_all()


def test_the_drawn_timelines_and_terms_add_up_to_the_step(browser):
    kerf(
        "estimate llama3.2-1b --cluster h100:4 --batch 32 --layout pp=4,chunks=2 --report page.html"
    )
    page = Page(browser, "estimate")
    assert page.ask("report.plans.every((p) => Math.abs(sum(p.terms) / p.seconds - 1) < 1e-4)")
    rows = page.ask("shown.details.timeline.rows.map((r) => readSpans(shown.details.timeline, r))")
    assert len(rows) == 4
    for spans in rows:
        assert spans[-1]["end"] == pytest.approx(1)
        for phase in ("forward", "backward"):
            passes = [(span["chunk"], span["micro"]) for span in spans if span["name"] == phase]
            assert sorted(passes) == [(chunk, micro) for chunk in (0, 1) for micro in range(32)]


def test_a_small_cluster_has_every_mesh_and_micro_batch(browser):
    plan = kerf_json(f"plan {example('mlp')} --cluster cpu:2 --top 1000")
    kerf(f"plan {example('mlp')} --cluster cpu:2 --report page.html")
    page = Page(browser, "mlp")
    assert f"These {1 + len(plan['alternatives'])} are all that there are" in page.text("#layouts")
    dots = len(page.find("#scatter .dot"))
    assert dots > len(plan["alternatives"])
    page.find("#view-1")[0].click()
    assert 5 <= len(page.find("#scatter .dot")) < dots
    page.visit_all()


def test_names_from_a_model_stay_text(browser):
    name = "</script><img src=x onerror='document.title=1'><!--<script>/*DATA*/ &amp; é"
    text = (EXAMPLES / "mlp.mlir").read_text().replace('"w1"', f'"{name}"')
    Path("<i>&lt;.mlir").write_text(text.replace('"w2"', r'"\FF.\22"'))
    kerf("plan '<i>&lt;.mlir' --cluster cpu:1 --report page.html --json")
    page = Page(browser, "names")
    assert "<i>&lt;" in page.text("h1")
    assert page.find("img, h1 *") == []
    assert len(page.find("script")) == 2
    page.find("#block-0")[0].click()
    assert name in page.ask("[...document.querySelectorAll('.tensor')].map((x) => x.title).join()")


def test_when_nothing_fits_the_page_says_what_would(browser):
    flags = "llama3.2-1b --cluster h100:2 --batch 4 --seq 256 --memory 8GiB"
    plan = kerf_json(f"plan {flags} --report page.html", status=1)
    page = Page(browser, "misfit")
    assert "Nothing fits" in page.text("#summary")
    assert all(remedy["change"] in page.text("#summary") for remedy in plan["would_fit"])
    page.visit_all()


def test_a_range_of_sizes_is_plotted(browser):
    flags = "llama3.2-1b --cluster h100:2..16 --batch 32 --memory 12GiB --layout tp=1,cp=1"
    sweep = kerf_json(f"plan {flags} --tokens 1T --price 2 --report page.html")
    page = Page(browser, "sizes")
    fitting = [size for size in sweep["sizes"] if size["fits"]]
    assert len(page.find("#sizes circle")) == 3 * len(fitting)
    assert f"h100:{sweep['smallest_that_fits']}" in page.text("#summary")
    page.find("#sizes tr[data-plan] button")[-1].send_keys(Keys.ENTER)
    assert agrees(page.pins("#summary"), fitting[-1]["layout"])
    page.visit_all()


@pytest.mark.parametrize(
    "flags",
    [
        "mixtral-8x7b --cluster h100:16 --batch 16 --layout dp=16,ep=8,zero=3 --capacity 1.5",
        pytest.param(
            "llama3-405b --cluster h100:16384 --batch 2048 --seq 8192", marks=pytest.mark.long
        ),
    ],
)
def test_experts_and_the_largest_clusters_make_small_pages(browser, flags):
    kerf(f"plan {flags} --report page.html")
    assert Path("page.html").stat().st_size < 500_000
    page = Page(browser, flags.split()[0])
    assert ("all-to-all over ep" in page.text("#blocks")) == ("ep=8" in flags)
    page.visit_all()
