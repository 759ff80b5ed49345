"""A VGG small enough to train on a laptop, with most of its weights in two dense layers."""

from torch import Tensor, nn

_MAX_MAP_SIDE = 4


class VGGMini(nn.Module):
    def __init__(self, num_classes: int, image_size: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_convolution(3, 32),
            nn.MaxPool2d(2),
            *_convolution(32, 64),
            nn.MaxPool2d(2),
            *_convolution(64, 128),
            *_convolution(128, 128),
            nn.MaxPool2d(2),
        )
        side = image_size // 8
        if side > _MAX_MAP_SIDE:  # or the first dense layer would grow with the image's area
            side = _MAX_MAP_SIDE
            self.features.append(nn.AdaptiveAvgPool2d(side))
        self.classifier = nn.Sequential(
            nn.Linear(128 * side**2, 1024),
            nn.ReLU(inplace=True),
            nn.Linear(1024, 1024),
            nn.ReLU(inplace=True),
            nn.Linear(1024, num_classes),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images).flatten(1))


def _convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]
