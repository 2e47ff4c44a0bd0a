"""One interface to a page in Chromium, through Playwright, and in Firefox, through Marionette.

Playwright cannot control Debian's Firefox. Clicks and key presses are real input events in both browsers.
"""

import base64
import os
import shutil
import socket
import time
from contextlib import contextmanager
from pathlib import Path

VIEWPORTS = {"laptop": (1366, 700), "phone": (390, 700)}
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
_WEBDRIVER_KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Escape": "\ue00c",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox does not start as root.
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=CHROMIUM_PATH, chromium_sandbox=not is_root, args=["--disable-quic"]
        )


@contextmanager
def launch_firefox(log_path):
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    driver = Marionette(
        bin=FIREFOX_PATH,
        port=port,
        headless=True,
        gecko_log=str(log_path),
        prefs={"network.dns.disabled": True},
        app_args=["-remote-allow-system-access"],  # For the viewport size, the console and clearing storage.
    )
    try:
        driver.start_session()
        driver.set_window_rect(width=1500, height=1000)
        yield driver
    finally:
        driver.cleanup()


class BrowserPage:
    """The operations that both browsers share. ``driver`` is the Playwright page or the Marionette session.

    A script is the source of a JavaScript function, which may be async. It can access the DOM and the storage, but not
    the page's own variables.
    """

    def get_texts(self, selector):
        script = "selector => [...document.querySelectorAll(selector)].map(element => element.textContent)"
        return self.evaluate(script, selector)

    def get_text(self, selector):
        (text,) = self.get_texts(selector)
        return text

    def get_rectangle(self, selector):
        return self.evaluate("selector => document.querySelector(selector).getBoundingClientRect().toJSON()", selector)

    def is_on_screen(self, selector):
        """Return whether the element is entirely inside the viewport, and no other element covers its centre."""
        script = """selector => {
            const element = document.querySelector(selector);
            const { left, top, right, bottom } = element.getBoundingClientRect();
            const isInside = left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
            return isInside && element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
        }"""
        return self.evaluate(script, selector)

    def set_value(self, selector, value):
        """Set the value of a <select> or an <input>, and dispatch its events."""
        script = """([selector, value]) => {
            const control = document.querySelector(selector);
            control.value = value;
            for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
        }"""
        self.evaluate(script, [selector, str(value)])

    def click(self, selector, index=0):
        """Click the centre of an element, after scrolling to it if that point is covered or outside the viewport."""
        script = """async ([selector, index]) => {
            const element = document.querySelectorAll(selector)[index];
            const getCentre = () => {
                const { x, y, width, height } = element.getBoundingClientRect();
                return [Math.floor(x + width / 2), Math.floor(y + height / 2)];
            };
            for (let attempt = 0; attempt < 8; attempt++) {
                // content-visibility resizes cards in the frames after a scroll, which moves the element.
                const previous = getCentre();
                await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
                const centre = getCentre();
                if (String(centre) !== String(previous)) continue;
                if (element.contains(document.elementFromPoint(...centre))) return centre;
                element.scrollIntoView({ block: "center", inline: "center" });
            }
            throw new Error(`${selector} is hidden, covered or moving`);
        }"""
        self.click_at(*self.evaluate(script, [selector, index]))
        self.wait_until_idle()

    def press(self, *keys):
        self.send_keys(keys)
        self.wait_until_idle()

    def wait_until_idle(self):
        """Wait for the deferred update of the map and the brief."""
        self.wait_until("() => !document.querySelector('[aria-busy=true]')")

    def wait_for_frame(self):
        self.evaluate("() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")

    def wait_until(self, script, argument=None, timeout=10):
        deadline = time.monotonic() + timeout
        while not self.evaluate(script, argument):
            assert time.monotonic() < deadline, f"Still false after {timeout} s: {script}"
            time.sleep(0.05)


class ChromiumPage(BrowserPage):
    def __init__(self, browser, viewport):
        width, height = viewport
        self.driver = browser.new_context(viewport={"width": width, "height": height}).new_page()
        self._errors = []
        self.driver.on("pageerror", lambda error: self._errors.append(str(error)))

    def open(self, path):
        self.driver.goto(Path(path).as_uri())

    def reload(self):
        self.driver.reload()

    def evaluate(self, script, argument=None):
        return self.driver.evaluate(script, argument)

    def send_keys(self, keys):
        for key in keys:
            self.driver.keyboard.press(key)

    def click_at(self, x, y):
        self.driver.mouse.click(x, y)

    def drag(self, start, end):
        self.driver.mouse.move(*start)
        self.driver.mouse.down()
        self.driver.mouse.move(*end, steps=3)
        self.driver.mouse.up()

    def upload_file(self, selector, path):
        self.driver.set_input_files(selector, path)

    def save_screenshot(self, path):
        self.driver.screenshot(path=path)

    def save_pdf(self, path):
        self.driver.pdf(path=path, format="A4")

    def close(self):
        """Close the page, discard its storage, and return the messages of its uncaught errors."""
        self.driver.context.close()
        return self._errors


class FirefoxPage(BrowserPage):
    def __init__(self, driver, viewport):
        self.driver = driver
        self._initial_tab = driver.current_window_handle
        driver.switch_to_window(driver.open(type="tab", focus=True)["handle"])
        script = """
            const [width, height] = arguments;
            gBrowser.selectedBrowser.style.cssText = `width: ${width}px; height: ${height}px`;
            Services.console.reset();"""
        self._execute_in_browser_window(script, viewport)
        self.wait_until("width => innerWidth === width", viewport[0])

    def _execute_in_browser_window(self, script, arguments=()):
        with self.driver.using_context("chrome"):
            return self.driver.execute_script(script, list(arguments))

    def open(self, path):
        self.driver.navigate(Path(path).as_uri())

    def reload(self):
        self.driver.refresh()

    def evaluate(self, script, argument=None):
        return self.driver.execute_script(f"return ({script})(arguments[0])", [argument], sandbox=None)

    def send_keys(self, keys):
        sequence = self.driver.actions.sequence("key", "keyboard")
        sequence.send_keys([_WEBDRIVER_KEYS.get(key, key) for key in keys]).perform()

    def _move_mouse(self, x, y):
        sequence = self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        return sequence.pointer_move(int(x), int(y), duration=0)

    def click_at(self, x, y):
        self._move_mouse(x, y).click().perform()
        self.driver.actions.release()  # Otherwise the next click at this point is the second of a double click.

    def drag(self, start, end):
        self._move_mouse(*start).pointer_down().pointer_move(*map(int, end), duration=50).pointer_up().perform()

    def upload_file(self, selector, path):
        self.driver.find_element("css selector", selector).send_keys(str(path))

    def save_screenshot(self, path):
        Path(path).write_bytes(self.driver.screenshot(format="binary", full=False))

    def save_pdf(self, path):
        parameters = {"page": {"width": 21.0, "height": 29.7}, "background": True}
        Path(path).write_bytes(base64.b64decode(self.driver._send_message("WebDriver:Print", parameters, key="value")))

    def close(self):
        """Close the page, discard its storage, and return the messages of its uncaught errors."""
        self.driver.close()
        self.driver.switch_to_window(self._initial_tab)
        script = """
            const errors = Services.console.getMessageArray()
                .filter((message) => message instanceof Ci.nsIScriptError && message.sourceName.startsWith("file:"))
                .filter((message) => message.category === "content javascript" && !message.flags)
                .map((message) => message.errorMessage);
            return new Promise((resolve) => {
                Services.clearData.deleteData(Ci.nsIClearDataService.CLEAR_DOM_QUOTA, () => resolve(errors));
            });"""
        return self._execute_in_browser_window(script)
