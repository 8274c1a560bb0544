"""The label formats, each with its reader and, for some, a writer of drafts."""

from pipeline.data.formats.box_csv import BoxCsv
from pipeline.data.formats.coco import Coco
from pipeline.data.formats.createml import CreateMl
from pipeline.data.formats.cvat import Cvat
from pipeline.data.formats.dota import Dota
from pipeline.data.formats.format import LabelFormat
from pipeline.data.formats.kitti import KITTI
from pipeline.data.formats.label_studio import LabelStudio
from pipeline.data.formats.labelme import LabelMe
from pipeline.data.formats.reviewed import REVIEWED
from pipeline.data.formats.voc import Voc
from pipeline.data.formats.yolo import Yolo

# A file belongs to the first whose reader takes it.
FORMATS: tuple[LabelFormat, ...] = (
    Voc(), Cvat(), REVIEWED, Coco(), LabelStudio(), CreateMl(), LabelMe(), BoxCsv(), Dota(), Yolo(), KITTI
)  # fmt: skip
