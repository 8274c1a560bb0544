from pipeline.tasks import *  # noqa: F403
