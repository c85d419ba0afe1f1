#version 460
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0, r32ui) uniform uimage2D heat;
layout(binding = 1, rgba8) writeonly uniform image2D picture;

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID);
    if (!all(lessThan(pixel, imageSize(picture)))) return;
    uint amount = imageLoad(heat, pixel).x;
    imageStore(picture, pixel, vec4(1.0 - exp2(-vec3(1.0, 0.35, 0.1) * float(amount) / 1536.0), 1));
    imageStore(heat, pixel, uvec4(amount - amount / 4));
}
