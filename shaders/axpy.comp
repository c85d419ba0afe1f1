#version 450
// Trusts its caller as most shaders do: it checks no index, and does not say that x is only read.

layout(local_size_x = 4) in;
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform Push { float a; };

void main() {
    y[gl_GlobalInvocationID.x] += a * x[gl_GlobalInvocationID.x];
}
