#version 450
// Copies each kind of argument to a buffer, so that a launch shows how all of them were laid out.

layout(local_size_x = 1) in;
layout(constant_id = 0) const int BIAS = 0;

struct Span {
    uint first;
    vec2 scale;
};

layout(push_constant) uniform Push {
    layout(offset = 4) int count;
    float ratio;
    vec3 colour;
    bool groups;
    Span spans[2];
    layout(row_major) mat2 turn;
} push;
layout(set = 2, binding = 5) writeonly buffer Seen { float values[]; } seen;
layout(set = 0, binding = 3) buffer Given { float values[]; } given;

void main() {
    float values[] = float[](
        push.count + BIAS, push.ratio, push.colour.z, push.groups ? 1 : 0, push.spans[1].first, push.spans[1].scale.y,
        push.turn[0][1], given.values.length(), given.values.length() > 0 ? given.values[0] : -1);
    for (int i = 0; i < values.length(); i++) {
        seen.values[i] = values[i];
    }
}
