"""The results folder: its names, who owns each file, checkpoints and the stored records."""
