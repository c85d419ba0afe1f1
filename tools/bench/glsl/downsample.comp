#version 460
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) uniform texture2D source;
layout(binding = 1) uniform sampler linear;
layout(binding = 2, rgba16f) writeonly uniform image2D picture;
layout(push_constant) uniform Push { float threshold; };

vec3 tap(vec2 uv) { return textureLod(sampler2D(source, linear), uv, 0).rgb; }

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID);
    vec2 uv = (vec2(pixel) + 0.5) / vec2(imageSize(picture));
    if (!all(lessThan(pixel, imageSize(picture)))) return;
    vec2 d = 1.0 / vec2(textureSize(sampler2D(source, linear), 0));
    vec3 corners = tap(uv - d) + tap(uv + vec2(d.x, -d.y)) + tap(uv + vec2(-d.x, d.y)) + tap(uv + d);
    imageStore(picture, pixel, vec4(max(tap(uv) / 2.0 + corners / 8.0 - threshold, 0.0), 1));
}
