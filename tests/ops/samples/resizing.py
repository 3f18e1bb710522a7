import numpy as np
from scipy.ndimage import map_coordinates

from tests.ops.table import call, data, entry

SIGNAL, IMAGE, VOLUME = data(2, 2, 5), data(2, 3, 4, 5), data(1, 2, 2, 3, 3)


def cubic(distance, a):
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def kernel(mode, distance, antialias):
    if mode == "lanczos":
        return np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)
    return cubic(distance, -0.5 if antialias else -0.75) if mode == "bicubic" else np.maximum(1 - distance, 0)


def resampling_matrix(old, new, step, mode, align_corners, antialias):
    at, samples = np.arange(new)[:, None], np.arange(old)
    if mode.startswith("nearest"):
        return np.minimum(np.floor((at + 0.5 * (mode != "nearest")) * step), old - 1) == samples
    centres = at * (old - 1) / max(new - 1, 1) if align_corners else (at + 0.5) * step - 0.5
    if mode == "area":
        weights = (samples >= at * old // new) & (samples < np.ceil((at + 1) * old / new))
    elif antialias:
        weights = kernel(mode, abs(samples - centres) / max(step, 1), True)
    else:
        beyond = np.arange(-3, old + 3)
        weights = kernel(mode, abs(beyond - centres), False) @ (beyond.clip(0, old - 1)[:, None] == samples)
    return weights / weights.sum(1, keepdims=True)


def resized(x, size=None, scale_factor=None, mode="nearest", align_corners=None, antialias=False):
    for dim, old in enumerate(x.shape[2:], 2):
        given = np.broadcast_to(size or scale_factor, x.ndim - 2)[dim - 2]
        new, step = (given, old / given) if size else (int(old * given), 1 / given)
        matrix = resampling_matrix(old, new, step, mode, align_corners, antialias)
        x = np.moveaxis(np.tensordot(matrix, x, (1, dim)), 0, dim)
    return x


entry(
    "nn.functional.interpolate",
    resized,
    call(SIGNAL, 8),
    call(IMAGE, scale_factor=2),
    call(VOLUME, (3, 2, 4), mode="nearest-exact"),
    call(SIGNAL, scale_factor=1.7, mode="linear"),
    call(IMAGE, (7, 3), mode="bilinear"),
    call(IMAGE, (1, 9), mode="bilinear", align_corners=True),
    call(VOLUME, scale_factor=(2, 1, 0.7), mode="trilinear"),
    call(IMAGE, (6, 3), mode="bicubic"),
    call(IMAGE, (3, 2), mode="area"),
    *(call(IMAGE, (6, 2), mode=mode, antialias=True) for mode in ("bilinear", "bicubic", "lanczos")),
    errors=[
        (ValueError, call(IMAGE)),
        (ValueError, call(IMAGE, 3, 2.0)),
        (ValueError, call(IMAGE, (3, 3, 3))),
        (ValueError, call(IMAGE, 3, align_corners=True)),
        (ValueError, call(SIGNAL, 3, mode="linear", antialias=True)),
        (NotImplementedError, call(IMAGE, 3, mode="linear")),
        (NotImplementedError, call(data(2, 3), 3)),
        (RuntimeError, call(IMAGE, 0)),
    ],
)
entry("nn.functional.upsample", resized, call(SIGNAL, 7, mode="linear"))
entry("nn.functional.upsample_nearest", resized, call(SIGNAL, scale_factor=2))
entry(
    "nn.functional.upsample_bilinear",
    lambda x, size: resized(x, size, None, "bilinear", True),
    call(IMAGE, 3),
)


def bicubic_values(image, points):
    """With zeros outside."""
    rows, columns = (
        cubic(abs(at[..., None] - np.arange(size)), -0.75) for at, size in zip(points, image.shape)
    )
    return np.einsum("...i,ij,...j->...", rows, image, columns)


def sampled(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    sizes, reflection = np.array(x.shape[2:]), "mirror" if align_corners else "reflect"
    unit = (grid[..., ::-1] + 1) / 2
    points = np.moveaxis(unit * (sizes - 1) if align_corners else unit * sizes - 0.5, -1, 1)
    outside = {"zeros": "grid-constant", "border": "nearest", "reflection": reflection}[padding_mode]

    def read(image, at):
        if mode == "bicubic":
            return bicubic_values(image, at)
        return map_coordinates(image, at, order=int(mode == "bilinear"), mode=outside)

    return np.array([[read(channel, at) for channel in sample] for sample, at in zip(x, points)])


def affine(theta, size, align_corners=False):
    axes = [np.linspace(-1, 1, n) * (n > 1 if align_corners else (n - 1) / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("nij,...j->n...i", theta, points)


POINTS, POINTS_3D = data(2, 2, 3, 2, low=-1.4, high=1.4), data(1, 2, 1, 2, 3, low=-1.2, high=1.2)
entry(
    "nn.functional.grid_sample",
    sampled,
    call(IMAGE, POINTS, align_corners=False),
    call(IMAGE, POINTS, "bilinear", "reflection", True),
    call(IMAGE, POINTS, "nearest", "reflection", False),
    call(IMAGE, POINTS, "bicubic", align_corners=True),
    call(VOLUME, POINTS_3D, "bilinear", "border", False),
    errors=[
        (ValueError, call(IMAGE, POINTS, "linear")),
        (RuntimeError, call(IMAGE, POINTS_3D)),
        (RuntimeError, call(VOLUME, POINTS_3D, "bicubic")),
        (RuntimeError, call(IMAGE, np.zeros((2, 1, 1, 2)))),
    ],
)
for name, *samples in (("", IMAGE, POINTS), ("_2d", IMAGE, POINTS), ("_3d", VOLUME, POINTS_3D)):
    entry(
        f"grid_sampler{name}",
        lambda x, grid, *_: sampled(x, grid, "nearest", "border", True),
        call(*samples, 1, 1, True),
        errors=[(RuntimeError, call(*samples, 3, 0, True)), (RuntimeError, call(SIGNAL, POINTS, 0, 0, True))],
    )
entry(
    "nn.functional.affine_grid",
    affine,
    call(data(2, 2, 3), (2, 1, 3, 4), False),
    call(data(1, 3, 4), (1, 1, 2, 1, 3), True),
    errors=[
        (ValueError, call(data(2, 3, 3), (2, 1, 3, 4))),
        (NotImplementedError, call(data(2, 1, 2), (2, 1, 3))),
    ],
)
