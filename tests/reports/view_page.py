"""Opens HTML files in headless Chromium, wide and narrow, and prints as JSON what each view shows and requests."""

import base64
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

WIDTHS = {"wide": 1280, "narrow": 360}
INSPECT = """(() => {
  const all = selector => [...document.querySelectorAll(selector)];
  const drawn = selector => all(selector).filter(it => it.getBoundingClientRect().width > 10).length;
  const closed = all('details:not([open])');
  closed.forEach(it => it.open = true);
  const sticksOut = it => it.getBoundingClientRect().right > innerWidth || it.scrollWidth > it.clientWidth + 1;
  const overflowing = all('html, header, article, figure, .scroll').filter(sticksOut).map(it => it.tagName);
  closed.forEach(it => it.open = false);
  const verdict = document.querySelector('h1');
  return {
    verdict: verdict.innerText, verdictTop: verdict.getBoundingClientRect().top, overflowing,
    active: all('script, img, a, iframe, form, object, embed').map(it => it.tagName),
    lines: drawn('polyline'), bars: drawn('.bar'), floors: drawn('svg .floor'),
  };
})()"""


class Browser:
    """Speaks the DevTools protocol over the pipes of --remote-debugging-pipe."""

    def __init__(self, commands: IO[bytes], answers: IO[bytes]) -> None:
        self.commands, self.answers, self.unread = commands, answers, b""
        self.events: list[dict[str, Any]] = []
        self.session: dict[str, str] = {}

    def receive(self) -> dict[str, Any]:
        while b"\0" not in self.unread:
            more = os.read(self.answers.fileno(), 1 << 20)
            if not more:
                sys.exit("Chromium ended early")
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method: str, **params: object) -> Any:
        self.commands.write(json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode() + b"\0")
        self.commands.flush()
        while "id" not in (answer := self.receive()):
            pass
        return answer["result"]

    def seen(self, method: str) -> list[Any]:
        return [event["params"] for event in self.events if event.get("method") == method]

    def view(self, page: Path, screen: str) -> dict[str, object]:
        self.call("Emulation.setDeviceMetricsOverride", width=WIDTHS[screen], height=800, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.call("Page.navigate", url=page.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()
        facts = self.call("Runtime.evaluate", expression=INSPECT, returnByValue=True)["result"]["value"]
        if directory := os.environ.get("IMGVET_SCREENSHOTS"):
            picture = self.call("Page.captureScreenshot", captureBeyondViewport=True)["data"]
            Path(directory, f"{page.stem}-{screen}.png").write_bytes(base64.b64decode(picture))
        requests = [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]
        return {**facts, "url": page.as_uri(), "screen": screen, "requests": [it for it in requests if it != "data:,"]}


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Its own network namespace keeps the browser's background traffic in. It speaks on descriptors 3 and 4.
        start = 'exec timeout 300 unshare --map-root-user --net chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--remote-debugging-pipe"]
        flags.append(f"--user-data-dir={profile}")
        with subprocess.Popen(["sh", "-c", start, "sh", *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin and process.stdout
            browser = Browser(process.stdin, process.stdout)
            target = browser.call("Target.createTarget", url="about:blank")["targetId"]
            browser.session = browser.call("Target.attachToTarget", targetId=target, flatten=True)
            browser.call("Page.enable")
            browser.call("Network.enable")
            json.dump([browser.view(Path(page).resolve(), screen) for page in sys.argv[1:] for screen in WIDTHS], sys.stdout)
            browser.session = {}
            browser.call("Browser.close")


if __name__ == "__main__":
    main()
