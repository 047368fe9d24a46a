"""Takes the picture in the docs: `python -m tests.channels.console.screenshot docs/console.png`."""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.channels.console.testbed import Stage, call, fail, hold, pause

KEY = "ops:checkout"
QUESTION = "Why did last night's deploy fail?"
FINDINGS = """The migration timed out while it waited for a lock on `orders`.

| Step | Result | Took |
|---|---|--:|
| Build and tests | passed | 4 min |
| Migration 0142 | **timed out** | 10 min |

The backfill that held the lock has ended, so it is safe to try again."""


def perform(stage, page):
    """A turn that meets a busy provider and a crash, and then one that waits for an approval."""
    stage.script(
        QUESTION,
        [
            pause(0.3),
            fail("The provider is overloaded (529)."),
            pause(0.4),
            call("look_up", what="deploy log", seconds=0.6),
            call("look_up", what="locks", seconds=1.1),
        ],
        [pause(0.2), "The migration", hold("restarted"), pause(1), FINDINGS.removeprefix("The migration")],
    )
    stage.script("Run it again", [pause(0.8), call("exec", command="./migrate --only 0142")], ["Done."])
    stage.script("Summarise the week", [hold("never")])

    stage.start(refused={"telegram:dm:42": "Good morning"})
    for key in ("docs:release-notes", "support:1027", "support:1031"):
        stage.say(key, "Hello")

    page.goto(stage.link(session=KEY))
    stage.send(KEY, QUESTION)
    page.locator(".streaming").wait_for()
    stage.kill()
    stage.release("restarted")
    stage.start()

    page.get_by_role("table").wait_for()
    stage.send("reports:weekly", "Summarise the week")
    stage.send(KEY, "Run it again")
    page.locator(".span[data-kind=approval]").wait_for()
    page.wait_for_timeout(2000)


def main(path):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        stage = Stage(Path(folder))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 880}, locale="en-GB")
        try:
            perform(stage, page)
            page.screenshot(path=path)
        finally:
            stage.kill()


if __name__ == "__main__":
    main(sys.argv[1])
