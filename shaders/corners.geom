#version 450
// The Geometry model.

layout(triangles) in;
layout(points, max_vertices = 3) out;

void main() {
    for (int corner = 0; corner < 3; corner++) {
        gl_Position = gl_in[corner].gl_Position;
        EmitVertex();
    }
}
