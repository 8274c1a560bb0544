"""Every format of labels. A file belongs to the first that recognises it."""

from pipeline.data.formats.box_csv import BOX_CSV
from pipeline.data.formats.coco import COCO
from pipeline.data.formats.createml import CREATEML
from pipeline.data.formats.cvat import CVAT
from pipeline.data.formats.dota import DOTA
from pipeline.data.formats.kitti import KITTI
from pipeline.data.formats.label_studio import LABEL_STUDIO
from pipeline.data.formats.labelme import LABELME
from pipeline.data.formats.voc import VOC
from pipeline.data.formats.yolo import YOLO

FORMATS = (VOC, CVAT, LABELME, COCO, CREATEML, LABEL_STUDIO, BOX_CSV, DOTA, KITTI, YOLO)
