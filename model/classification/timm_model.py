"""Any of timm's classifiers, named in MODEL.ARCH."""

from torch import Tensor

from pipeline.networks.timm_models import TimmModel


class TimmClassifier(TimmModel):
    def forward(self, images: Tensor) -> Tensor:
        """Return a logit for each class."""
        return self.net(images)
