"""Small networks, one for each way in which channels can be coupled. They need torch alone."""

import torch
from torch import nn
from torch.nn import functional

CLASSES = 5
SIZE = 8


def conv(inputs, outputs, kernel=3, groups=1, stride=1):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def head(inputs):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, CLASSES))


def mlp(*widths):
    sizes = [3 * SIZE**2, *widths]
    hidden = [m for a, b in zip(sizes, widths, strict=False) for m in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(widths[-1], CLASSES))


def plain():
    dense = [nn.Flatten(), nn.Linear(24 * 16, 32), nn.PReLU(32), nn.Dropout(), nn.Linear(32, 5)]
    return nn.Sequential(conv(3, 16), nn.MaxPool2d(2), conv(16, 24), *dense)


def grouped():
    layers = conv(3, 24), conv(24, 48, groups=4), conv(48, 24, groups=2)
    return nn.Sequential(*layers, conv(24, 48, groups=24), head(48))


def shuffled_groups():
    layers = conv(3, 24), conv(24, 24, 1, groups=2), nn.ChannelShuffle(2)
    return nn.Sequential(*layers, conv(24, 24, 1, groups=2), head(24))


def odd_geometry():
    return nn.Sequential(
        nn.Conv2d(3, 12, 3, padding=1, padding_mode="reflect"),
        nn.Sigmoid(),
        nn.Conv2d(12, 12, (3, 1), padding="same", dilation=2),
        nn.GELU(),
        nn.Flatten(2),
        nn.Conv1d(12, 10, 4, stride=3),
        nn.Flatten(),
        nn.Linear(210, CLASSES),
    )


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.a, self.b = conv(3, 16), conv(16, 12), conv(12, 16)[:2]
        self.scale = nn.Parameter(torch.rand(16, 1, 1))
        self.c, self.shortcut, self.head = conv(16, 20, stride=2), conv(16, 20, 1, 1, 2), head(20)

    def forward(self, x):
        x = self.stem(x)
        y = self.b(self.a(x))
        y += x
        y = y.relu() * self.scale
        return self.head(self.c(y) + self.shortcut(y))


class Concatenated(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = conv(3, 10), conv(13, 6), conv(3, 16)
        self.norm, self.out = nn.BatchNorm2d(32), nn.Linear(32 * 4, CLASSES)

    def forward(self, x):
        a = self.a(x)
        both = torch.cat([a, self.b(torch.cat([x, a], dim=1))], 1)
        x = self.norm(torch.cat([both + self.c(x), both], 1))
        return self.out(functional.avg_pool2d(x, 4).permute(0, 2, 3, 1).reshape(x.size(0), -1))


class Excited(nn.Module):
    def __init__(self):
        super().__init__()
        self.expand, self.depthwise = conv(3, 24, 1), conv(24, 24, groups=24)
        self.squeeze, self.excite = nn.Linear(24, 8), nn.Linear(8, 24)
        self.project, self.head = conv(24, 12, 1), head(12)

    def forward(self, x):
        x = self.depthwise(self.expand(x))
        gate = self.excite(self.squeeze(x.mean((2, 3))).relu()).sigmoid()
        return self.head(self.project(x * gate[:, :, None, None]))


class ShuffleBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = conv(8, 8)

    def forward(self, x):
        passed, processed = x.chunk(2, dim=1)
        x = torch.cat([passed, self.branch(processed)], 1)
        n, c, h, w = x.size()
        return x.view(n, 2, c // 2, h, w).transpose(1, 2).contiguous().view(n, c, h, w)


def shuffled():
    return nn.Sequential(conv(3, 16), ShuffleBlock(), ShuffleBlock(), head(16))


class Recurrent(nn.Module):
    """One layer runs twice, and an auxiliary head reads the result in training."""

    def __init__(self):
        super().__init__()
        self.stem, self.again, self.head, self.aux = conv(3, 12), conv(12, 12), head(12), head(12)

    def forward(self, x):
        x = self.again(self.again(self.stem(x)))
        return self.head(x) + self.aux(x) if self.training else self.head(x)


COUPLED = [
    plain,
    grouped,
    shuffled_groups,
    odd_geometry,
    Residual,
    Concatenated,
    Excited,
    shuffled,
    Recurrent,
]


def batches(images=32, batch_size=16, size=SIZE):
    pixels, labels = torch.randn(images, 3, size, size), torch.randint(CLASSES, (images,))
    return list(zip(pixels.split(batch_size), labels.split(batch_size), strict=True))


def lively(model, size=SIZE):
    """In evaluation mode, with BatchNorm layers that differ by channel and fit their inputs."""
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.uniform_(norm.bias, -0.2, 0.5)
    with torch.no_grad():
        model.train()(torch.randn(8, 3, size, size))
    return model.eval()


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())
