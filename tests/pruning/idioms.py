"""Small networks, one for each way in which real code handles channels by hand."""

import torch
from torch import nn
from torch.nn import functional

from tests.pruning.nets import conv, head

WIDTH = 24


class Apply(nn.Module):
    """`function(self, x)`, with the parameters, modules and numbers that it needs."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def around(function, outputs=WIDTH, **attributes):
    """The function, or a module, between two convolutions."""
    middle = function if isinstance(function, nn.Module) else Apply(function, **attributes)
    return nn.Sequential(conv(3, WIDTH), middle, conv(outputs, 32), head(32))


def vector(*shape):
    return nn.Parameter(torch.rand(shape or WIDTH) + 0.5)


def layer_scale():
    return around(lambda m, x: x * m.gain.reshape(1, -1, 1, 1), gain=vector())


def indexed_scale():
    return around(lambda m, x: m.gain.exp()[:, None, None] * x, gain=vector())


def scale_viewed_by_attribute():
    return around(lambda m, x: x * m.gain.view(1, m.width, 1, 1), gain=vector(), width=WIDTH)


def scale_by_einsum():
    return around(lambda m, x: torch.einsum("bchw,c->bchw", x, m.gain), gain=vector())


def pooling_by_attention():
    def forward(m, x):
        weights = m.where(x).flatten(2).softmax(2)
        return x + (x.flatten(2) @ weights.mT).unsqueeze(3)

    return around(forward, where=nn.Conv2d(WIDTH, 1, 1))


def group_for_each_channel():
    return around(nn.GroupNorm(WIDTH, WIDTH))


def frozen_batch_norm():
    from torchvision.ops import FrozenBatchNorm2d

    norm = FrozenBatchNorm2d(WIDTH)
    for buffer in norm.buffers():
        buffer.uniform_(0.5, 1.5)
    return around(norm)


def instance_norm():
    return around(nn.InstanceNorm2d(WIDTH))


def blur():
    def forward(m, x):
        return functional.conv2d(x, m.kernel, stride=2, groups=m.channels)

    module = Apply(forward, channels=WIDTH)
    module.register_buffer("kernel", torch.full((WIDTH, 1, 2, 2), 0.25), persistent=False)
    return around(module)


def stochastic_depth():
    def forward(m, x):
        y = m.branch(x)
        return x + (y * y.new_empty(len(y), 1, 1, 1).bernoulli_(0.9) if m.training else y)

    return around(forward, branch=conv(WIDTH, WIDTH))


def padded_shortcut():
    def forward(m, x):
        return m.branch(x) + functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 8, 8))

    return around(forward, 40, branch=conv(WIDTH, 40, stride=2))


def shortcut_filled_with_zeros():
    def forward(m, x):
        y = m.branch(x)
        if y.size(1) != x.size(1):
            x = torch.cat([x, torch.zeros(x.size(0), y.size(1) - x.size(1), *x.shape[2:])], 1)
        return x + y

    return around(forward, 40, branch=conv(WIDTH, 40))


def zeros_counted_by_attribute():
    def forward(m, x):
        return m.branch(x) + torch.cat([x, x.new_zeros(x.size(0), m.extra, *x.shape[2:])], 1)

    return around(forward, 40, branch=conv(WIDTH, 40), extra=16)


def shortcut_into_a_slice():
    def forward(m, x):
        y = m.branch(x).clone()
        y[:, : m.inputs] += x
        return y

    return around(forward, 40, branch=conv(WIDTH, 40), inputs=WIDTH)


def uneven_split():
    def forward(m, x):
        a, b = torch.split(x, m.sizes, 1)
        return torch.cat([m.branch(a), b], 1)

    return around(forward, branch=conv(8, 8), sizes=[8, 16])


def res2net():
    def forward(m, x):
        a, b, c = torch.split(x, m.width, 1)
        a = m.first(a)
        return torch.cat([a, m.second(a + b), c], 1)

    return around(forward, first=conv(8, 8), second=conv(8, 8), width=8)


def resnest():
    def forward(m, x):
        x = m.paths(x)
        x = x.reshape(x.size(0), m.radix, x.size(1) // m.radix, *x.shape[2:])
        weights = m.excite(m.squeeze(x.sum(1).mean((2, 3))).relu())
        return (x * weights.view(x.size(0), m.radix, -1, 1, 1).softmax(1)).sum(1)

    layers = {"squeeze": nn.Linear(16, 8), "excite": nn.Linear(8, 32)}
    return around(forward, 16, paths=conv(WIDTH, 32, groups=2), radix=2, **layers)


def resnest_by_splitting():
    def forward(m, x):
        parts = torch.split(x, x.size(1) // 2, 1)
        gates = m.gate(sum(parts).mean((2, 3), keepdim=True)).sigmoid().chunk(2, 1)
        return sum(gate * part for gate, part in zip(gates, parts, strict=True))

    return around(forward, WIDTH // 2, gate=nn.Conv2d(WIDTH // 2, WIDTH, 1))


def selective_kernel():
    def forward(m, x):
        return torch.stack([m.small(x), m.large(x)], dim=1).sum(1)

    return around(forward, small=conv(WIDTH, WIDTH, 1), large=conv(WIDTH, WIDTH))


class StandardisedConv(nn.Conv2d):
    def forward(self, x):
        centred = self.weight - self.weight.mean((1, 2, 3), keepdim=True)
        return functional.conv2d(x, centred / centred.std((1, 2, 3), keepdim=True), self.bias)


def standardised_weights():
    return around(StandardisedConv(WIDTH, WIDTH, 1))


def spatial_gate():
    def forward(m, x):
        summary = torch.cat([x.mean(1, keepdim=True), torch.max(x, 1)[0].unsqueeze(1)], 1)
        return x * m.where(summary).sigmoid().expand_as(x)

    return around(forward, where=nn.Conv2d(2, 1, 3, padding=1))


def neighbour_gate():
    def forward(m, x):
        gate = m.blend(x.mean((2, 3)).unsqueeze(1)).sigmoid()
        return x * gate.view(x.size(0), -1, 1, 1)

    return around(forward, blend=nn.Conv1d(1, 1, 3, padding=1))


def response_norm():
    def forward(m, x):
        size = x.norm(p=2, dim=(2, 3), keepdim=True)
        return x + m.gain.view(1, -1, 1, 1) * x * size / (size.mean(1, keepdim=True) + 1e-6)

    return around(forward, gain=vector())


def layer_norm_by_hand():
    def forward(m, x):
        x = x - x.mean(1, keepdim=True)
        return m.gain[:, None, None] * x / (x.pow(2).mean(1, keepdim=True) + 1e-6).sqrt()

    return around(forward, gain=vector())


def group_norm_by_hand():
    def forward(m, x):
        groups = x.view(x.size(0), m.groups, x.size(1) // m.groups, -1)
        spread = (groups.var((2, 3), keepdim=True) + 1).sqrt()
        return x / spread.expand(groups.shape).reshape(x.shape)

    return around(forward, groups=2)


def layer_norm_by_attribute():
    def forward(m, x):
        return functional.layer_norm(x.permute(0, 2, 3, 1), m.shape, m.gain).permute(0, 3, 1, 2)

    return around(forward, gain=vector(), shape=(WIDTH,))


def layer_norm_without_weights():
    return around(nn.LayerNorm([WIDTH, 8, 8], elementwise_affine=False))


def group_norm_without_weights():
    return around(nn.GroupNorm(2, WIDTH, affine=False))


EXACT = [
    layer_scale,
    indexed_scale,
    scale_viewed_by_attribute,
    scale_by_einsum,
    pooling_by_attention,
    group_for_each_channel,
    frozen_batch_norm,
    instance_norm,
    blur,
    stochastic_depth,
    padded_shortcut,
    shortcut_filled_with_zeros,
    zeros_counted_by_attribute,
    shortcut_into_a_slice,
    uneven_split,
    res2net,
    resnest,
    resnest_by_splitting,
    selective_kernel,
    standardised_weights,
]
SHARING_STATISTICS = [
    spatial_gate,
    neighbour_gate,
    response_norm,
    layer_norm_by_hand,
    group_norm_by_hand,
    layer_norm_by_attribute,
    layer_norm_without_weights,
    group_norm_without_weights,
]
