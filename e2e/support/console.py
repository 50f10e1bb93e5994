"""The console's page in a browser."""

from contextlib import contextmanager

from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from support.processes import wait_for

# Notes what the page itself does wrong.
WATCH = """
performance.setResourceTimingBufferSize(100000);
window.faults = [];
addEventListener("error", (event) => faults.push(event.message));
addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
"""


@contextmanager
def open_console(browser, gateway):
    """Yield a blank tab of its own, so with no token."""
    earlier = browser.current_window_handle
    browser.switch_to.new_window("tab")
    try:
        console = Console(browser, gateway)
        console.on_load(WATCH)
        console.resize(1440, 900)
        yield console
    finally:
        browser.close()
        browser.switch_to.window(earlier)


class Console:
    def __init__(self, browser, gateway):
        self.browser, self.gateway = browser, gateway

    def on_load(self, script):
        self.browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": script})

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def open(self, session_id="", token=None):
        token = token or self.gateway.token
        self.browser.get(f"{self.gateway.url}/#token={token}&session={session_id}")
        self.shows(".tally", "session")

    def evaluate(self, expression, *args):
        return self.browser.execute_script(f"return {expression}", *args)

    def texts(self, selector):
        """The text of each match that is displayed."""
        found = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.evaluate(f"{found}.map(e => e.innerText)", selector)

    def shows(self, selector, text):
        wait_for(
            lambda: any(text in shown for shown in self.texts(selector)),
            lambda: f"{text!r} in {selector}, on this page:\n{self.texts('body')}",
        )

    def await_no_dialog(self):
        wait_for(lambda: self.evaluate("!document.querySelector('dialog')"), "the dialog to go")

    def find(self, selector):
        return wait_for(lambda: self.browser.find_elements(By.CSS_SELECTOR, selector), selector)[0]

    def click(self, label, within="body"):
        """Click the button with a label, once it can be used."""
        search = """[...document.querySelectorAll(`${arguments[1]} button`)].find(b =>
            b.textContent === arguments[0] && b.checkVisibility() && !b.ariaDisabled && !b.ariaBusy)
        """

        def attempt():
            try:
                button = self.evaluate(search, label, within)
                return button and not button.click()
            except StaleElementReferenceException:  # it was redrawn
                return False

        wait_for(attempt, lambda: f"the button {label!r}, on this page:\n{self.texts('body')}")

    def confirm(self, verb):
        self.click(verb, within="dialog")
        self.await_no_dialog()

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def type_cell(self, code):
        """Type code where the focus is, and run it."""
        typing = ActionChains(self.browser).send_keys(code)
        typing.key_down(Keys.SHIFT).send_keys(Keys.ENTER).key_up(Keys.SHIFT).perform()

    def run(self, code):
        self.find("textarea").click()
        self.type_cell(code)

    def tab_to(self, label):
        for _ in range(60):
            if self.evaluate("document.activeElement.textContent") == label:
                return
            self.press(Keys.TAB)
        raise AssertionError(f"Tab never reaches {label!r}")

    def session_id(self):
        return self.evaluate("new URLSearchParams(location.hash.slice(1)).get('session')")

    def requests(self):
        return self.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")

    @contextmanager
    def inside(self, frame):
        """Act in an output's frame, once that has its content."""
        self.evaluate("arguments[0].scrollIntoView()", frame)
        wait_for(lambda: frame.get_dom_attribute("style"), "the frame to report its height")
        self.browser.switch_to.frame(frame)
        try:
            yield
        finally:
            self.browser.switch_to.default_content()
