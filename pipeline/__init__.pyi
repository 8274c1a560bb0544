from . import decoders as decoders
from . import geometry as geometry
from . import tasks as tasks
from .api import load as load
from .base import Pipeline as Pipeline
from .cli import main as main
from .cli import parse_args as parse_args
from .config.key import Key as Key
from .data.photo import Photo as Photo
from .data.photos import Photos as Photos
from .data.protocol import LabelledDataset as LabelledDataset
from .errors import MissingSplitError as MissingSplitError
from .errors import RunError as RunError
from .errors import UsageError as UsageError
from .exporting.standalone import export as export
from .imaging.images import Preprocess as Preprocess
from .imaging.images import read_image as read_image
from .reading import read_dataset as read_dataset
from .run.logger import Logger as Logger
from .run.table import Table as Table
from .runtime.tracking.counter import Counter as Counter
from .runtime.tracking.tracker import Tracker as Tracker
from .training.hooks import Hook as Hook
from .types import Prediction as Prediction
from .types import Survey as Survey
from .types import Truth as Truth

__version__: str
