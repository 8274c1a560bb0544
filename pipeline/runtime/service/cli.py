"""The command line of serve.py."""

import sys
from pathlib import Path

from ..manifest import BundleError
from ..model import Model
from ..passwords import DiscreetParser, hide_passwords
from .flags import SERVICE_FLAGS, SOURCE_HELP
from .run import run_service
from .secret_addresses import hide_addresses
from .served_model import serve_bundle
from .web import PAGE_TYPES


def main() -> int:
    here = Path(__file__).parent
    parser = DiscreetParser(description="Watch a camera with an edgepipe bundle, count what passes, and show a page.")
    parser.add_argument("source", nargs="?", help=SOURCE_HELP)
    parser.add_argument("--line", action="append", metavar="NAME=x1,y1,x2,y2", help="count what crosses it")
    parser.add_argument("--zone", action="append", metavar="NAME=x,y,x,y,...", help="count what enters and leaves it")
    for flag, settings in SERVICE_FLAGS.items():
        parser.add_argument(flag, **settings)
    parser.add_argument("--threshold", type=float, metavar="SCORE", help="in place of the fitted ones")
    parser.add_argument("--bundle", default=here, help="its folder or manifest")
    parser.add_argument("--threads", type=int, default=0, help="by default, the runtime chooses")
    parser.add_argument("--provider", metavar="A,B", help="such as TensorRT,CUDA; in OpenVINO, GPU")
    args = parser.parse_args()
    hide_addresses(source=args.source, mqtt=args.mqtt, webhook=args.webhook)
    try:
        page = {name: (here / "service" / name).read_text("utf-8") for name in PAGE_TYPES}
        run_service(serve_bundle(Model(args.bundle, args.threads, providers=args.provider)), args, page)
    except (BundleError, OSError) as error:
        print(hide_passwords(f"error: {error}"), file=sys.stderr)
        return 2
    return 0
