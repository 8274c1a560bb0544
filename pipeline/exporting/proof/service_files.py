"""The service as it ships in a bundle: serve.py, and the folder service/ with its page and its systemd unit."""

from pathlib import Path

from pipeline.exporting.proof.infer_file import SERVE, joined_service
from pipeline.exporting.proof.javascript import joined_modules, style_sheet
from pipeline.scripts import BUILT_IN

SOURCES = BUILT_IN / "deploy/service"
COPIED = ("requirements.txt", "edgepipe.service")
SERVICE_FILES = (SERVE, *(f"service/{name}" for name in ("index.html", "page.mjs", "style.css", *COPIED)))


def service_page() -> dict[str, str]:
    """Return the text of each of the page's files."""
    return {
        "index.html": (SOURCES / "index.html").read_text("utf-8"),
        "page.mjs": joined_modules(SOURCES / "page.mjs"),
        "style.css": style_sheet(SOURCES / "layout.css"),
    }


def write_service(folder: Path) -> None:
    (folder / "service").mkdir(exist_ok=True)
    (folder / SERVE).write_text(joined_service(), "utf-8")
    for name, text in (service_page() | {name: (SOURCES / name).read_text("utf-8") for name in COPIED}).items():
        (folder / "service" / name).write_text(text, "utf-8")
