struct Particle { vec2 position, velocity; float life, brightness; };
layout(local_size_x = 64) in;
