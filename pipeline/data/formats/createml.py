"""Create ML's format: a JSON list of images, each with boxes by their centre and size in pixels."""

from collections.abc import Iterator

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.format import MultiImageFormat
from pipeline.data.formats.parsing import OtherFormatError, parse_floats, parse_label, read_json_items
from pipeline.data.formats.shapes import BOX, ImageEntry, Shape, cxcywh_to_xyxy


class CreateMl(MultiImageFormat):
    name = "createml"
    title = "CreateML"
    suffix = ".json"

    def read_file(self, tree: FileTree, file: str) -> Iterator[ImageEntry]:
        items = read_json_items(tree, file)
        annotations = items[0].get("annotation", items[0].get("annotations"))
        if not (isinstance(annotations, list) and {"imagefilename", "image"} & items[0].keys()):
            raise OtherFormatError("expected a list of images, each with its `annotations`")
        splits = tree.split_from_folder(file) if tree.has_photo(file) else tree.split_from_name(file)
        for item in items:
            # Apple's own keys are imagefilename and annotation; labelImg and Roboflow write image and annotations.
            image = item["imagefilename"] if "imagefilename" in item else item["image"]
            entry = ImageEntry(image.strip(), file, splits)
            for annotation in item["annotation"] if "annotation" in item else item["annotations"]:
                values = parse_floats([annotation["coordinates"][key] for key in ("x", "y", "width", "height")])
                entry.shapes.append(Shape(BOX, parse_label(annotation["label"]), cxcywh_to_xyxy(*values)))
            yield entry
