#version 460
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) uniform texture2D scene;
layout(binding = 1) uniform texture2D glow;
layout(binding = 2) uniform sampler linear;
layout(binding = 3) uniform Look { vec3 tint; float strength, exposure; } look;
layout(binding = 4, rgba8) writeonly uniform image2D picture;

vec3 filmic(vec3 x) { return x * (2.51 * x + 0.03) / (x * (2.43 * x + 0.59) + 0.14); }

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID);
    vec2 uv = (vec2(pixel) + 0.5) / vec2(imageSize(picture));
    if (!all(lessThan(pixel, imageSize(picture)))) return;
    vec3 color = textureLod(sampler2D(scene, linear), uv, 0).rgb;
    color += look.strength * look.tint * textureLod(sampler2D(glow, linear), uv, 0).rgb;
    imageStore(picture, pixel, vec4(pow(filmic(look.exposure * color), vec3(1.0 / 2.2)), 1));
}
