"""Takes a picture of a run's report.html in headless Chromium, which can reach nothing else.

python experiments/screenshot.py --workdir=runs/tickets --out=report.png [--dark] [--height=900]
"""

import argparse
import contextlib
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from harness_jax.report.page import rebuild
from harness_jax.runs.folder import RunFolder

_OFFLINE = ("unshare", "--map-root-user", "--net")
_QUIET = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--disable-gpu", "--no-first-run"),
)


def obstacle() -> str:
    """Why no browser can be started here, or nothing."""
    if not _chromium():
        return "Chromium is not on the PATH. On Debian: apt-get install chromium"
    if not shutil.which("unshare") or subprocess.run([*_OFFLINE, "true"]).returncode:
        return "`unshare` cannot give Chromium an empty network here."
    return ""


@contextlib.contextmanager
def offline_browser() -> Iterator[Browser]:
    """Playwright speaks to it through a pipe, so it needs not even the loopback interface."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        launcher = Path(folder, "chromium")
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*_OFFLINE, _chromium()])} "$@"\n')
        launcher.chmod(0o700)
        with playwright.chromium.launch(executable_path=launcher, args=_QUIET) as browser:
            yield browser


def _chromium() -> str:
    return shutil.which("chromium") or shutil.which("chromium-browser") or ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--width", type=int, default=1200)
    parser.add_argument("--height", type=int, default=0, help="0 is the whole page.")
    parser.add_argument("--scale", type=float, default=1.5)
    asked = parser.parse_args()
    if why := obstacle():
        parser.error(why)
    path = Path(rebuild(RunFolder.read(asked.workdir))).resolve()
    with offline_browser() as browser:
        page = browser.new_page(
            viewport={"width": asked.width, "height": asked.height or 800},
            device_scale_factor=asked.scale,
            color_scheme="dark" if asked.dark else "light",
        )
        page.goto(path.as_uri())
        page.screenshot(path=asked.out, full_page=not asked.height)


if __name__ == "__main__":
    main()
