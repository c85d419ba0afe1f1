#version 450
// Every way a compute shader takes data: two sets, a uniform block, push constants, shared memory,
// and specialization constants that set the workgroup size and an array's length.

layout(local_size_x = 32, local_size_x_id = 0, local_size_y = 2) in;
layout(constant_id = 1) const int TILE = 16;
layout(constant_id = 2) const float GAIN = 0.1;
layout(constant_id = 3) const bool NEGATE = false;

struct Particle {
    vec3 position;
    vec3 velocity;
};

layout(std430, set = 0, binding = 0) readonly buffer Particles { Particle particles[]; } source;
layout(std430, set = 0, binding = 1) restrict writeonly buffer Result { uint count; vec4 values[]; } result;
layout(std430, set = 0, binding = 2) buffer Spare { float spare[]; };
layout(std140, set = 1, binding = 0) uniform Frame {
    mat4 transform;
    layout(row_major) mat2x3 skew;
    float weights[3];
} frame;
layout(push_constant) uniform Push { uint first; uint last; uint step; } push;

shared float tile[2 * TILE + 1];
shared vec3 centre;
float scaled;

vec4 moved(Particle particle) {
    return frame.transform * vec4(particle.position + particle.velocity * scaled, 1.0);
}

void main() {
    uint lane = gl_LocalInvocationIndex;
    scaled = NEGATE ? -GAIN : GAIN;
    if (lane == 0) {
        centre = frame.skew * vec2(frame.weights[2]);
        tile[0] = 1.0;
        result.count = push.last - push.first;
    }
    barrier();
    for (uint i = push.first + lane; i < push.last; i += push.step) {
        switch (i % 3) {
        case 0: result.values[i] = moved(source.particles[i]); break;
        case 1: result.values[i] = vec4(centre, sqrt(tile[0])); break;
        default: result.values[i] = vec4(0.0);
        }
    }
}
