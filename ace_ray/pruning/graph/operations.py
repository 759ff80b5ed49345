"""Torch operations by what they do to a tensor's channels. Any other keeps its input unpruned."""


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


ELEMENTWISE = _names("""
    abs add addcdiv addcmul alpha_dropout bernoulli bfloat16 bool celu clamp clamp_max clamp_min
    clip clone contiguous copy cos cpu cuda data detach div divide double dropout dropout1d
    dropout2d dropout3d elu empty_like eq erf exp expm1 feature_alpha_dropout fill float floor
    full_like ge gelu gt half hardshrink hardsigmoid hardswish hardtanh le leaky_relu lerp log
    log1p log_sigmoid lt masked_fill maximum minimum mish mul multiply nan_to_num ne neg normal
    ones_like pow rand_like randn_like reciprocal relu relu6 requires_grad round rrelu rsqrt selu
    sigmoid sign silu sin softplus softshrink softsign sqrt square sub subtract tanh tanhshrink
    threshold true_divide truediv type uniform where zero zeros_like
""")

CASTS = _names("to type_as")
"""A second tensor gives these only its type and device."""

FACTORIES = _names("empty full new new_empty new_full new_ones new_zeros ones zeros")
"""These read no tensor's values."""

PRODUCTS = _names("bmm einsum matmul mm")

SPATIAL = _names("interpolate") | {
    f"{kind}_pool{rank}d{indices}"
    for kind in ("avg", "max", "lp", "adaptive_avg", "adaptive_max")
    for rank in (1, 2, 3)
    for indices in ("", "_with_indices")
}

REDUCTIONS = _names("""
    amax amin linalg_norm linalg_vector_norm logsumexp max mean median min norm std std_mean sum
    var var_mean
""")

ALONG_ONE_AXIS = _names("cumsum log_softmax softmax")

PER_CHANNEL = _names("batch_norm group_norm instance_norm local_response_norm prelu")

CONVOLUTIONS = _names("conv1d conv2d conv3d")

CONCATENATIONS = _names("cat concat concatenate stack")

RESHAPES = _names("""
    expand expand_as flatten movedim permute reshape reshape_as squeeze swapaxes transpose
    unflatten unsqueeze view view_as
""")

COPIES = _names("T mT pixel_unshuffle repeat repeat_interleave t tile")
"""Followed as reshapes are, but never replaced by a lookup."""

PICKS = _names("channel_shuffle chunk flip getitem narrow roll select split tensor_split unbind")

LEAKS = _names("item numpy setitem tolist")
"""These return no tensor, yet pass a tensor's values on."""
