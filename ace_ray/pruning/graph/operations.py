"""Torch operations by what they do to a tensor's channels. Any other keeps its input unpruned."""


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


ELEMENTWISE = _names("""
    abs add alpha_dropout bfloat16 celu clamp clamp_max clamp_min clip clone contiguous cos
    detach div double dropout dropout1d dropout2d dropout3d elu erf exp feature_alpha_dropout
    float full_like ge gelu gt half hardshrink hardsigmoid hardswish hardtanh le leaky_relu log
    log1p log_sigmoid lt maximum minimum mish mul neg ones_like pow rand_like randn_like
    reciprocal relu relu6 rrelu rsqrt selu sigmoid sign silu sin softplus softshrink softsign
    sqrt square sub tanh tanhshrink threshold to truediv type type_as where zeros_like
""")

SPATIAL = _names("pad interpolate") | {
    f"{kind}_pool{rank}d"
    for kind in ("avg", "max", "lp", "adaptive_avg", "adaptive_max")
    for rank in (1, 2, 3)
}

REDUCTIONS = _names("amax amin logsumexp max mean min std sum var")

PER_CHANNEL = _names("batch_norm instance_norm prelu")

ACROSS_CHANNELS = _names("group_norm layer_norm")

CONCATENATIONS = _names("cat concat concatenate")

RESHAPES = _names("""
    expand expand_as flatten movedim permute reshape reshape_as squeeze swapaxes transpose
    unflatten unsqueeze view view_as
""")

PICKS = _names("channel_shuffle chunk flip getitem narrow roll select split tensor_split unbind")

LEAKS = _names("item numpy setitem tolist")
"""These return no tensor, yet pass a tensor's values on."""
