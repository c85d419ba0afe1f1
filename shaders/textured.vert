#version 450
// Input and Output by location, a built-in block, and a Uniform block.

layout(location = 0) in vec3 position;
layout(location = 1) in vec2 coordinates;
layout(location = 0) out vec2 uv;
layout(set = 0, binding = 0) uniform Camera { mat4 views[2]; } camera;

void main() {
    uv = coordinates;
    gl_Position = camera.views[gl_InstanceIndex & 1] * vec4(position, 1.0);
}
