"""Outlines from boxes, with a Segment Anything model of transformers."""

import inspect
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from pipeline.networks.hub import folder_of, load_network, reading, transformers

AT_ONCE = 16  # boxes; each gets a mask of the network's own size
SLACK = 0.05  # of a box's side: how far its outline may reach past it
LEAST_PIECE = 0.05  # of the largest piece's area; smaller ones are specks
ROUGHNESS = 0.5  # pixels by which a polygon may leave its mask's edge
Polygon = list[float]  # x, y, x, y


class Outliner:
    def __init__(self, name: str, device: str) -> None:
        folder, library = folder_of(name), transformers()
        with reading(name, "a Segment Anything model"):
            self.network = load_network(library.AutoModelForMaskGeneration, folder).to(device)
            self.processor = library.AutoProcessor.from_pretrained(folder, trust_remote_code=False)

    @torch.no_grad()
    def __call__(self, image: np.ndarray, boxes: Sequence[Sequence[float]]) -> list[list[Polygon]]:
        """For each box in an RGB image, the pieces of its object, largest first."""
        if not len(boxes):
            return []
        given = [[list(map(float, box)) for box in boxes]]
        inputs = self.processor(images=image, input_boxes=given, return_tensors="pt", input_data_format="channels_last")
        embeddings = self.network.get_image_embeddings(inputs["pixel_values"].to(self.network.device))
        enlarge = self.processor.image_processor.post_process_masks
        sizes = {name: inputs[name] for name in inspect.signature(enlarge).parameters if name in inputs}
        outlines: list[list[Polygon]] = []
        for prompts in inputs["input_boxes"].float().to(self.network.device).split(AT_ONCE, 1):
            output = self.network(image_embeddings=embeddings, input_boxes=prompts, multimask_output=False)
            for small in output.pred_masks[0].cpu():  # one at a time, since a photo may be large
                (mask,) = enlarge([small[None]], **sizes)
                outlines.append(pieces_in(mask[0, 0].numpy(), boxes[len(outlines)]))
        return outlines


def pieces_in(mask: np.ndarray, box: Sequence[float]) -> list[Polygon]:
    """The mask's outer edges in and around the box. If it has nothing there, the box itself."""
    x1, y1, x2, y2 = map(float, box)
    slack = SLACK * np.array([x2 - x1, y2 - y1]) + 1
    (left, top), (right, bottom) = np.maximum([[x1, y1] - slack, [x2, y2] + slack], 0).round().astype(int)
    # A contour runs through its pixels' centres. At twice the size, that is a quarter of a pixel from their edges.
    patch = mask[top:bottom, left:right].astype(np.uint8).repeat(2, 0).repeat(2, 1)
    contours = cv2.findContours(patch, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0] if patch.size else ()
    largest_first = sorted(contours, key=cv2.contourArea, reverse=True)
    kept = (each for each in largest_first if cv2.contourArea(each) >= LEAST_PIECE * cv2.contourArea(largest_first[0]))
    corners = (cv2.approxPolyDP(each, 2 * ROUGHNESS, True)[:, 0] for each in kept)
    pieces = [((each + 0.5) / 2 + [left, top]).ravel().tolist() for each in corners if len(each) >= 3]
    return pieces or [[x1, y1, x2, y1, x2, y2, x1, y2]]
