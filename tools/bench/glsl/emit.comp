#version 460
#extension GL_GOOGLE_include_directive : require
#include "particle.glsl"
#include "rng.glsl"
layout(binding = 0) writeonly buffer Particles { Particle particles[]; };
layout(binding = 1) buffer Count { int count; };
layout(push_constant) uniform Push { int frame; };

void main() {
    seed_rng(frame, int(gl_GlobalInvocationID.x));
    float radius = sqrt(-2.0 * log(1.0 - random()));
    float angle = 0.16 * radius * cos(TAU * random());
    vec2 velocity = between(1.2, 1.8) * vec2(sin(angle), cos(angle));
    Particle p = Particle(velocity * between(0.0, 1.0 / 16.0), velocity, between(0.5, 3.0), between(64.0, 448.0));
    particles[atomicAdd(count, 1)] = p;
}
