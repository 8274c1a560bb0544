from pipeline.tasks.classes.decoder import paint_class as paint_class
