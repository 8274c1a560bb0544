"""The flags that `edgepipe serve` and a bundle's serve.py share, as argparse takes them."""

from typing import Any

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
SERVICE_FLAGS: dict[str, dict[str, Any]] = {
    "--state": {"metavar": "DIR", "help": "where all is kept (default: a folder in ~/.local/state/edgepipe)"},
    "--host": {"metavar": "ADDRESS", "help": f"to listen on; any but {DEFAULT_HOST} needs a token, which is printed"},
    "--port": {"metavar": "N", "help": f"to listen on (default: {DEFAULT_PORT})", "type": int},
    "--mqtt": {"metavar": "URL", "help": "a broker to publish to, as in mqtt://user:password@host/topic"},
    "--webhook": {"metavar": "URL", "help": "an address to post each event to"},
    "--keep-frames": {"metavar": "N", "help": "keep up to N frames that the model wavers on, with drafts", "type": int},
}
SOURCE_HELP = "a video, a camera's number or a stream's URL; env:NAME reads any address from that variable"
