"""The task that a config, or a file of weights, calls for. Importing it loads no library."""

from typing import Any

from pipeline.config import catalogue
from pipeline.errors import UsageError, suggest
from pipeline.scripts import load_object

TASKS = {task.name: task.class_name for task in catalogue.TASKS.values()} | {"zero_shot": "ZeroShot"}


def task_class(options: Any) -> Any:
    from pipeline import tasks
    from pipeline.base import Pipeline

    # The task declares the MODEL section, so it is the one to report the config's faults, all together.
    pipe = options.read({}, check=False).cfg.PIPELINE
    if pipe.MODEL.TASK == "raw" and str(options.weights).lower().endswith(".onnx"):
        from pipeline.tasks.raw_onnx.task import RawOnnx

        return RawOnnx
    if pipe.CLASS:
        script, _, name = pipe.CLASS.rpartition(":")
        if not script:
            raise UsageError(f"PIPELINE.CLASS: expected module:Class, got {pipe.CLASS!r}")
        task = load_object(script, name, "PIPELINE.CLASS")
        if not (isinstance(task, type) and issubclass(task, Pipeline)):
            raise UsageError(f"PIPELINE.CLASS: {pipe.CLASS} is not a subclass of Pipeline")
        return task
    if pipe.MODEL.TASK not in TASKS:
        raise UsageError(
            f"PIPELINE.MODEL.TASK: {pipe.MODEL.TASK!r} is not one of {', '.join(TASKS)}"
            + (suggest(pipe.MODEL.TASK, TASKS) or "; for a task of your own, run its script or set PIPELINE.CLASS")
        )
    return getattr(tasks, TASKS[pipe.MODEL.TASK])
