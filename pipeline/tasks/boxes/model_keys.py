from pipeline.tasks.boxes.spec import DETECTION_KEYS as DETECTION_KEYS
