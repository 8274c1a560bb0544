"""Telling video files, cameras and streams from other sources, and naming them in messages."""

import os
import re
from pathlib import Path

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp",
                  ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".vob", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg",
                  ".mjpg")  # fmt: skip
SCHEMES = ("rtsp", "rtsps", "http", "https")
URL = re.compile(r"(\w+)://(?:.*@)?([^?#]*)", re.DOTALL)  # a password may itself hold @, / or #
HOST_AND_PORT = re.compile(r"(\S*@)?[\w.-]+(:\d+/|\.\d+/)")  # of an address whose scheme was left out
ESCAPING = "In a password, write / as %2F, # as %23 and ? as %3F"


def is_camera(source: str | Path | int) -> bool:
    """Return whether the source is a camera's number or its device. A file's name comes first."""
    text = str(source)
    if isinstance(source, int) or (text.isdecimal() and not os.path.exists(text)):
        return True
    return os.path.exists(text) and Path(text).is_char_device()


def is_video(source: str | Path | int) -> bool:
    """Return whether the source names a camera, a stream or a video file."""
    text = str(source)
    if os.path.isfile(text):
        return Path(text).suffix.lower() in VIDEO_SUFFIXES
    return is_camera(source) or bool(URL.match(text))


def is_ambiguous(url: str) -> bool:
    """Return whether what looks like the host may be a part of a password."""
    return bool(re.search("[/?#].*@", url.partition("://")[2]))


def has_unescaped_password(url: str) -> bool:
    """Return whether it surely is, so that opening the address would send the password's rest to a stranger."""
    return is_ambiguous(url) and not re.fullmatch(r"\w+://([\w.-]+|\[.*\])(:\d+)?[/?][^#]*", url)


def redact_source(source: str | Path | int) -> str:
    """Return a name for messages: of a URL only its host, since cameras take passwords in its path and query too."""
    url = URL.match(str(source))
    if not url:
        return str(source)
    if is_ambiguous(str(source)):
        return f"{url[1]}://..."
    return f"{url[1]}://{url[2].partition('/')[0]}"
