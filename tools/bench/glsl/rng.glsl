// The generator of sl.rng: sfc32, seeded by pcg4d.
uvec4 state;

void seed_rng(int seed, int stream) {
    uvec4 v = uvec4(stream, seed, stream >> 31, seed >> 31) * 1664525u + 1013904223u;
    v.x += v.y * v.w; v.y += v.z * v.x; v.z += v.x * v.y; v.w += v.y * v.z;
    v ^= v >> 16;
    v.x += v.y * v.w; v.y += v.z * v.x; v.z += v.x * v.y; v.w += v.y * v.z;
    state = v;
}

uint rotate_left(uint x, int bits) { return x << bits | x >> (32 - bits); }

float random() {
    uint word = state.x + state.y + state.w;
    state = uvec4(state.y ^ state.y >> 9, state.z + (state.z << 3), rotate_left(state.z, 21) + word, state.w + 1);
    return float(word >> 8) / 16777216.0;
}

float between(float low, float high) { return low + (high - low) * random(); }

const float TAU = 6.283185307179586;
