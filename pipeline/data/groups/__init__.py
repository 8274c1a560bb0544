"""Which photos are related: the frames of a clip, the shots of a burst, or the copies of an original."""
