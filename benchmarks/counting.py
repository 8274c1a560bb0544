"""Counting errors in simulated scenes, beside supervision's LineZone with ByteTrack: python benchmarks/counting.py"""

import json
import subprocess

from common import HERE, peer_python, print_table
from tracking import PEERS

if __name__ == "__main__":
    command = [peer_python("peer-trackers", PEERS), HERE / "peer_counting.py"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for column, boxes in enumerate(("clean boxes", "poor boxes")):
        families = {family: both[column] for family, both in found.items()}
        families["all"] = {name: sum(sums[name] for sums in families.values()) for name in families["walkers"]}
        rows = [
            [
                family,
                sums["crossings"],
                *(sums[name] / sums["crossings"] for name in ("counted", "ours", "corners", "centre")),
                sums["zone"] / sums["zone crossings"],
            ]
            for family, sums in families.items()
        ]
        print_table([boxes, "crossings", "counted", "our error", "LineZone's", "by centres", "ours in a zone"], rows)
