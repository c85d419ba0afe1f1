"""Functions of each kind of op, for any namespace with NumPy's or PyTorch's names, and points where they are smooth."""

import numpy as np

RANDOM = np.random.default_rng(0)


def real(*shape, low=None, high=None):
    return np.asarray(RANDOM.standard_normal(shape) if low is None else RANDOM.uniform(low, high, shape))


def complex_(*shape):
    return np.asarray(real(*shape) + 1j * real(*shape))


def hermitian(a):
    return a @ a.conj().mT + a.mT.conj() @ a


def gauge_free(vectors):
    """Of columns whose sign or phase is a library's choice."""
    return vectors[..., :, None, :] * vectors.conj()[..., None, :, :]


def eigh(xp, a):
    values, vectors = xp.linalg.eigh(hermitian(a))
    return values, gauge_free(vectors)


def svd(xp, a):
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return s, u[..., :, None, :] * vh.mT[..., None, :, :]


def qr(xp, a):
    q, r = xp.linalg.qr(a)
    return q[..., None] * r[..., None, :, :]


def constant(x):
    """Weights that differ, for an argument of which PyTorch takes no derivative."""
    weights = (x * 4).round() + 1
    return weights.detach() if hasattr(weights, "detach") else weights


def unary(name):
    return lambda xp, x: getattr(xp, name)(x)


def binary(name):
    return lambda xp, a, b: getattr(xp, name)(a, b)


ANALYTIC = "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh atanh negative square"
ANALYTIC = [*ANALYTIC.split(), "reciprocal", "abs", "conj", "real", "imag", "angle"]
BINARY = "add subtract multiply divide pow maximum minimum atan2 hypot logaddexp remainder copysign"
ACTIVATIONS = "relu relu6 hardtanh leaky_relu elu celu selu sigmoid logsigmoid hardsigmoid hardswish silu softplus"

CASES = {
    **{name: (unary(name), real(5, low=0.1, high=0.9)) for name in ANALYTIC},
    **{f"complex {name}": (unary(name), complex_(5)) for name in ANALYTIC},
    **{name: (binary(name), real(2, 3, low=0.5, high=3), real(3, low=0.5, high=3)) for name in BINARY.split()},
    **{f"complex {name}": (binary(name), complex_(2, 3), complex_(3)) for name in BINARY.split()[:5]},
    "acosh": (unary("acosh"), real(4, low=1.1, high=3)),
    # Left of the imaginary axis, JAX's has the wrong sign.
    "complex acosh": (unary("acosh"), complex_(4) + 3),
    "roundings": (lambda xp, x: x * (xp.floor(x) + xp.ceil(x) + xp.round(x) + xp.sign(x) + x // 0.7), real(6)),
    "small powers": (lambda xp, x: x**2 + x**3 + x**1 + x**0 + 2.0**x + (x * x) ** 1.5 + x**-1, real(4)),
    "real with complex": (lambda xp, x, z: (x * z, xp.exp(1j * x), z + x), real(3), complex_(3)),
    "where and clip": (lambda xp, x, y: (xp.where(x > y, x * x, y), xp.clip(x, y, 0.5)), real(8), real(8) - 1),
    "reshape and permute": (lambda xp, x: xp.transpose(x.reshape(2, 3, 2), (2, 0, 1)).reshape(-1) ** 2, real(4, 3)),
    "slices": (lambda xp, x: (x[1:] * x[:-1], x[::2, ::-1] ** 2, x[1, 2] * x[3]), real(6, 4)),
    "broadcast": (lambda xp, x: xp.broadcast_to(x, (2, 3, 4)) ** 2, real(3, 1)),
    "concat": (lambda xp, a, b: xp.concat([a, xp.ones_like(b), b, a], axis=1) ** 2, real(2, 3), real(2, 1)),
    "pad": (lambda xp, x, c: xp.pad(x, ((1, 2), (0, 1)), constant_values=c) ** 2, real(2, 3), real()),
    "pad modes": (lambda xp, x: [xp.pad(x, 2, mode) for mode in ("reflect", "edge", "wrap")], real(3, 4)),
    "roll, tile and repeat": (lambda xp, x: (xp.roll(x, 2, 1), xp.tile(x, (2, 2)), xp.repeat(x, 3, 0)), real(2, 3)),
    "diagonals": (lambda xp, x: (xp.diagonal(x, 1), xp.trace(x), xp.tril(x), xp.diag(x[0])), real(4, 4)),
    "take": (lambda xp, x: x[xp.arange(7) ** 2 % 4] ** 2, real(4, 2)),
    "sort": (lambda xp, x: (xp.sort(x, axis=0) ** 2, xp.median(x, axis=1)), real(5, 4)),
    "row at a traced index": (lambda xp, x: x[xp.argmax(x[:, 0])] ** 2, real(4, 3)),
    "sums": (lambda xp, x: (xp.sum(x, 1) ** 2, xp.mean(x, (0, 2)), xp.var(x), xp.std(x, 1)), real(2, 3, 4)),
    "extremes": (lambda xp, x: (xp.max(x, 1) ** 2, xp.min(x)), real(3, 4)),
    "products": (lambda xp, x: (xp.prod(x, 1), xp.prod(x, 0), xp.cumprod(x, 1)), real(2, 5) * [1, 1, 0, 1, 1]),
    "long products": (lambda xp, x: (xp.prod(x), xp.cumprod(x)), real(300, low=0.9, high=1.1)),
    "complex reductions": (lambda xp, z: (xp.prod(z, 1), xp.var(z), xp.cumsum(z, 0), xp.cumprod(z, 1)), complex_(2, 3)),
    "cumsum": (lambda xp, x: (xp.cumsum(x, 0) ** 2, xp.diff(x)), real(4, 3)),
    "matmul": (lambda xp, a, b: a @ b, real(3, 4), real(4, 2)),
    "complex matmul": (lambda xp, a, b: a @ b, complex_(3, 4), real(4, 2)),
    "matmul of stacks": (lambda xp, a, b: (a @ b, a[0] @ b[0], b[0].mT @ a.mT), real(2, 1, 3, 4), real(5, 4, 2)),
    "matmul of vectors": (lambda xp, a, v: (a @ v, v @ a.mT, v @ v), real(2, 3, 4), real(4)),
    "einsum": (lambda xp, a, b: (xp.einsum("iij,kj->ik", a, b), xp.kron(b, b)), real(3, 3, 2), real(4, 2)),
    "convolve": (lambda xp, a, b: (xp.convolve(a, b), xp.convolve(a, b, "valid")), real(9), real(4)),
    "interp": (lambda xp, x, y: xp.interp(x, xp.arange(5) * 1.0, y), real(6, low=0, high=4), real(5)),
    "norms": (lambda xp, x: [xp.linalg.norm(x, order, axis=1) for order in (None, 1, 3, np.inf)], real(3, 4)),
    "cross": (binary("cross"), real(2, 3), real(3)),
    **{
        f"{kind} {name}": (function, *(draw(*shape) for shape in shapes))
        for kind, draw in (("real", real), ("complex", complex_))
        for name, (function, *shapes) in {
            "solve": (lambda xp, a, b: (xp.linalg.solve(a, b), xp.linalg.inv(a)), (2, 3, 3), (2, 3, 2)),
            "det": (lambda xp, a: (xp.linalg.det(a), xp.linalg.slogdet(a)[1]), (2, 3, 3)),
            "cholesky": (lambda xp, a: xp.linalg.cholesky(hermitian(a)), (3, 3)),
            "qr": (qr, (4, 3)),
            "eigh": (eigh, (3, 3)),
            "eigvalsh": (lambda xp, a: xp.linalg.eigvalsh(hermitian(a)), (3, 3)),
            "eigvals": (lambda xp, a: xp.sum(xp.exp(xp.linalg.eigvals(a))), (3, 3)),
            "tall svd": (svd, (4, 2)),
            "wide svd": (svd, (2, 3)),
            "svdvals": (lambda xp, a: xp.linalg.svd(a, compute_uv=False), (3, 2)),
            "pinv": (lambda xp, a, b: (xp.linalg.pinv(a), xp.linalg.lstsq(a, b)[0]), (4, 2), (4,)),
        }.items()
    },
    "fft": (lambda xp, z: (xp.fft.fft(z, 6) ** 2, xp.fft.ifft(z, 3, norm="ortho"), xp.fft.fft2(z)), complex_(2, 4)),
    "rfft": (
        lambda xp, x: (xp.fft.rfft(x) ** 2, xp.fft.rfft(x, 7), xp.fft.ihfft(x), xp.fft.fft(x, axis=0)),
        real(2, 4),
    ),
    "irfft": (
        lambda xp, z: (xp.fft.irfft(z) ** 2, xp.fft.irfft(z, 5), xp.fft.irfft(z, 9), xp.fft.hfft(z)),
        complex_(2, 4),
    ),
}

LAYERS = {
    **{name: (unary(name), 3 * real(9)) for name in (*ACTIVATIONS.split(), "softsign", "mish", "gelu")},
    "gelu by tanh": (lambda nn, x: nn.gelu(x, approximate="tanh"), real(5)),
    "prelu and glu": (lambda nn, x, w: (nn.prelu(x, w), nn.glu(x)), real(2, 3, 4), real(3)),
    "softmax": (lambda nn, x: (nn.softmax(x, 0), nn.log_softmax(x, 1)), real(3, 4)),
    "linear": (lambda nn, x, w, b: nn.linear(x, w, b), real(2, 3, 4), real(5, 4), real(5)),
    "layer_norm": (lambda nn, x, w, b: nn.layer_norm(x, (4,), w, b), real(3, 4), real(4), real(4)),
    "rms_norm": (lambda nn, x, w: nn.rms_norm(x, (4,), w), real(3, 4), real(4)),
    "group_norm": (lambda nn, x, w: nn.group_norm(x, 2, w), real(2, 4, 3), real(4)),
    "batch_norm": (lambda nn, x, w, b: nn.batch_norm(x, None, None, w, b, True), real(3, 2, 4), real(2), real(2)),
    **{
        f"conv2d {options}": (
            lambda nn, x, w, b, options=options: nn.conv2d(x, w, b, **options),
            real(2, 4, 6, 7),
            real(6, 4 // options.get("groups", 1), 3, 2),
            real(6),
        )
        for options in (
            {},
            {"padding": (1, 3), "groups": 2},
            {"stride": 2, "padding": 1},
            {"stride": (3, 2), "dilation": 2, "groups": 2},
            {"dilation": (2, 1), "padding": "same"},
        )
    },
    "conv1d": (lambda nn, x, w: nn.conv1d(x, w, stride=3), real(1, 2, 80), real(3, 2, 1)),
    **{
        f"conv_transpose2d {options}": (
            lambda nn, x, w, options=options: nn.conv_transpose2d(x, w, **options),
            real(2, 4, 3, 4),
            real(4, 3, 3, 2),
        )
        for options in ({}, {"stride": (2, 3), "padding": 1, "output_padding": 1, "groups": 2, "dilation": (1, 2)})
    },
    "max_pool": (
        lambda nn, x: (
            nn.max_pool2d(x, 3, 2, 1),
            nn.max_pool2d(x, 2),
            nn.max_pool2d(x, 2, 1, dilation=2, ceil_mode=True),
        ),
        real(2, 2, 5, 6),
    ),
    "avg_pool": (lambda nn, x: (nn.avg_pool2d(x, 3, 2, 1) ** 2, nn.avg_pool2d(x, (1, 2), 3)), real(2, 2, 5, 6)),
    "adaptive pools": (lambda nn, x: (nn.adaptive_avg_pool2d(x, 3), nn.adaptive_max_pool2d(x, 2)), real(1, 2, 5, 6)),
    **{
        f"cross_entropy {options}": (
            lambda nn, x, w, chances, options=options: (
                nn.cross_entropy(x, chances.argmax(1), **options),
                nn.cross_entropy(x, chances.argmax(1), constant(chances[0, :, 0]), ignore_index=1, **options),
                nn.cross_entropy(x * w[:, None], chances, **options),
                nn.cross_entropy(x[0, :, 0], w.argmax(), **options),
            ),
            *(real(4, 3, 2), real(3), real(4, 3, 2, low=0, high=1)),
        )
        for options in (
            {},
            {"label_smoothing": 0.2},
            {"reduction": "none", "label_smoothing": 0.1},
            {"reduction": "sum"},
        )
    },
    "mse_loss": (lambda nn, x, y: (nn.mse_loss(x, y), nn.mse_loss(x, y, weight=y * y)), real(2, 3), real(2, 3)),
    "binary_cross_entropy_with_logits": (
        lambda nn, x, y: (
            nn.binary_cross_entropy_with_logits(x, y),
            nn.binary_cross_entropy_with_logits(x, y, constant(y[0]), reduction="none", pos_weight=constant(y[1])),
        ),
        *(9 * real(2, 3), real(2, 3, low=0, high=1)),
    ),
    "one_hot": (lambda nn, x: x * nn.one_hot(x.argmax(1), 3), real(4, 3)),
    "embedding": (lambda nn, x, w: nn.embedding(x.argmax(1), w) ** 2, real(6, 3), real(3, 2)),
    **{
        f"interpolate {options}": (
            lambda nn, x, options=options: [
                nn.interpolate(x, **how, **options)
                for how in ({"size": (3, 11)}, {"scale_factor": (1.7, 0.6)}, {"scale_factor": 2})
            ],
            real(1, 2, 5, 7),
        )
        for options in (
            *({"mode": mode} for mode in ("nearest", "nearest-exact", "area")),
            *(
                {"mode": mode, **more}
                for mode in ("bilinear", "bicubic")
                for more in ({}, {"align_corners": True}, {"antialias": True})
            ),
        )
    },
    **{
        f"grid_sample {options}": (
            lambda nn, x, grid, options=options: nn.grid_sample(x, grid, *options),
            *(real(2, 2, 4, 5), real(2, 3, 2, 2)),
        )
        for options in (
            ("bilinear", "zeros", False),
            ("bicubic", "border", True),
            ("bilinear", "reflection", True),
            ("nearest", "reflection", False),
        )
    },
    "attention": (
        lambda nn, q, k, v, mask: nn.scaled_dot_product_attention(q, k, v, mask),
        *(real(2, 2, 3, 4), real(2, 2, 5, 4), real(2, 2, 5, 3), real(3, 5)),
    ),
    "attention in blocks": (
        lambda nn, q, k, v: nn.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        *(real(1, 4, 139, 2), real(1, 2, 139, 2), real(1, 2, 139, 2)),
    ),
    "masked attention in blocks": (
        lambda nn, q, k, mask: nn.scaled_dot_product_attention(q, k, k, mask > -1),
        *(real(1, 1, 130, 2), real(1, 1, 9, 2), real(130, 9)),
    ),
}
