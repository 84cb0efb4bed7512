"""Calls of the ops that have kernels of their own, for the steps of random programs.

They meet offsets, strides and broadcasts here that no list of samples has.
"""


def layer(steps, x):
    """An expression on {0}, whose value is `x`."""
    pick, word, like = steps.pick, steps.word, lambda *shape: steps.like(x, list(shape))
    (dim, size), last = steps.dim_and_size(x), x.shape[-1] if x.ndim else 1
    keep, flag = f"keepdim={steps.one_in(2)}", steps.one_in(2)
    makers = [
        lambda: f"{{0}}.{word('softmax log_softmax logsumexp logcumsumexp')}({dim})",
        lambda: f"{{0}}.var({dim}, correction=0, {keep})",
        lambda: f"torch.linalg.vector_norm({{0}}, {pick(1, 2, 'inf')}, {dim}, {keep})",
        lambda: f"F.{word('gelu silu softplus leaky_relu hardtanh')}({{0}})",
        lambda: f"F.{word('mse_loss l1_loss huber_loss')}({{0}}, {like(*x.shape)})",
        lambda: "{0}.detach()." + pick(
            f"median({dim})[0]", f"kthvalue({pick(1, size)}, {dim})[0]", f"mode({dim})[0]",
            "unique()", "unique(return_inverse=True)[1]", "unique_consecutive()",
            f"diff(dim={dim})", f"nansum({dim})", f"argsort(dim={dim}, stable=True)",
        ),
        lambda: f"torch.bucketize({{0}}, at([-2, 0, 0, 3]), right={flag})",
    ]  # fmt: skip
    if x.ndim >= 1:
        makers += [
            lambda: f"F.layer_norm({{0}}, [{last}], {like(last)}, {pick(like(last), None)}, 1)",
            lambda: f"F.rms_norm({{0}}, [{last}], {like(last)}, 1)",
            lambda: f"F.linear({{0}}, {like(3, last)}, {like(3)})",
            lambda: f"torch.einsum('...i,...i->...', {{0}}, {like(*x.shape)})",
        ]
    if x.ndim == 2:
        rows = len(x)
        targets = lambda: steps.indices(steps.positions(last, rows))
        makers += 2 * [
            lambda: f"F.embedding({steps.indices(steps.positions(rows, 4))}, {{0}})",
            lambda: f"F.cross_entropy({{0}}, {targets()}, reduction='{word('sum none')}')",
            lambda: f"torch.addmm({steps.other([rows, 3], x.dtype)}, {{0}}, {like(last, 3)})",
        ]
    if x.ndim in (3, 4):
        channels, rank = x.shape[1], x.ndim - 2
        groups, window = pick(1, max(channels, 1)), pick(1, 2, 3)
        options = f"stride={pick(1, 1, 2)}, padding={pick(0, window // 2)}"
        mode = pick("nearest", "bi" * (rank - 1) + "linear")
        # PyTorch's gradient of a batch norm ignores the stride of the weight, and misreads a
        # channels-last gradient that has a dimension of size 1.
        packed = ".contiguous()" * steps.has_gradients
        repeated = f".repeat({[1 + (n == 1) for n in x.shape]})"
        batch = "{0}" + repeated * (steps.has_gradients and 1 in x.shape)
        gains = 2 if steps.has_gradients and channels == 1 else channels
        weight = lambda first, second: like(first, second, *[window] * rank)
        makers += [
            lambda: (
                f"F.conv{rank}d({{0}}, {weight(2 * groups, channels // groups)}, "
                f"{options}, groups={groups}, dilation={pick(1, 1, 2)})"
            ),
            lambda: f"F.conv_transpose{rank}d({{0}}, {weight(channels, 2)}, {options})",
            lambda: f"F.{word('max avg')}_pool{rank}d({{0}}, {window}, {options})",
            lambda: f"F.adaptive_avg_pool{rank}d({{0}}, {window})",
            lambda: f"F.interpolate({{0}}, {pick(2, 5)}, mode='{mode}')",
            lambda: (
                f"F.pad({{0}}, {[1, pick(0, 1)] * rank}, '{word('reflect replicate circular')}')"
            ),
            lambda: (
                f"F.batch_norm({batch}, None, None, {like(gains)}{packed}, training=True, eps=1)"
            ),
            lambda: f"F.group_norm({{0}}, {groups}, {like(channels)}, {like(channels)}, 1)",
            lambda: (
                f"F.scaled_dot_product_attention({{0}}, {like(*x.shape)}, {like(*x.shape)}, "
                f"is_causal={flag}, scale=0.125)"
            ),
        ] * 2
    return steps.choose(*makers)
