// Non-maximum suppression (NMS) within each class, for upright and for rotated boxes that come best first.
import { boxIou, rotatedArea, rotatedIntersection } from "./iou.mjs";

/** Returns the detections that no better kept one of their class suppresses, as `suppresses(better, worse)` judges. */
export function greedyNms(detections, suppresses, maxKept = Infinity) {
  const kept = [];
  for (const detection of detections) {
    if (kept.length === maxKept) break;
    if (!kept.some((better) => better.label === detection.label && suppresses(better, detection))) kept.push(detection);
  }
  return kept;
}

export function nms(detections, iouThreshold, maxKept) {
  const limit = Math.fround(iouThreshold); // OpenCV compares in float32
  return greedyNms(detections, (better, worse) => Math.fround(boxIou(better.clippedBox, worse.clippedBox)) > limit, maxKept);
}

export function rotatedNms(detections, iouThreshold, maxKept) {
  const suppresses = (better, worse) => {
    const shared = rotatedIntersection(better.corners, worse.corners);
    return shared > iouThreshold * (rotatedArea(better.corners) + rotatedArea(worse.corners) - shared);
  };
  return greedyNms(detections, suppresses, maxKept);
}
