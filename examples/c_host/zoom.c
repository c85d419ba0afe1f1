/* Runs an exported kernel as an engine would, knowing only its module and its header.
 *
 *     spvkit compile zoom.py:zoom --target vulkan1.1 -o zoom.spv
 *     spvkit dump --header c zoom.spv > zoom.h
 *     cc -std=c11 -I. zoom.c -lvulkan -o zoom
 *     ./zoom zoom.spv WIDTH HEIGHT < picture.rgba > zoomed.rgba
 *
 * The first device is used. Cleaning up is left to the end of the process.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#include "zoom.h"

#define REQUIRE(holds) do { if (!(holds)) { fprintf(stderr, "failed: %s\n", #holds); exit(1); } } while (0)
#define CHECK(call) REQUIRE((call) == VK_SUCCESS)
#define INFO(type, tag, ...) (&(type){.sType = VK_STRUCTURE_TYPE_##tag, __VA_ARGS__})
#define RESOURCE(name) {ZOOM_##name##_SET, ZOOM_##name##_BINDING, (VkDescriptorType)ZOOM_##name##_DESCRIPTOR_TYPE}

enum { SOURCE, SAMPLER, OUT, CAMERA, RESOURCES, MAX_SETS = 4 };
static const struct { uint32_t set, binding; VkDescriptorType type; } resources[RESOURCES] = {
    RESOURCE(SOURCE), RESOURCE(SAMPLER), RESOURCE(OUT), RESOURCE(CAMERA)};
static const VkImageSubresourceRange whole = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};

static VkPhysicalDevice adapter;
static VkDevice device;
static VkCommandBuffer commands;
static VkExtent3D extent = {.depth = 1};

static VkDeviceMemory allocate(VkMemoryRequirements needs, VkMemoryPropertyFlags flags) {
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(adapter, &memory);
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) || (memory.memoryTypes[type].propertyFlags & flags) != flags) type++;
    VkDeviceMemory handle;
    CHECK(vkAllocateMemory(device, INFO(VkMemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .allocationSize = needs.size,
                                        .memoryTypeIndex = type), NULL, &handle));
    return handle;
}

static void *make_buffer(VkBuffer *buffer, VkDeviceSize size, VkBufferUsageFlags usage) {
    VkMemoryRequirements needs;
    void *data;
    CHECK(vkCreateBuffer(device, INFO(VkBufferCreateInfo, BUFFER_CREATE_INFO, .size = size, .usage = usage), NULL, buffer));
    vkGetBufferMemoryRequirements(device, *buffer, &needs);
    VkDeviceMemory memory = allocate(needs, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    CHECK(vkBindBufferMemory(device, *buffer, memory, 0));
    CHECK(vkMapMemory(device, memory, 0, size, 0, &data));
    return data;
}

static VkImageView make_image(VkImage *image, VkImageUsageFlags usage) {
    VkMemoryRequirements needs;
    VkImageView view;
    CHECK(vkCreateImage(device, INFO(VkImageCreateInfo, IMAGE_CREATE_INFO, .imageType = VK_IMAGE_TYPE_2D,
                                     .format = VK_FORMAT_R8G8B8A8_UNORM, .extent = extent, .mipLevels = 1,
                                     .arrayLayers = 1, .samples = VK_SAMPLE_COUNT_1_BIT, .usage = usage), NULL, image));
    vkGetImageMemoryRequirements(device, *image, &needs);
    CHECK(vkBindImageMemory(device, *image, allocate(needs, 0), 0));
    CHECK(vkCreateImageView(device, INFO(VkImageViewCreateInfo, IMAGE_VIEW_CREATE_INFO, .image = *image,
                                         .viewType = VK_IMAGE_VIEW_TYPE_2D, .format = VK_FORMAT_R8G8B8A8_UNORM,
                                         .subresourceRange = whole), NULL, &view));
    return view;
}

static void transition(VkImage image, VkImageLayout from, VkImageLayout to) {
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, NULL, 0, NULL, 1,
                         INFO(VkImageMemoryBarrier, IMAGE_MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                              .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT, .oldLayout = from,
                              .newLayout = to, .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                              .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED, .image = image, .subresourceRange = whole));
}

static VkQueue open_device(void) {
    VkInstance instance;
    VkQueueFamilyProperties families[16];
    VkCommandPool pool;
    VkQueue queue;
    uint32_t adapters = 1, count = 16, family = 0;
    CHECK(vkCreateInstance(INFO(VkInstanceCreateInfo, INSTANCE_CREATE_INFO, .pApplicationInfo =
                                INFO(VkApplicationInfo, APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1)), NULL, &instance));
    REQUIRE(vkEnumeratePhysicalDevices(instance, &adapters, &adapter) >= 0 && adapters);
    vkGetPhysicalDeviceQueueFamilyProperties(adapter, &count, families);
    while (!(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) REQUIRE(++family < count);
    CHECK(vkCreateDevice(adapter, INFO(VkDeviceCreateInfo, DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos =
                                       INFO(VkDeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = family,
                                            .queueCount = 1, .pQueuePriorities = &(float){1})), NULL, &device));
    CHECK(vkCreateCommandPool(device, INFO(VkCommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family),
                              NULL, &pool));
    CHECK(vkAllocateCommandBuffers(device, INFO(VkCommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool,
                                                .commandBufferCount = 1), &commands));
    CHECK(vkBeginCommandBuffer(commands, INFO(VkCommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO, .flags = 0)));
    vkGetDeviceQueue(device, family, 0, &queue);
    return queue;
}

/* Binds the pipeline and its resources. */
static VkPipelineLayout bind(const char *path, const VkDescriptorImageInfo *images, const VkDescriptorBufferInfo *camera) {
    VkDescriptorSetLayout set_layouts[MAX_SETS];
    VkDescriptorPoolSize sizes[RESOURCES];
    for (uint32_t set = 0; set < MAX_SETS; set++) {
        VkDescriptorSetLayoutBinding bindings[RESOURCES];
        uint32_t count = 0;
        for (int at = 0; at < RESOURCES; at++) {
            sizes[at] = (VkDescriptorPoolSize){resources[at].type, 1};
            if (resources[at].set == set)
                bindings[count++] = (VkDescriptorSetLayoutBinding){resources[at].binding, resources[at].type, 1,
                                                                   VK_SHADER_STAGE_COMPUTE_BIT, NULL};
        }
        CHECK(vkCreateDescriptorSetLayout(device, INFO(VkDescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                       .bindingCount = count, .pBindings = bindings), NULL, &set_layouts[set]));
    }
    VkDescriptorPool pool;
    VkDescriptorSet sets[MAX_SETS];
    CHECK(vkCreateDescriptorPool(device, INFO(VkDescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO, .maxSets = MAX_SETS,
                                              .poolSizeCount = RESOURCES, .pPoolSizes = sizes), NULL, &pool));
    CHECK(vkAllocateDescriptorSets(device, INFO(VkDescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO, .descriptorPool = pool,
                                                .descriptorSetCount = MAX_SETS, .pSetLayouts = set_layouts), sets));
    for (int at = 0; at < RESOURCES; at++)
        vkUpdateDescriptorSets(device, 1, INFO(VkWriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = sets[resources[at].set],
                                               .dstBinding = resources[at].binding, .descriptorCount = 1,
                                               .descriptorType = resources[at].type, .pImageInfo = &images[at],
                                               .pBufferInfo = camera), 0, NULL);

    static uint32_t code[1 << 16];
    FILE *file = fopen(path, "rb");
    REQUIRE(file);
    size_t size = fread(code, 1, sizeof code, file);
    VkShaderModule module;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0, ZOOM_PUSH_CONSTANT_BYTES};
    CHECK(vkCreateShaderModule(device, INFO(VkShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = code),
                               NULL, &module));
    CHECK(vkCreatePipelineLayout(device, INFO(VkPipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = MAX_SETS,
                                              .pSetLayouts = set_layouts, .pushConstantRangeCount = 1,
                                              .pPushConstantRanges = &push), NULL, &layout));
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, INFO(VkComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO,
        .layout = layout, .stage = *INFO(VkPipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO, .module = module,
                                         .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = ZOOM_ENTRY_POINT)), NULL, &pipeline));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, MAX_SETS, sets, 0, NULL);
    return layout;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 4 && atoi(argv[2]) > 0 && atoi(argv[3]) > 0);
    extent.width = atoi(argv[2]);
    extent.height = atoi(argv[3]);
    size_t bytes = (size_t)4 * extent.width * extent.height;
    VkQueue queue = open_device();

    VkBuffer staging, uniform;
    void *pixels = make_buffer(&staging, bytes, VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT);
    REQUIRE(fread(pixels, 1, bytes, stdin) == bytes);
    /* The grade moves each channel to the next. */
    zoom_Camera camera = {.zoom = 2, .centre = {0.5f, 0.25f}, .grade = {{0, 0, 1}, {1, 0, 0}, {0, 1, 0}}};
    zoom_Scalars scalars = {.opacity = 0.6f};
    memcpy(make_buffer(&uniform, sizeof camera, VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT), &camera, sizeof camera);

    VkImage source, out;
    VkDescriptorImageInfo images[RESOURCES] = {
        [SOURCE] = {.imageView = make_image(&source, VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT),
                    .imageLayout = VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL},
        [OUT] = {.imageView = make_image(&out, VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT),
                 .imageLayout = VK_IMAGE_LAYOUT_GENERAL}};
    CHECK(vkCreateSampler(device, INFO(VkSamplerCreateInfo, SAMPLER_CREATE_INFO, .magFilter = VK_FILTER_LINEAR,
                                       .minFilter = VK_FILTER_LINEAR), NULL, &images[SAMPLER].sampler));
    VkPipelineLayout layout = bind(argv[1], images, &(VkDescriptorBufferInfo){uniform, 0, sizeof camera});

    VkBufferImageCopy region = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, .imageExtent = extent};
    transition(source, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL);
    vkCmdCopyBufferToImage(commands, staging, source, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL, 1, &region);
    transition(source, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL);
    transition(out, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_GENERAL);
    vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, ZOOM_PUSH_CONSTANT_BYTES, &scalars);
    vkCmdDispatch(commands, (extent.width - 1) / ZOOM_WORKGROUP_SIZE_X + 1, (extent.height - 1) / ZOOM_WORKGROUP_SIZE_Y + 1, 1);
    transition(out, VK_IMAGE_LAYOUT_GENERAL, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL);
    vkCmdCopyImageToBuffer(commands, out, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, staging, 1, &region);
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         INFO(VkMemoryBarrier, MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                              .dstAccessMask = VK_ACCESS_HOST_READ_BIT), 0, NULL, 0, NULL);
    CHECK(vkEndCommandBuffer(commands));
    CHECK(vkQueueSubmit(queue, 1, INFO(VkSubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands),
                        VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(queue));
    REQUIRE(fwrite(pixels, 1, bytes, stdout) == bytes);
    return 0;
}
