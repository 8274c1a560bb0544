"""How the review's page bears 10,000 drafts, each in a photo of its own: python benchmarks/review.py VIDEO

It needs psutil, playwright and chromium. The drafts are random boxes on the video's frames.
"""

import argparse
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import print_table
from playwright.sync_api import Page, sync_playwright

from pipeline.data.drafts import DraftExporter
from pipeline.data.source import MediaSource
from pipeline.imaging.drawing import encode_jpeg
from pipeline.tasks.registry import TASKS

DRAFTS = 10_000
LOADED = """() => { const cards = [...document.querySelectorAll(".card")];
  return cards.length && cards.every((card) => card.querySelector("img")?.naturalWidth); }"""
AT_THE_END = "grid.scrollTop + grid.clientHeight >= grid.scrollHeight - 1"


def write_drafts(video: Path, folder: Path) -> None:
    def save(name: str, content: str | bytes) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    frames = [(encode_jpeg(pixels), pixels.shape[:2]) for _, pixels in MediaSource(video, None, 100)]
    drafts, random = DraftExporter(["coco"], TASKS["boxes"].to_shapes, ["car"], (), save), np.random.default_rng(0)
    for number, (content, size) in zip(range(DRAFTS), itertools.cycle(frames)):
        start = random.random(2) * size[::-1] / 2
        answer = {"labels": ["car"], "scores": [random.random()], "boxes": [[*start, *(start + 150)]]}
        drafts.add(f"{number:05}", ".jpg", content, size, answer)
    drafts.finish()
    drafts.mark_as_model_labelled()


def measure_memory(page: Page) -> list[float]:
    """Return the page's elements, and the megabytes of its scripts and of all the browser's processes."""
    session = page.context.new_cdp_session(page)
    session.send("HeapProfiler.collectGarbage")
    browser = [child for child in psutil.Process().children(recursive=True) if "chromium" in child.name()]
    megabytes = session.send("Runtime.getHeapUsage")["usedSize"], sum(each.memory_full_info().pss for each in browser)
    return [session.send("Memory.getDOMCounters")["nodes"], *(round(size / 1e6) for size in megabytes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    video = parser.parse_args().video
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write_drafts(video, Path(scratch))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        command, started = [sys.executable, "-m", "pipeline", "review", scratch, "--port", "0"], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
                opened = time.perf_counter()
                page.goto(address)
                page.wait_for_function(LOADED)
                times = [opened - started, time.perf_counter() - opened]
                rows, screens = [[0, *measure_memory(page)]], 0
                while not page.evaluate(AT_THE_END):
                    page.keyboard.press("PageDown")
                    page.wait_for_function(LOADED)
                    if (screens := screens + 1) % 70 == 0:
                        rows.append([screens, *measure_memory(page)])
                decided = time.perf_counter()
                page.keyboard.press("d")
                page.wait_for_function("() => document.getElementById('message').textContent === 'Saved.'")
                times.append(time.perf_counter() - decided)
            finally:
                server.terminate()
                server.communicate()
    print_table(["seconds to the address", "from there to a screen of crops", "for a decision"], [times])
    print_table(["screens scrolled", "nodes", "scripts' MB", "the browser's MB"], rows)


if __name__ == "__main__":
    main()
