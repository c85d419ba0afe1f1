#version 460
#extension GL_GOOGLE_include_directive : require
#include "particle.glsl"
layout(binding = 0) readonly buffer Particles { Particle particles[]; };
layout(binding = 1) readonly buffer Living { int living; };
layout(binding = 2, r32ui) uniform uimage2D heat;

void main() {
    int i = int(gl_GlobalInvocationID.x);
    if (i >= living) return;
    Particle p = particles[i];
    ivec2 size = imageSize(heat);
    ivec2 pixel = ivec2(floor(vec2(0.5, 0.95) * size + vec2(1, -1) * p.position * size.y));
    if (all(greaterThanEqual(pixel, ivec2(0))) && all(lessThan(pixel, size)))
        imageAtomicAdd(heat, pixel, uint(p.brightness * smoothstep(0.0, 1.0, p.life)));
}
