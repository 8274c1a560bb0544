"""A view of a dataset's files on which a reader can be tried, with no trace left."""

from pipeline.data.folder.file_tree import FileTree, LabelMetadata

MAX_TRIED_CHARACTERS = 200_000  # of a text file


class TrialTree(FileTree):
    """Has a tree's files, but problems and metadata of its own. Long text files end early."""

    def __init__(self, tree: FileTree) -> None:
        self.photos_by_stem = tree.photos_by_stem  # so that the tree keeps it for the next trial
        vars(self).update(vars(tree))
        self.problems, self.metadata = [], LabelMetadata()
        self.needs_keypoints, self.needs_outlines = True, False

    def read_text(self, file: str) -> str:
        text = super().read_text(file)
        return text if len(text) <= MAX_TRIED_CHARACTERS else text[:MAX_TRIED_CHARACTERS].rpartition("\n")[0] or text
