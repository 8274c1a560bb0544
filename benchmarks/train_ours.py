"""Train with a shipped config, and print what the training cost and the test metrics as a line of JSON.

As for the peers, validation is off, loading runs in the training process, the input does not follow the data, and the
last weights are tested.
"""

import json
import sys
import time
from typing import Any

from common import peak_gib

from pipeline import parse_args, tasks

PLAIN = {"TRAIN.EVAL_INTERVAL": "-1", "DATA.NUM_WORKERS": "0", "DEPLOY.AFTER_TRAIN": "no", "TEST.WRITE_CACHE": "no"}
PLAIN |= {"TRAIN.SNAPSHOT_EPOCHS": "-1", "DATA.FIT_INPUT_SIZE": "no"}
TASKS = {
    "segment.yml": tasks.Segmentation,
    "pose.yml": tasks.Keypoints,
    "instances.yml": tasks.Instances,
    "imagefolder.yml": tasks.Classification,
    "tags.yml": tasks.Tags,
    "rotated.yml": tasks.RotatedBoxes,
}


class Timed:
    start: tuple[float, float] | None = None

    def prepare_batch(self, data: Any) -> Any:
        if self.model.training:
            self.start = self.start or (time.perf_counter(), time.process_time())
        return super().prepare_batch(data)

    def test(self) -> dict[str, float]:
        assert self.start
        cost = {"seconds": time.perf_counter() - self.start[0], "cpu_seconds": time.process_time() - self.start[1]}
        cost |= {"peak_gib": peak_gib(), "images": len(self.training_data()), "steps": self.global_step}
        self.result = cost | super().test()
        return self.result


if __name__ == "__main__":
    plain = [word for key, value in PLAIN.items() for word in (f"PIPELINE.{key}", value)]
    args = parse_args(["--mode", "train", "--opts", *plain, *sys.argv[1:]])
    print(json.dumps(type("TimedTask", (Timed, TASKS.get(args.cfg[0], tasks.Detection)), {})(args).result))
