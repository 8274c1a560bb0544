from pipeline.tasks.masks.decoder import paint_mask as paint_mask
