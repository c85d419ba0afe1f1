#version 450
// The baseline for sparse products: y = A x for a matrix in CSR form, with one row for each invocation.

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Values { float values[]; };
layout(binding = 1) readonly buffer Positions { int positions[]; };
layout(binding = 2) readonly buffer Coordinates { int coordinates[]; };
layout(binding = 3) readonly buffer X { float x[]; };
layout(binding = 4) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Push { int rows; };

void main() {
    int row = int(gl_GlobalInvocationID.x);
    if (row >= rows) return;
    float total = 0.0;
    for (int entry = positions[row], end = positions[row + 1]; entry < end; ++entry)
        total += values[entry] * x[coordinates[entry]];
    y[row] = total;
}
