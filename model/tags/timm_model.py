"""Any of timm's classifiers, named in MODEL.ARCH. Only the loss and the decoding differ from those of classes."""

from torch import Tensor

from pipeline.networks.timm_models import TimmModel


class TimmTagger(TimmModel):
    def forward(self, images: Tensor) -> Tensor:
        """Return a logit for each tag."""
        return self.net(images)
