"""The server's page, in headless Chromium."""

import base64
import io
import shutil

import numpy as np
import pytest
from edit_models import picture
from PIL import Image
from programs import draw
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait
from serving import SLOW, Server


class Page:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def fill(self, **values):
        for name, value in values.items():
            field = self.find(f"[name={name}]")
            field.clear()
            field.send_keys(value)

    def wait_for(self, selector, text):
        WebDriverWait(self.driver, 60, 0.02).until(lambda _: text in self.find(selector).text, text)

    def newest_png(self):
        """Through the page's own link, as a browser saves it."""
        self.find("figure a[download]").click()
        WebDriverWait(self.driver, 30, 0.02).until(lambda _: list(self.downloads.glob("*.png")))
        (path,) = self.downloads.glob("*.png")
        return path.read_bytes()


@pytest.fixture
def page(tmp_path):
    if not (program := shutil.which("chromedriver")):
        pytest.skip("chromedriver is not installed")
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path / "downloads")})
    with webdriver.Chrome(options, webdriver.ChromeService(program)) as driver:
        page = Page(driver)
        page.downloads = tmp_path / "downloads"
        yield page


def test_drawing_progress_and_the_gallery(page, tmp_path):
    prompt = 'a red circle <img src=x onerror="document.title=1">'
    with Server() as server:
        page.driver.get(server.url)
        page.wait_for("#model", "demo")
        page.find("[name=sampler] option[value=heun]").click()
        page.find("[name=fast] option[value=true]").click()
        page.fill(width=32, height=48, steps=2, seed=5, shift=2, prompt=prompt + Keys.ENTER)
        page.wait_for("#status", "Done")
        assert page.find("figcaption span").text == prompt and page.driver.title == "linocut"
        assert page.find("figure img").get_property("naturalHeight") == 48
        options = ["-p", prompt, "--sampler", "heun", "--shift", 2, "--fast"]
        assert page.newest_png() == draw("demo", tmp_path / "a.png", *options)
        page.find("[name=fast] option[value=false]").click()

        page.fill(width=17)
        page.find("button").click()
        page.wait_for("#status.error, #status", "width of 17")

        ahead = server.begin(SLOW)
        server.wait_for(jobs_running=1)
        page.fill(width=256, height=256, steps=100, n=4)
        page.find("button").click()
        page.wait_for("#status", "1 ahead")
        ahead.close()
        page.wait_for("#status", "of 400")
        assert page.find("progress").is_displayed()
        WebDriverWait(page.driver, 60, 0.02).until(
            lambda _: page.find("#preview img").get_property("naturalWidth") == 32
        )
        page.find("button").click()
        page.wait_for("#status", "Stopped")
        assert server.wait_for(jobs_running=0)["jobs_total cancelled"] == 2

        page.fill(width=32, height=32, steps=1, n=2, prompt="two" + Keys.ENTER)
        page.wait_for("#status", "Done")
        assert len(page.driver.find_elements("css selector", "figure")) == 3


def test_it_asks_for_the_key(page):
    with Server("--api-key", "secret") as server:
        page.driver.get(server.url)
        page.wait_for("#status", "needs its API key")
        page.fill(key="wrong" + Keys.TAB)
        page.wait_for("#status", "is wrong")
        page.fill(key="secret", steps=1, prompt="a blue square" + Keys.ENTER)
        page.wait_for("#status", "Done")


def test_a_page_of_another_site_draws_nothing(page):
    with Server() as server:
        page.driver.get("data:text/html;base64," + base64.b64encode(b"<form method=post enctype=text/plain>").decode())
        page.driver.execute_script(
            """const form = document.forms[0];
            form.action = arguments[0] + "/v1/images/generations";
            form.innerHTML = `<input name='{"prompt":"a' value='"}'>`;
            form.submit();""",
            server.url,
        )
        assert server.wait_for(**{"responses_total 403": 1})["images_total"] == 0


BRING = """
const data = new DataTransfer();
data.items.add(new File([Uint8Array.from(arguments[1])], "photo.png", {type: "image/png"}));
const [kind, key] = arguments[0] === "drop" ? [DragEvent, "dataTransfer"] : [ClipboardEvent, "clipboardData"];
document.body.dispatchEvent(new kind(arguments[0], {[key]: data, bubbles: true}));
"""


def test_pictures_masks_and_sending_a_result_back(page, tmp_path):
    def shown(width):
        script = "return document.querySelector('#pictures img')?.naturalWidth"
        WebDriverWait(page.driver, 30, 0.02).until(lambda driver: driver.execute_script(script) == width)

    def drawn(count):
        page.find("button").click()
        WebDriverWait(page.driver, 30, 0.02).until(
            lambda driver: len(driver.find_elements("css selector", "figure")) == count
        )
        page.wait_for("#status", "Done")
        png = page.newest_png()
        shutil.rmtree(page.downloads)
        return png

    with Server() as server:
        page.driver.set_window_size(1200, 1400)
        page.driver.get(server.url)
        page.wait_for("#model", "demo")
        for event, width in ("drop", 40), ("paste", 50):
            picture(width, 48).save(tmp_path / "source.png")
            page.driver.execute_script(BRING, event, list((tmp_path / "source.png").read_bytes()))
            shown(width)
        (source := picture(128, 96)).save(tmp_path / "source.png")
        page.find("[name=files]").send_keys(str(tmp_path / "source.png"))
        shown(128)
        page.fill(steps=2, seed=5, prompt="a red fox")
        page.driver.execute_script("document.forms[0].elements.brush.value = 20")
        ActionChains(page.driver).move_to_element_with_offset(
            page.find("canvas"), -40, 20
        ).click_and_hold().move_by_offset(20, 0).release().perform()
        (tmp_path / "result.png").write_bytes(drawn(1))
        changed = (np.asarray(Image.open(tmp_path / "result.png")) != np.asarray(source)).any(2)
        assert changed[62:74, 24:44].mean() > 0.99 and not changed[:40].any() and not changed[:, 72:].any()

        page.find("figure a.edit").click()
        shown(128)
        page.fill(strength=0.5)
        again = draw("demo", tmp_path / "a.png", "-i", tmp_path / "result.png", "--strength", 0.5, "-W", 128, "-H", 96)
        assert Image.open(io.BytesIO(drawn(2))).tobytes() == Image.open(io.BytesIO(again)).tobytes()
