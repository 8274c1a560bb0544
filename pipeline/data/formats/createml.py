"""Create ML's format: a JSON list of images, each with boxes by their centre and size in pixels."""

from collections.abc import Iterator

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.format import MultiImageFormat
from pipeline.data.formats.parsing import parse_floats, parse_label, read_json
from pipeline.data.formats.shapes import BOX, ImageEntry, Shape, cxcywh_to_xyxy


class CreateMl(MultiImageFormat):
    name = "createml"
    title = "CreateML"
    suffix = ".json"
    head_pattern = (
        rb'(?s)\s*\[\s*\{.*"coordinates"\s*:'
        rb'|\s*\[\s*\{\s*"image\w*"\s*:\s*"[^"]*",\s*("verified"\s*:\s*\w+,\s*)?"annotations?"\s*:\s*\['
    )
    readable_kinds = (BOX,)

    def read_file(self, tree: FileTree, file: str) -> Iterator[ImageEntry]:
        splits = tree.split_from_folder(file) if tree.has_photo(file) else tree.split_from_name(file)
        for item in read_json(tree, file):
            # Apple's own keys are imagefilename and annotation; labelImg and Roboflow write image and annotations.
            image = item["imagefilename"] if "imagefilename" in item else item["image"]
            entry = ImageEntry(image.strip(), file, splits)
            for annotation in item["annotation"] if "annotation" in item else item["annotations"]:
                values = parse_floats([annotation["coordinates"][key] for key in ("x", "y", "width", "height")])
                entry.shapes.append(Shape(BOX, parse_label(annotation["label"]), cxcywh_to_xyxy(*values)))
            yield entry
