#version 450
#extension GL_EXT_buffer_reference : require
// PhysicalStorageBuffer, with a type that points to itself.

layout(local_size_x = 1) in;
layout(buffer_reference) buffer Node;
layout(buffer_reference, std430) buffer Node { Node next; float value; };
layout(push_constant) uniform Push { Node head; uint count; } push;

void main() {
    Node node = push.head;
    for (uint i = 1; i < push.count; i++) {
        node = node.next;
        push.head.value += node.value;
    }
}
