#version 450
// The TessellationControl model, whose inputs and outputs are arrays.

layout(vertices = 3) out;

void main() {
    gl_out[gl_InvocationID].gl_Position = gl_in[gl_InvocationID].gl_Position;
    gl_TessLevelOuter[gl_InvocationID] = 4.0;
}
