"""A development server in a sandbox, seen in Chromium."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest
import requests
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from support.console import open_console
from support.gateway import start_gateway
from support.processes import PATIENCE, wait_for

VITE = Path(__file__).parent / "node" / "vite" / "node_modules"

APP = {
    "index.html": '<!doctype html><h1></h1><script type="module" src="/main.js"></script>',
    "word.js": 'export default "first"',
    "main.js": """
        import word from "./word.js"
        const show = (text) => (document.querySelector("h1").textContent = text)
        show(word)
        import.meta.hot.accept("./word.js", (changed) => show(changed.default))""",
}

# It notes each request, and would let any page read its answers.
NEIGHBOUR = """
import http.server, threading
asked = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        asked.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Cache-Control", "max-age=600")
        self.send_header("Access-Control-Allow-Origin", self.headers["Origin"] or "*")
        self.send_header("Access-Control-Allow-Credentials", "true")
        self.end_headers()
        self.wfile.write(b"<h1>neighbour</h1>")
    do_POST = do_GET
    def log_message(self, *_): pass
server = http.server.ThreadingHTTPServer(("", 8000), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()"""

# Gives the names of the ways by which a page got something from an address.
ATTEMPTS = """
const [address, done] = arguments;
const element = (tag, isGot) => new Promise((resolve) => {
  const made = Object.assign(document.createElement(tag), { src: address + "?" + tag });
  Object.assign(made, { referrerPolicy: "no-referrer", onerror: () => resolve(false) });
  made.onload = () => resolve(isGot(made));
  document.body.append(made);
});
const read = (query, options) => fetch(address + query, { credentials: "include", ...options })
  .then((reply) => reply.ok, () => false);
const ways = {
  fetch: read("?fetch"),
  cache: read("", { cache: "force-cache" }),
  post: read("", { method: "POST", mode: "no-cors" }),
  script: element("script", () => true),
  frame: element("iframe", (frame) => Boolean(frame.contentDocument)),
  socket: new Promise((resolve) => Object.assign(new WebSocket(address.replace("http", "ws")), {
    onopen: () => resolve(true), onerror: () => resolve(false),
  })),
};
Promise.all(Object.values(ways)).then((got) => done(Object.keys(ways).filter((_, i) => got[i])));
"""


class Box:
    def __init__(self, gateway: Any, session_id: str | None = None) -> None:
        self.gateway = gateway
        self.id = session_id or gateway.call("POST", "/v1/sessions")["id"]

    def post(self, route: str, **body: object) -> Any:
        return self.gateway.call("POST", f"/v1/sessions/{self.id}/{route}", body or None)

    def put(self, route: str, path: str, content: bytes) -> None:
        address = f"{self.gateway.url}/v1/sessions/{self.id}/{route}"
        query = {"path": path, "token": self.gateway.token}
        requests.put(address, content, params=query, timeout=PATIENCE).raise_for_status()

    def say(self, word: str) -> None:
        self.put("files", "word.js", f'export default "{word}"'.encode())

    def start_vite(self) -> None:
        assert VITE.is_dir(), "run scripts/node-env.sh"
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(VITE, VITE.name, filter=lambda entry: None if entry.issym() else entry)
        self.put("files/archive", ".", packed.getvalue())
        for name, text in APP.items():
            self.put("files", name, text.encode())
        self.post("commands", command="node node_modules/vite/bin/vite.js", background=True)
        wait_for(lambda: self.post("ports", port=5173)["listening"], "Vite to listen")

    def url(self, port: int) -> str:
        return str(self.post("ports", port=port)["url"])


def shows(browser: Any, text: str, selector: str = "h1") -> None:
    def holds() -> bool:
        try:
            return text in browser.find_element(By.CSS_SELECTOR, selector).text
        except WebDriverException:  # the page is being replaced
            return False

    wait_for(holds, lambda: f"{text!r} at {browser.current_url}:\n{browser.page_source}")


def reloads_hot(browser: Any, box: Box, word: str) -> None:
    """The page shows a change, and is still the same page."""

    def holds() -> bool:
        box.say(word)  # again, in case Vite's socket was not yet open
        return bool(browser.find_element(By.TAG_NAME, "h1").text == word)

    browser.execute_script("window.isSamePage = true")
    wait_for(holds, f"{word!r} to be shown")
    assert browser.execute_script("return window.isSamePage")


@contextmanager
def new_tab(browser: Any, gateway: Any) -> Iterator[Any]:
    try:
        with open_console(browser, gateway) as console:
            yield console
    finally:
        gateway.delete_sessions()


def test_hot_reload_works_after_sleep_and_in_a_fork(browser: Any, gateway: Any) -> None:
    with new_tab(browser, gateway):
        box = Box(gateway)
        box.start_vite()
        browser.get(box.url(5173) + "#kept")
        shows(browser, "first")
        assert browser.current_url == box.url(5173).partition("?")[0] + "#kept"
        assert browser.execute_script("return document.cookie") == ""
        reloads_hot(browser, box, "second")

        # The page's own attempts to connect again wake the session, and then it reloads.
        box.post("hibernate")
        wait_for(lambda: browser.execute_script("return !window.isSamePage"), "a reload")
        shows(browser, "second")
        reloads_hot(browser, box, "third")

        fork = Box(gateway, box.post("fork")["sessions"][0]["id"])
        browser.get(fork.url(5173))
        shows(browser, "third")
        reloads_hot(browser, fork, "forked")
        browser.get(box.url(5173).partition("?")[0])
        shows(browser, "third")


def check_isolation(browser: Any, gateway: Any) -> None:
    with new_tab(browser, gateway) as console:
        hostile, neighbour = Box(gateway), Box(gateway)
        for box in hostile, neighbour:
            box.post("execute", code=NEIGHBOUR)

        # The link that a cell is told leads to the console, which opens the port.
        other = f"http://8000-{neighbour.id}.{urlsplit(hostile.url(8000)).netloc.split('.', 1)[1]}/"
        console.open()
        browser.get(other)
        shows(browser, "private", "p")
        browser.get(f"{gateway.url}/#session={neighbour.id}&tab=ports")
        console.click("Open", within=".ports")
        browser.get(console.find(".ports a").get_attribute("href"))
        shows(browser, "neighbour")
        assert "fetch" in browser.execute_async_script(ATTEMPTS, other)
        neighbour.post("execute", code="asked.clear()")

        browser.get(hostile.url(8000))
        shows(browser, "neighbour")
        stored = "return JSON.stringify([sessionStorage, localStorage, document.cookie])"
        assert browser.execute_script(stored) == '[{},{},""]'
        api = f"{gateway.url}/v1/sessions"
        for address in other, f"{gateway.url}/", api:
            assert browser.execute_async_script(ATTEMPTS, address) == []
        # Not even with a token, nor from a frame that has no origin.
        call = f"fetch('{api}?token={gateway.token}', {{method: 'POST', mode: 'no-cors'}})"
        browser.execute_async_script(f"{call}.finally(arguments[0])")
        browser.execute_async_script(
            """const frame = document.createElement("iframe");
            frame.sandbox = "allow-scripts";
            frame.srcdoc = `<script>${arguments[0]}.finally(() => top.postMessage(0, "*"))
                </script>`;
            onmessage = () => arguments[1]();
            document.body.append(frame);""",
            call,
        )
        assert len(gateway.call("GET", "/v1/sessions")["sessions"]) == 2

        browser.execute_script("location = arguments[0]", other + "?sent")
        shows(browser, "Another page has sent you", "p")
        result = neighbour.post("execute", code="print([p for p in asked if 'favicon' not in p])")
        assert result["stdout"] == "[]\n"
        browser.find_element(By.TAG_NAME, "a").click()
        shows(browser, "neighbour")


def test_a_page_reaches_neither_the_gateway_nor_another_port(browser: Any, tmp_path: Path) -> None:
    """Beneath a domain all ports are one site, so a browser sends their cookies."""
    flags = "--port-domain", "ports.test.localhost", "--allow-origin", "*", "--pool-memory", "0"
    with start_gateway(tmp_path, *flags) as gateway:
        check_isolation(browser, gateway)


@pytest.mark.soak
def test_a_page_is_as_confined_with_no_set_up(browser: Any, gateway: Any) -> None:
    check_isolation(browser, gateway)
