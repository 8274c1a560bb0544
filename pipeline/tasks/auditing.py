"""The earlier home of these names, until the last import of it is gone."""

from pipeline.tasks.spec import Auditor, FuseViews, SelectPseudoLabels, View
from pipeline.types import Fault

__all__ = ["Auditor", "Fault", "FuseViews", "SelectPseudoLabels", "View"]
