from pipeline.geometry import *  # noqa: F403
