from easydict import EasyDict
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in (3, cfg.WIDTH, cfg.WIDTH):
            layers += [nn.Conv2d(inputs, cfg.WIDTH, 3, 2, 1), nn.BatchNorm2d(cfg.WIDTH), nn.ReLU()]
        # 6 by 8 is DATA.INPUT_SIZE after three halvings; change the two together.
        self.body = nn.Sequential(*layers, nn.Flatten(), nn.Linear(cfg.WIDTH * 6 * 8, 64), nn.ReLU())
        self.centre, self.filled = nn.Linear(64, 2), nn.Linear(64, 1)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.body(images)
        return {"centre": self.centre(features).sigmoid(), "filled": self.filled(features)}
