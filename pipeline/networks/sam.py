"""Outlines from boxes, with a Segment Anything model of transformers."""

import inspect
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from pipeline.networks import hub

PROMPT_BATCH = 16  # boxes; each gets a mask of the network's own size
BOX_MARGIN = 0.05  # of a box's side: how far its outline may reach past it
MIN_AREA_SHARE = 0.05  # of the largest contour's area; smaller ones are specks
POLYGON_TOLERANCE = 0.5  # pixels by which a polygon may leave its mask's edge
Polygon = list[float]  # x, y, x, y


class SamSegmenter:
    def __init__(self, name: str, device: str) -> None:
        folder, transformers = hub.find_model_folder(name), hub.import_transformers()
        with hub.explain_load_errors(name, "a Segment Anything model"):
            self.network = hub.load_network(transformers.AutoModelForMaskGeneration, folder).to(device)
            self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)

    @torch.no_grad()
    def __call__(self, image: np.ndarray, boxes: Sequence[Sequence[float]]) -> list[list[Polygon]]:
        """Return, for each box in an RGB image, the polygons of its object, largest first."""
        if not len(boxes):
            return []
        batch = [[list(map(float, box)) for box in boxes]]
        inputs = self.processor(images=image, input_boxes=batch, return_tensors="pt", input_data_format="channels_last")
        embeddings = self.network.get_image_embeddings(inputs["pixel_values"].to(self.network.device))
        upsample = self.processor.image_processor.post_process_masks
        sizes = {name: inputs[name] for name in inspect.signature(upsample).parameters if name in inputs}
        outlines: list[list[Polygon]] = []
        for prompts in inputs["input_boxes"].float().to(self.network.device).split(PROMPT_BATCH, 1):
            output = self.network(image_embeddings=embeddings, input_boxes=prompts, multimask_output=False)
            for low_res in output.pred_masks[0].cpu():  # one at a time, since a photo may be large
                (mask,) = upsample([low_res[None]], **sizes)
                outlines.append(mask_to_polygons(mask[0, 0].numpy(), boxes[len(outlines)]))
        return outlines


def mask_to_polygons(mask: np.ndarray, box: Sequence[float]) -> list[Polygon]:
    """Return the mask's outer contours in and around the box or, if it has nothing there, the box itself."""
    x1, y1, x2, y2 = map(float, box)
    margin = BOX_MARGIN * np.array([x2 - x1, y2 - y1]) + 1
    (left, top), (right, bottom) = np.maximum([[x1, y1] - margin, [x2, y2] + margin], 0).round().astype(int)
    # A contour runs through its pixels' centres. At twice the size, that is a quarter of a pixel from their edges.
    crop = mask[top:bottom, left:right].astype(np.uint8).repeat(2, 0).repeat(2, 1)
    contours = cv2.findContours(crop, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0] if crop.size else ()
    min_area = MIN_AREA_SHARE * max(map(cv2.contourArea, contours), default=0)
    polygons = []
    for contour in sorted(contours, key=cv2.contourArea, reverse=True):
        corners = cv2.approxPolyDP(contour, 2 * POLYGON_TOLERANCE, closed=True)[:, 0]
        if cv2.contourArea(contour) >= min_area and len(corners) >= 3:
            polygons.append(((corners + 0.5) / 2 + [left, top]).ravel().tolist())
    return polygons or [[x1, y1, x2, y1, x2, y2, x1, y2]]
