#version 460
#extension GL_GOOGLE_include_directive : require
#include "rng.glsl"
layout(local_size_x = 8, local_size_y = 8) in;

const int BOUNCES = 6, MATTE = 0, METAL = 1, GLASS = 2;
const float NEAR = 1e-3, FAR = 1e9;
const vec3 HORIZON = vec3(1.0, 0.9, 0.8), ZENITH = vec3(0.35, 0.55, 1.0);

struct Sphere { vec3 center; float radius; vec3 color; int material; };
struct Ray { vec3 origin, direction, throughput; };

layout(binding = 0) readonly buffer Spheres { Sphere spheres[]; };
layout(binding = 1) uniform Camera { vec3 eye, forward, right, up; } camera;
layout(binding = 2, rgba8) writeonly uniform image2D picture;
layout(push_constant) uniform Push { int samples; };

int closest_hit(Ray ray, out float nearest) {
    int found = -1;
    nearest = FAR;
    for (int i = 0; i < spheres.length(); i++) {
        vec3 offset = ray.origin - spheres[i].center;
        float b = dot(offset, ray.direction), radius = spheres[i].radius;
        float discriminant = b * b - dot(offset, offset) + radius * radius;
        if (discriminant > 0.0) {
            float root = sqrt(discriminant);
            float t = -b - root > NEAR ? -b - root : -b + root;
            if (NEAR < t && t < nearest) {
                nearest = t;
                found = i;
            }
        }
    }
    return found;
}

vec3 random_direction() {
    float z = between(-1.0, 1.0), angle = between(0.0, TAU);
    return vec3(sqrt(1.0 - z * z) * vec2(cos(angle), sin(angle)), z);
}

void scatter(inout Ray ray, float t, Sphere sphere) {
    ray.origin += t * ray.direction;
    ray.throughput *= sphere.color;
    vec3 normal = (ray.origin - sphere.center) / sphere.radius;
    vec3 direction = sphere.material == MATTE ? normal + random_direction() : reflect(ray.direction, normal);
    if (sphere.material == GLASS) {
        float cosine = dot(ray.direction, normal);
        vec3 refracted = refract(ray.direction, cosine < 0.0 ? normal : -normal, cosine < 0.0 ? 1.0 / 1.5 : 1.5);
        float reflectance = mix(0.04, 1.0, pow(1.0 - abs(cosine), 5.0));
        if (random() > reflectance && dot(refracted, refracted) > 0.0) direction = refracted;
    }
    ray.direction = normalize(direction);
}

vec3 radiance(Ray ray) {
    for (int bounce = 0; bounce < BOUNCES; bounce++) {
        float t;
        int found = closest_hit(ray, t);
        if (found < 0) return ray.throughput * mix(HORIZON, ZENITH, smoothstep(0.0, 0.5, ray.direction.y));
        scatter(ray, t, spheres[found]);
    }
    return vec3(0);
}

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID), size = imageSize(picture);
    if (any(greaterThanEqual(pixel, size))) return;
    seed_rng(1, pixel.y * size.x + pixel.x);
    vec3 total = vec3(0);
    for (int i = 0; i < samples; i++) {
        vec2 screen = 2.0 * (vec2(pixel) + vec2(random(), random())) / vec2(size) - 1.0;
        vec3 direction = normalize(camera.forward + screen.x * camera.right - screen.y * camera.up);
        total += radiance(Ray(camera.eye, direction, vec3(1)));
    }
    imageStore(picture, pixel, vec4(pow(total / float(samples), vec3(1.0 / 2.2)), 1));
}
