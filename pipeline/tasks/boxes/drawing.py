from pipeline.tasks.boxes.spec import box_shapes as box_shapes
