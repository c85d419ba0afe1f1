#version 460
#extension GL_GOOGLE_include_directive : require
#include "particle.glsl"
layout(binding = 0) readonly buffer Before { Particle before[]; };
layout(binding = 1) readonly buffer Living { int living; };
layout(binding = 2) writeonly buffer After { Particle after[]; };
layout(binding = 3) buffer Survivors { int survivors; };
layout(push_constant) uniform Push { float dt; };

void main() {
    int i = int(gl_GlobalInvocationID.x);
    if (i >= living) return;
    Particle p = before[i];
    p.life -= dt;
    p.velocity += dt * (vec2(0, -1.6) - 0.3 * p.velocity);
    p.position += dt * p.velocity;
    if (p.position.y < 0.0) {
        p.position.y = -p.position.y;
        p.velocity *= vec2(0.8, -0.45);
    }
    if (p.life > 0.0) after[atomicAdd(survivors, 1)] = p;
}
