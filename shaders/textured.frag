#version 450
#extension GL_EXT_nonuniform_qualifier : require
// Each kind of UniformConstant descriptor, arrays of descriptors, and an Image pointer made by an atomic.

layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;

layout(set = 0, binding = 0) uniform sampler2D albedo;
layout(set = 0, binding = 1) uniform sampler nearest;
layout(set = 0, binding = 2) uniform texture2D layers[4];
layout(set = 0, binding = 3, r32ui) uniform uimage2D hits;
layout(set = 0, binding = 4) uniform samplerBuffer palette;
layout(set = 0, binding = 5, rgba8) writeonly uniform imageBuffer history;
layout(set = 0, binding = 6, input_attachment_index = 0) uniform subpassInput behind;
layout(set = 1, binding = 0) readonly buffer Material { vec4 tint; } materials[];

void main() {
    uint hit = imageAtomicAdd(hits, ivec2(gl_FragCoord.xy), 1u);
    colour = texture(albedo, uv) + texture(sampler2D(layers[1], nearest), uv) + texelFetch(palette, 0);
    colour = mix(colour, subpassLoad(behind), materials[nonuniformEXT(hit)].tint);
    imageStore(history, int(hit), colour);
}
