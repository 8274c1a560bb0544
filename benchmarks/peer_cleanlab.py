"""cleanlab's rankings of boxes and of photos, as JSON: python peer_cleanlab.py LABELS.json PREDICTIONS.json"""

import json
import sys
from pathlib import Path

import numpy as np
from cleanlab.object_detection import rank

data, answers = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
classes, answers = data["classes"], {answer["file"]: answer for answer in answers}
labels, predictions = [], []
for photo in data["photos"]:
    kept = [row for row, label in enumerate(photo["labels"]) if label in classes]
    numbers = np.array([classes.index(photo["labels"][row]) for row in kept], int)
    labels.append({"bboxes": np.reshape(photo["boxes"], (-1, 4))[kept].astype("f4"), "labels": numbers})
    answer = answers[photo["file"]]
    table = np.column_stack([np.reshape(answer["boxes"], (-1, 4)), answer["scores"]]).astype("f4")
    by_class = np.empty(len(classes), object)
    for number, name in enumerate(classes):
        by_class[number] = table[[label == name for label in answer["labels"]]].reshape(-1, 5)
    predictions.append(by_class)

# Each is a quality for every box, so the lowest comes first. Its default scores for a trusted answer, 0.95 and 0.5,
# are for models whose scores run higher than ours, and would leave it nearly nothing to rank.
given = {"labels": labels, "predictions": predictions}
overlooked = rank.compute_overlooked_box_scores(**given, high_probability_threshold=0.3)
swapped = rank.compute_swap_box_scores(**given, high_probability_threshold=0.3)
misplaced = rank.compute_badloc_box_scores(**given, low_probability_threshold=0.2)
rows = []
for number, photo in enumerate(data["photos"]):
    found = np.concatenate(predictions[number])[:, :4]
    qualities = np.concatenate([overlooked[number], np.fmin(swapped[number], misplaced[number])])
    for box, quality in zip([*found, *labels[number]["bboxes"]], qualities, strict=True):
        if np.isfinite(quality):
            rows.append({"file": photo["file"], "box": box.tolist(), "quality": float(quality)})
by_box = sorted(rows, key=lambda row: row["quality"])
photo_qualities = rank.get_label_quality_scores(**given, verbose=False)
by_photo = [{"file": data["photos"][number]["file"], "box": None} for number in np.argsort(photo_qualities)]
print(json.dumps({"cleanlab": by_box, "cleanlab, by photo": by_photo}))
