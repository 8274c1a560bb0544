from torch import nn


class Net(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        norm = nn.BatchNorm2d(cfg.WIDTH) if cfg.NORM else nn.Identity()
        self.backbone = nn.Sequential(nn.Conv2d(3, cfg.WIDTH, 3, padding=1), norm, nn.ReLU())
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(cfg.DROPOUT), nn.Linear(cfg.WIDTH, 3)
        )

    def forward(self, images):
        return self.head(self.backbone(images))
