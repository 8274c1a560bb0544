"""--mode predict --track, with a user's own decoder."""

from helpers import passing_frames, read_json, results, write_video

from pipeline import parse_args
from pipeline.tasks import Detection


class TwoBoxes:
    """Gives one box that stays and is tracked, and one that jumps about and never is."""

    object_fields = ("colours",)
    calls = 0

    def decode(self, outputs, frame):
        TwoBoxes.calls += 1
        x = 1000 * TwoBoxes.calls
        boxes = [[x, 0, x + 10, 10], [20, 20, 40, 40]]
        return {
            "labels": ["a", "b"],
            "scores": [0.9, 0.8],
            "boxes": boxes,
            "colours": ["red", "blue"],
            "size": [60, 100],
        }


class OwnDecoder(Detection):
    def decoder(self):
        return TwoBoxes()

    def predict_step(self, image, output):
        return self.decoder().decode([], None)


def test_only_a_decoder_s_object_fields_follow_the_tracked_objects(detector, tmp_path):
    (weights,) = results(detector).glob("snapshots/*_best.pth")
    clip = write_video(tmp_path / "clip.avi", passing_frames(8))
    flags = ["--weights", weights, "--source", clip, "--output", tmp_path / "out"]
    OwnDecoder(parse_args(["--mode", "predict", "--track", *map(str, flags)]))
    last = read_json(tmp_path / "out/predict/predictions.json")[-1]
    assert (last["labels"], last["colours"], last["size"]) == (["b"], ["blue"], [60, 100])
