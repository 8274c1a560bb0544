"""Every format of labels. A file belongs to the first that recognises it."""

from .box_csv import BOX_CSV
from .coco import COCO
from .createml import CREATEML
from .cvat import CVAT
from .dota import DOTA
from .kitti import KITTI
from .label_studio import LABEL_STUDIO
from .labelme import LABELME
from .voc import VOC
from .yolo import YOLO

FORMATS = (VOC, CVAT, LABELME, COCO, CREATEML, LABEL_STUDIO, BOX_CSV, DOTA, KITTI, YOLO)
