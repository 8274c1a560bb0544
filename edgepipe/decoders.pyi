from pipeline.decoders import *  # noqa: F403
