from pipeline.tasks.keypoints.decoder import paint_keypoints as paint_keypoints
