"""A path tracer: matte, metal and glass spheres under a sky.

It shows structs, a helper that changes its argument, a random generator, a uniform block and a storage image.
tools/bench/glsl has the same shader in GLSL.

    python examples/path_tracer.py [picture.png] [--samples N]
"""

import argparse
import math
import tempfile
import timeit
from pathlib import Path

import numpy as np

import spvkit as sk
from spvkit import lang as sl

WIDTH, HEIGHT, BOUNCES = 384, 216, 6
NEAR, FAR = 1e-3, 1e9
MATTE, METAL, GLASS = range(3)
HORIZON, ZENITH = sl.vec3(1.0, 0.9, 0.8), sl.vec3(0.35, 0.55, 1.0)

Picture = sl.Image["rgba8_unorm", 2]
Sphere = np.dtype([("center", "f4", 3), ("radius", "f4"), ("color", "f4", 3), ("material", "i4")])
Ray = np.dtype([("origin", "f4", 3), ("direction", "f4", 3), ("throughput", "f4", 3)])
Camera = np.dtype([("eye", "f4", 3), ("forward", "f4", 3), ("right", "f4", 3), ("up", "f4", 3)])


@sl.func
def closest_hit(ray, spheres):
    nearest, found = FAR, -1
    for i, sphere in enumerate(spheres):
        offset = ray.origin - sphere.center
        b = sl.dot(offset, ray.direction)
        discriminant = b * b - sl.dot(offset, offset) + sphere.radius**2
        if discriminant > 0:
            root = sl.sqrt(discriminant)
            t = -b - root if -b - root > NEAR else -b + root
            if NEAR < t < nearest:
                nearest, found = t, i
    return nearest, found


@sl.func
def random_direction(rng):
    z, angle = rng.uniform(-1, 1), rng.uniform(0, math.tau)
    return sl.vec3(sl.sqrt(1 - z * z) * sl.vec2(sl.cos(angle), sl.sin(angle)), z)


@sl.func
def scatter(ray, distance, sphere, rng):
    """Moves the ray to the sphere, and turns it."""
    ray.origin += distance * ray.direction
    ray.throughput *= sphere.color
    normal = (ray.origin - sphere.center) / sphere.radius
    direction = normal + random_direction(rng) if sphere.material == MATTE else sl.reflect(ray.direction, normal)
    if sphere.material == GLASS:
        cosine = sl.dot(ray.direction, normal)
        refracted = sl.refract(ray.direction, normal if cosine < 0 else -normal, 1 / 1.5 if cosine < 0 else 1.5)
        reflectance = sl.mix(0.04, 1.0, (1 - abs(cosine)) ** 5)  # Schlick's approximation
        if rng.random() > reflectance and sl.dot(refracted, refracted) > 0:
            direction = refracted
    ray.direction = sl.normalize(direction)


@sl.func
def radiance(ray, spheres, rng):
    for _ in range(BOUNCES):
        distance, found = closest_hit(ray, spheres)
        if found < 0:
            return ray.throughput * sl.mix(HORIZON, ZENITH, sl.smoothstep(0.0, 0.5, ray.direction.y))
        scatter(ray, distance, spheres[found], rng)
    return sl.vec3(0)


@sk.kernel(workgroup_size=(8, 8), fast_math=True)
def trace(spheres: sl.Buffer[Sphere], camera: sl.Uniform[Camera], out: Picture, samples: int):
    pixel, size = sl.ivec2(sl.global_id(0), sl.global_id(1)), out.size
    if any(pixel >= size):
        return
    rng, total = sl.rng(1, pixel.y * size.x + pixel.x), sl.vec3(0)
    for _ in range(samples):
        screen = 2 * (sl.vec2(pixel) + rng.random(2)) / sl.vec2(size) - 1
        direction = sl.normalize(camera.forward + screen.x * camera.right - screen.y * camera.up)
        total += radiance(Ray(camera.eye, direction, throughput=1), spheres, rng)
    out[pixel] = sl.vec4((total / samples) ** (1 / 2.2), 1)


SPHERES = np.array(
    [
        ((0, -100, 0), 100, (0.55, 0.55, 0.5), MATTE),
        ((-2.1, 0.98, 0), 1, (0.8, 0.25, 0.15), MATTE),
        ((0, 1, 0), 1, (1, 1, 1), GLASS),
        ((2.1, 0.98, 0), 1, (0.9, 0.75, 0.45), METAL),
        ((-1, 0.33, 1.7), 0.35, (0.8, 0.85, 0.9), METAL),
        ((1.1, 0.33, 1.8), 0.35, (0.1, 0.3, 0.75), MATTE),
        ((0.6, 0.54, -3.5), 0.6, (0.2, 0.65, 0.25), MATTE),
    ],
    Sphere,
)
CAMERA = {"eye": (0, 1.8, 8), "forward": (0, -0.12, -1), "right": (0.48, 0, 0), "up": (0, 0.268, -0.032)}


def prepare(samples=8):
    """A function that draws the picture."""
    spheres, out = sk.asarray(SPHERES), sk.image(np.zeros((HEIGHT, WIDTH, 4), np.uint8), "rgba8_unorm")

    def draw():
        trace(spheres, CAMERA, out, samples=samples, threads=(WIDTH, HEIGHT))
        return out

    return draw


def trace_in_numpy():
    """One path for each pixel, with other random numbers."""

    def unit(v):
        return v / np.linalg.norm(v, axis=-1, keepdims=True)

    rng, (eye, forward, right, up) = np.random.default_rng(0), map(np.array, CAMERA.values())
    screen = 2 * (np.indices((WIDTH, HEIGHT)).T + 0.5).reshape(-1, 2) / (WIDTH, HEIGHT) - 1
    origin, direction = eye, unit(forward + screen[:, :1] * right - screen[:, 1:] * up)
    throughput, total = 1.0, 0.0
    for _ in range(BOUNCES):
        offset = origin[..., None, :] - SPHERES["center"]
        b = np.vecdot(offset, direction[:, None])
        with np.errstate(invalid="ignore"):
            root = np.sqrt(b * b - np.vecdot(offset, offset) + SPHERES["radius"] ** 2)
        t = np.where(-b - root > NEAR, -b - root, np.where(root - b > NEAR, root - b, FAR))
        sphere, is_hit = SPHERES[t.argmin(1), None], t.min(1, keepdims=True) < FAR
        height = np.clip(2 * direction[:, 1:2], 0, 1)
        total += ~is_hit * throughput * (HORIZON + (ZENITH - HORIZON) * height**2 * (3 - 2 * height))
        origin = origin + is_hit * t.min(1, keepdims=True) * direction
        throughput = is_hit * throughput * sphere["color"][:, 0]
        normal = unit(origin - sphere["center"][:, 0])
        cosine = np.vecdot(direction, normal)[:, None]
        eta = np.where(cosine < 0, 1 / 1.5, 1.5)
        k = 1 - eta**2 * (1 - cosine**2)
        refracted = eta * (direction - cosine * normal) + np.sign(cosine) * np.sqrt(abs(k)) * normal
        passes = (k > 0) & (rng.random(k.shape) > 0.04 + 0.96 * (1 - abs(cosine)) ** 5)
        kinds = [sphere["material"] == MATTE, (sphere["material"] == GLASS) & passes]
        turned = [normal + unit(rng.normal(size=normal.shape)), refracted]
        direction = unit(np.select(kinds, turned, direction - 2 * cosine * normal))
    return np.reshape(total, (HEIGHT, WIDTH, 3))


def main():
    parser = argparse.ArgumentParser(description="Traces paths of light among spheres.")
    parser.add_argument("picture", nargs="?", type=Path, help="the PNG file to write; by default a temporary one")
    parser.add_argument("--samples", type=int, default=4, help="the paths for each pixel")
    arguments = parser.parse_args()
    picture, draw = arguments.picture or Path(tempfile.mkdtemp(), "path_tracer.png"), prepare(arguments.samples)

    # Both pictures are noisy, so the means of blocks of 24 x 24 pixels are compared.
    difference = (np.asarray(out := draw())[..., :3] / 255) ** 2.2 - trace_in_numpy()
    np.testing.assert_allclose(difference.reshape(-1, 24, WIDTH // 24, 24, 3).mean((1, 3)), 0, atol=0.04)
    seconds = timeit.timeit(lambda: np.asarray(draw()), number=1)
    try:
        out.to_pillow().save(picture, "PNG")
    except OSError as problem:
        parser.error(f"cannot write {picture}: {problem.strerror}")
    print(f"Drew {picture} in {seconds * 1e3:.2f} ms on {sk.default_device().name}")
    print("The picture matches NumPy")


if __name__ == "__main__":
    main()
