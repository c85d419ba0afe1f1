/* Runs a saved spvkit program with Vulkan alone; docs/format.md has the format.
 *
 *     cc -std=c11 run_program.c -lvulkan -o run_program
 *     ./run_program FOLDER ARGUMENT...
 *
 * An array is a file of its elements in row-major order, as NumPy's tofile writes it, and a number is written out.
 * A named length is given last, as tokens=7, unless the size of a file tells it.
 * Result N goes to resultN.bin, and a written argument N to argumentN.bin; a result that is a number is printed. The
 * first device is used. This host trusts the folder, as it would a shared library, and leaves cleaning up to the end of
 * the process.
 */
#include <stdint.h>
#include <vulkan/vulkan.h>

#include "json.h"
#include "numbers.h"

#define CHECK(call) do { VkResult r = call; if (r) fail("%s gave %d", #call, r); } while (0)
#define INFO(type, tag, ...) (&(type){.sType = VK_STRUCTURE_TYPE_##tag, __VA_ARGS__})
#define MAXIMAL_RECONVERGENCE_FEATURES ((VkStructureType)1000434000)
enum { MAX_BINDINGS = 256, MAX_SCALARS = 4096, REPORT_HEADER = 32 };
enum { FAULT_COUNT = 1, CUT_SITE = 4, OWNER = 6, FAULT_SLOTS = 256, FAULT_WORDS = 68 };

typedef struct { VkBuffer handle; VkDeviceSize offset, range; char *data; } Buffer;
typedef struct { Json module; VkDescriptorSetLayout set_layout; VkPipelineLayout layout; VkPipeline handle; } Pipeline;
typedef struct { Json entry; VkDescriptorSet set; Buffer scalars; } Dispatch;

static VkPhysicalDevice adapter;
static VkDevice device;
static uint32_t family, pinned_subgroup_size; /* The latter is 0 where none is asked for. */
static VkCommandBuffer commands;
static VkPhysicalDeviceLimits limits;

static Json manifest;
static Number *numbers;
static Buffer *buffers, report;
static VkBufferView report_texels;
static Pipeline *pipelines;
static Dispatch *dispatches;

static char *read_file(const char *folder, const char *name, size_t *size) {
    char path[4096], *data;
    snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", name);
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) fail("cannot read %s", path);
    *size = ftell(file);
    rewind(file);
    if (!(data = calloc(*size + 1, 1)) || fread(data, 1, *size, file) != *size) fail("cannot read %s", path);
    fclose(file);
    return data;
}

/* An integer of the manifest, or one of the call's numbers. */
static long long amount(Json value) { return *value == '{' ? (long long)numbers[integer(get(value, "number"))] : integer(value); }

static void require_limit(Json wanted, const char *name, const uint32_t *have, int axes) {
    for (int axis = 0; axis < axes; axis++)
        if (integer(axes > 1 ? item(get(wanted, name), axis) : get(wanted, name)) > have[axis])
            fail("the device's %s is too small", name);
}

static void open_device(Json requires) {
    uint32_t version = VK_MAKE_API_VERSION(0, 1, integer(item(get(requires, "vulkan"), 1)), 0), count = 1;
    VkInstance instance;
    CHECK(vkCreateInstance(INFO(VkInstanceCreateInfo, INSTANCE_CREATE_INFO,
        .pApplicationInfo = INFO(VkApplicationInfo, APPLICATION_INFO, .apiVersion = version)), NULL, &instance));
    if (vkEnumeratePhysicalDevices(instance, &count, &adapter) < 0 || !count) fail("there is no Vulkan device");

    VkPhysicalDeviceFloatControlsProperties floats = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
    VkPhysicalDeviceSubgroupProperties subgroups = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES,
                                                    .pNext = length(get(requires, "features")) ? &floats : NULL};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
    vkGetPhysicalDeviceProperties2(adapter, &all);
    if (all.properties.apiVersion < version) fail("the device's Vulkan is too old");
    limits = all.properties.limits;
    int cuts_loops = all.properties.vendorID == VK_VENDOR_ID_MESA && all.properties.driverVersion < VK_MAKE_API_VERSION(0, 26, 1, 6);
    if (cuts_loops && integer(get(requires, "loop_turns")) > 65535) fail("this lavapipe would cut the program's loops short");
#define LIMIT(name, axes) require_limit(get(requires, "limits"), #name, (uint32_t *)&all.properties.limits.name, axes)
    LIMIT(maxComputeWorkGroupInvocations, 1), LIMIT(maxComputeWorkGroupSize, 3), LIMIT(maxComputeWorkGroupCount, 3);
    LIMIT(maxComputeSharedMemorySize, 1), LIMIT(maxPushConstantsSize, 1), LIMIT(maxStorageBufferRange, 1);
    LIMIT(maxPerStageDescriptorStorageBuffers, 1);
    VkPhysicalDeviceSubgroupSizeControlProperties sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    all.pNext = &sizes;
    if (version >= VK_API_VERSION_1_3) vkGetPhysicalDeviceProperties2(adapter, &all);
    Json size = get(requires, "subgroup_size");
    if (*size != 'n') {
        if (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT && sizes.minSubgroupSize <= integer(size) &&
            integer(size) <= sizes.maxSubgroupSize) pinned_subgroup_size = integer(size);
        else if (integer(size) != subgroups.subgroupSize) fail("the device has another subgroup size");
    }
    const char *classes[] = {"basic", "vote", "arithmetic", "ballot", "shuffle", "shuffle_relative", "clustered", "quad"};
    EACH(name, get(requires, "subgroup_operations"))
        for (int bit = 0; bit < 8; bit++)
            if (is(name, classes[bit]) && !(subgroups.supportedOperations >> bit & 1)) fail("no subgroup %s", text(name));

    /* Every feature that the device has is enabled, but for the bounds checks that spvkit's modules do not need. */
    VkPhysicalDeviceVulkan13Features v13 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
    VkPhysicalDeviceVulkan12Features v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                            .pNext = version >= VK_API_VERSION_1_3 ? &v13 : NULL};
    VkPhysicalDeviceVulkan11Features v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &v12};
    VkPhysicalDeviceFeatures2 v10 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                     .pNext = version >= VK_API_VERSION_1_2 ? &v11 : NULL};
    vkGetPhysicalDeviceFeatures2(adapter, &v10);
    v10.features.robustBufferAccess = VK_FALSE;
#define HAS(group, field) (is(name, #field) && group.field)
    EACH(name, get(requires, "features"))
        if (!(HAS(v10.features, shaderInt16) || HAS(v10.features, shaderInt64) || HAS(v10.features, shaderFloat64) ||
              HAS(v11, storageBuffer16BitAccess) || HAS(v12, storageBuffer8BitAccess) || HAS(v12, shaderInt8) ||
              HAS(v12, shaderFloat16) || HAS(floats, shaderSignedZeroInfNanPreserveFloat32)))
            fail("the device lacks %s, or this host does not enable it", text(name));
    /* A program needs at most one of these. Their structs are alike, and older headers lack the first. */
    const char *extension = NULL;
    VkPhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR reconverges = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SUBGROUP_UNIFORM_CONTROL_FLOW_FEATURES_KHR, &v10, VK_TRUE};
    EACH(name, get(requires, "extensions")) {
        if (is(name, "VK_KHR_shader_maximal_reconvergence")) reconverges.sType = MAXIMAL_RECONVERGENCE_FEATURES;
        else if (!is(name, "VK_KHR_shader_subgroup_uniform_control_flow")) fail("this host does not enable %s", text(name));
        extension = text(name);
    }

    VkQueueFamilyProperties families[32];
    count = 32;
    vkGetPhysicalDeviceQueueFamilyProperties(adapter, &count, families);
    while (family + 1 < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) family++;
    CHECK(vkCreateDevice(adapter, INFO(VkDeviceCreateInfo, DEVICE_CREATE_INFO, .pNext = extension ? (void *)&reconverges : &v10,
        .enabledExtensionCount = extension != NULL, .ppEnabledExtensionNames = &extension, .queueCreateInfoCount = 1,
        .pQueueCreateInfos = INFO(VkDeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = family,
                                  .queueCount = 1, .pQueuePriorities = &(float){1})), NULL, &device));
}

/* Memory that the host can see keeps this short. On a discrete GPU, device-local memory is much faster. */
static Buffer make_buffer(size_t bytes, const void *contents) {
    Buffer buffer = {.range = bytes ? (bytes + 15) / 16 * 16 : 16};
    CHECK(vkCreateBuffer(device, INFO(VkBufferCreateInfo, BUFFER_CREATE_INFO, .size = buffer.range,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT), NULL, &buffer.handle));
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties offered;
    vkGetBufferMemoryRequirements(device, buffer.handle, &needs);
    vkGetPhysicalDeviceMemoryProperties(adapter, &offered);
    uint32_t type = 0, wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    while (!(needs.memoryTypeBits >> type & 1) || (offered.memoryTypes[type].propertyFlags & wanted) != wanted) type++;
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(device, INFO(VkMemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .allocationSize = needs.size,
        .memoryTypeIndex = type), NULL, &memory));
    CHECK(vkBindBufferMemory(device, buffer.handle, memory, 0));
    CHECK(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, (void **)&buffer.data));
    if (contents) memcpy(buffer.data, contents, bytes);
    return buffer;
}

static int takes_report(Json module) { return *get(module, "loop_guard") == 't' || find(module, "report_bytes"); }

static VkDescriptorType descriptor_type(Json module, uint32_t binding) {
    int is_texels = find(module, "report_in") && binding == integer(get(module, "buffers"));
    return is_texels ? VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}

static Pipeline make_pipeline(const char *folder, Json module) {
    uint32_t spills = is(get(module, "scalars_in"), "buffer"), pushed = spills ? 0 : integer(get(module, "scalar_bytes"));
    uint32_t count = integer(get(module, "buffers")) + takes_report(module) + spills;
    if (count > MAX_BINDINGS) fail("a module has too many buffers for this host");
    VkDescriptorSetLayoutBinding bindings[MAX_BINDINGS];
    for (uint32_t at = 0; at < count; at++)
        bindings[at] = (VkDescriptorSetLayoutBinding){at, descriptor_type(module, at), 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    Pipeline pipeline = {.module = module};
    CHECK(vkCreateDescriptorSetLayout(device, INFO(VkDescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = count, .pBindings = bindings), NULL, &pipeline.set_layout));
    CHECK(vkCreatePipelineLayout(device, INFO(VkPipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1, .pSetLayouts = &pipeline.set_layout, .pushConstantRangeCount = pushed > 0,
        .pPushConstantRanges = &(VkPushConstantRange){VK_SHADER_STAGE_COMPUTE_BIT, 0, pushed}), NULL, &pipeline.layout));
    size_t size;
    uint32_t *code = (uint32_t *)read_file(folder, text(get(module, "file")), &size);
    VkPipelineShaderStageCreateInfo *stage = INFO(VkPipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO,
        .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = text(get(module, "entry_point")));
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pin = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL, pinned_subgroup_size};
    if (pinned_subgroup_size) stage->pNext = &pin;
    CHECK(vkCreateShaderModule(device, INFO(VkShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = size,
        .pCode = code), NULL, &stage->module));
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, INFO(VkComputePipelineCreateInfo,
        COMPUTE_PIPELINE_CREATE_INFO, .stage = *stage, .layout = pipeline.layout), NULL, &pipeline.handle));
    return pipeline;
}

/* The first number in a type's name is its bits, and no element takes less than a byte. */
static long long element_bytes(Json dtype) {
    if (is(dtype, "bool") || is(dtype, "index")) return is(dtype, "bool") ? 1 : 4;
    return (atoi(dtype + strcspn(dtype, "123456789")) + 7) / 8;
}

static void record(Dispatch *dispatch) {
    Json groups = get(dispatch->entry, "groups");
    EACH(along, groups) if (!amount(along)) return;
    Pipeline pipeline = pipelines[integer(get(dispatch->entry, "module"))];
    uint32_t words[MAX_SCALARS], scalars = 0, count = 0, spills = is(get(pipeline.module, "scalars_in"), "buffer");
    if (integer(get(pipeline.module, "scalar_bytes")) > 4 * MAX_SCALARS) fail("a module has too many scalars for this host");
    EACH(scalar, get(dispatch->entry, "scalars")) {
        if (find(scalar, "word")) words[scalars++] = integer(get(scalar, "word"));
        else scalars += to_words(numbers[integer(get(scalar, "argument"))], text(get(scalar, "dtype")), words + scalars);
    }
    Buffer bound[MAX_BINDINGS];
    Json pages = find(dispatch->entry, "pages"), page_bytes = find(manifest, "page_bytes");
    VkDeviceSize page = page_bytes ? integer(page_bytes) : 1ll << 32, position = 0;
    EACH(slot, get(dispatch->entry, "buffers")) {
        for (long long at = 0, end = pages ? integer(item(pages, position++)) : 1; at < end; at++) {
            Buffer part = buffers[integer(slot)];
            /* A page that lies past the end is never accessed. */
            part.offset = at * page < part.range ? at * page : 0;
            part.range = part.range - part.offset < page ? part.range - part.offset : page;
            if (part.range > limits.maxStorageBufferRange) fail("the device's maxStorageBufferRange is too small");
            bound[count++] = part;
        }
    }
    if (takes_report(pipeline.module)) bound[count++] = report;
    if (spills) bound[count++] = dispatch->scalars = dispatch->set ? dispatch->scalars : make_buffer(4 * scalars, words);

    /* A dispatch runs again only after a wait, so its one set is then free to change. */
    if (!dispatch->set) {
        VkDescriptorPool pool;
        VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count}, {VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER, 1}};
        CHECK(vkCreateDescriptorPool(device, INFO(VkDescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1,
            .poolSizeCount = 2, .pPoolSizes = sizes), NULL, &pool));
        CHECK(vkAllocateDescriptorSets(device, INFO(VkDescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO,
            .descriptorPool = pool, .descriptorSetCount = 1, .pSetLayouts = &pipeline.set_layout), &dispatch->set));
    }
    VkDescriptorSet set = dispatch->set;
    for (uint32_t at = 0; at < count; at++)
        vkUpdateDescriptorSets(device, 1, INFO(VkWriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set, .dstBinding = at,
            .descriptorCount = 1, .descriptorType = descriptor_type(pipeline.module, at), .pTexelBufferView = &report_texels,
            .pBufferInfo = &(VkDescriptorBufferInfo){bound[at].handle, bound[at].offset, bound[at].range}), 0, NULL);

    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1, &set, 0, NULL);
    if (scalars && !spills) vkCmdPushConstants(commands, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * scalars, words);
    for (int axis = 0; axis < 3; axis++)
        if (amount(item(groups, axis)) > limits.maxComputeWorkGroupCount[axis]) fail("the device's maxComputeWorkGroupCount is too small");
    vkCmdDispatch(commands, amount(item(groups, 0)), amount(item(groups, 1)), amount(item(groups, 2)));
    /* Whatever comes next, a dispatch or the host, must see these writes. */
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
        INFO(VkMemoryBarrier, MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
             .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_HOST_READ_BIT),
        0, NULL, 0, NULL);
}

static void begin(void) {
    CHECK(vkBeginCommandBuffer(commands, INFO(VkCommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO, .flags = 0)));
}

/* Prints the lowest invocation's fault. Each field of its text takes the next value, of which integers are shown. */
static _Noreturn void fail_as_reported(const uint32_t *header) {
    Json sites = header[OWNER] ? find(dispatches[header[OWNER] - 1].entry, "sites") : NULL;
    if (!sites) fail("an index was bad or an assertion failed; `spvkit run` says where");
    const uint32_t *fault = header + REPORT_HEADER / 4, *other = fault;
    for (uint32_t slot = 0; slot < header[FAULT_COUNT] && slot < FAULT_SLOTS; slot++, other += FAULT_WORDS) {
        int axis = other[3] != fault[3] ? 3 : other[2] != fault[2] ? 2 : 1;
        if (other[axis] < fault[axis]) fault = other;
    }
    Json site = item(sites, fault[0]), type = first(item(site, 2)), place = item(site, 3);
    const uint32_t *word = fault + 4;
    fputs("error: ", stderr);
    if (*place == '[') fprintf(stderr, "%s:%lld: ", text(item(place, 0)), integer(item(place, 1)));
    for (const char *at = item(site, 1) + 1; *at != '"'; at++) {
        if (*at != '{' || at[1] == '{') {
            at += (*at == '\\' && strchr("\"\\", at[1])) || *at == '{' || *at == '}';
            fputc(*at, stderr);
            continue;
        }
        int words = (element_bytes(type) + 3) / 4, unused = 64 - 8 * element_bytes(type);
        unsigned long long bits = word[0] | (words > 1 ? (unsigned long long)word[1] << 32 : 0);
        if (!strncmp(type, "\"int", 4)) fprintf(stderr, "%lld", (long long)(bits << unused) >> unused);
        else if (!strncmp(type, "\"uint", 5)) fprintf(stderr, "%llu", bits);
        else fprintf(stderr, "<%s>", text(type));
        at = strchr(at, '}'), word += words, type = next(type);
    }
    fputc('\n', stderr);
    exit(1);
}

static void submit_and_wait(void) {
    VkQueue queue;
    CHECK(vkEndCommandBuffer(commands));
    vkGetDeviceQueue(device, family, 0, &queue);
    CHECK(vkQueueSubmit(queue, 1, INFO(VkSubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands), VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(queue));
    if (((uint32_t *)report.data)[CUT_SITE]) fail("the driver cut a loop short, so the results are wrong");
    if (((uint32_t *)report.data)[FAULT_COUNT]) fail_as_reported((uint32_t *)report.data);
}

static int holds(Json position) {
    submit_and_wait();
    begin();
    return *buffers[integer(position)].data;
}

static void follow(Json flow) {
    EACH(step, flow) {
        if (*step != '{') {
            record(dispatches + integer(step));
        } else if (find(step, "if")) {
            follow(get(step, holds(get(step, "if")) ? "then" : "else"));
        } else {
            for (follow(get(step, "test")); holds(get(step, "while")); follow(get(step, "test"))) {
                follow(get(step, "do"));
                EACH(pair, get(step, "swap")) {
                    Buffer *a = buffers + integer(item(pair, 0)), *b = buffers + integer(item(pair, 1)), was = *a;
                    *a = *b, *b = was;
                }
            }
        }
    }
}

/* The file holds only the runs of elements that the program uses. */
static char *with_zeros_between(const char *folder, Json buffer, const char *elements) {
    size_t size, element = element_bytes(get(buffer, "dtype"));
    uint32_t *runs = (uint32_t *)read_file(folder, text(get(get(buffer, "runs"), "file")), &size);
    char *whole = calloc(integer(get(buffer, "bytes")) + 1, 1);
    if (!whole) fail("out of memory");
    for (; size >= 8; size -= 8, elements += (runs[1] - runs[0]) * element, runs += 2)
        memcpy(whole + runs[0] * element, elements, (runs[1] - runs[0]) * element);
    return whole;
}

/* A result is a strided view of its buffer. `length` and `stride` point at those of the outermost axis left. */
static void write_elements(FILE *file, const char *data, long long size, Json length, Json stride) {
    if (*length == ']') fwrite(data, size, 1, file);
    for (long long at = 0, count = *length == ']' ? 0 : amount(length); at < count; at++)
        write_elements(file, data + at * amount(stride) * size, size, next(length), next(stride));
}

static FILE *create(const char *kind, long long number) {
    char name[64];
    snprintf(name, sizeof name, "%s%lld.bin", kind, number);
    FILE *file = fopen(name, "wb");
    if (!file) fail("cannot write %s", name);
    puts(name);
    return file;
}

static void finish(FILE *file) {
    if (ferror(file) || fclose(file)) fail("cannot write an output");
}

/* Named lengths are the numbers that follow the arguments. One that is not known yet is negative. */
static Number *length_named(const char *name, size_t letters) {
    Number *number = numbers + length(get(manifest, "arguments"));
    EACH(each, find(manifest, "lengths") ? get(manifest, "lengths") : "[]") {
        if (!strncmp(each + 1, name, letters) && each[letters + 1] == '"') return number;
        number++;
    }
    return NULL;
}

/* The bytes of an array. With a `file`, its size gives the one length that is unknown, if there is just one. */
static long long array_bytes(Json argument, const char *file) {
    long long bytes = element_bytes(get(argument, "dtype")), unknowns = 0;
    Number *unknown = NULL;
    EACH(each, get(argument, "shape")) {
        Number *named = *each == '"' ? length_named(each + 1, strcspn(each + 1, "\"")) : NULL;
        if (named && *named < 0) unknown = named, unknowns++;
        else bytes *= named ? (long long)*named : integer(each);
    }
    size_t size;
    if (file && unknowns == 1 && bytes) free(read_file("", file, &size)), *unknown = size / bytes;
    return bytes;
}

/* Of an array of integers that is a bound of a slice. */
static Number only_element(Json argument, const char *file) {
    size_t size, bytes = element_bytes(get(argument, "dtype"));
    const char *data = read_file("", file, &size);
    if (size != bytes) fail("%s has %zu bytes, not %zu", file, size, bytes);
    uint64_t bits = 0, unused = 64 - 8 * bytes;
    memcpy(&bits, data, bytes);
    return *text(get(argument, "dtype")) == 'u' ? (Number)bits : (Number)((int64_t)(bits << unused) >> unused);
}

int main(int argc, char **argv) {
    if (argc < 2) fail("usage: run_program FOLDER ARGUMENT...");
    size_t size, count = 0;
    manifest = skip_separators(read_file(argv[1], "manifest.json", &size));
    if (!is(get(manifest, "format"), "spvkit.program") || integer(get(manifest, "version")) > 4)
        fail("this host reads versions 1 to 4 of spvkit.program");

    char **given = calloc(length(get(manifest, "arguments")) + 1, sizeof *given), **rest = argv + 2;
    Json literals = find(manifest, "literals") ? get(manifest, "literals") : "[]";
    Json computations = find(manifest, "computed") ? get(manifest, "computed") : "[]";
    Json names = find(manifest, "lengths") ? get(manifest, "lengths") : "[]";
    numbers = calloc(length(get(manifest, "arguments")) + length(names) + length(literals) + length(computations) + 1, sizeof *numbers);
    EACH(argument, get(manifest, "arguments")) {
        if (!is(get(argument, "kind"), "static") && !(given[count] = *rest++)) fail("%s is missing", text(get(argument, "name")));
        if (is(get(argument, "kind"), "number")) numbers[count] = parsed(given[count], text(get(argument, "type")));
        if (is(get(argument, "kind"), "scalar")) numbers[count] = parsed(given[count], text(get(argument, "dtype")));
        count++;
    }
    for (size_t at = 0; at < length(names); at++) numbers[count + at] = -1;
    for (; *rest; rest++) {
        Number *named = strchr(*rest, '=') ? length_named(*rest, strcspn(*rest, "=")) : NULL;
        if (!named) fail("%s is one argument too many", *rest);
        if ((*named = parsed(strchr(*rest, '=') + 1, "int32")) < 0) fail("%s cannot be negative", *rest);
    }
    for (size_t turn = 0; turn < length(names) * count; turn++) {
        Json argument = item(get(manifest, "arguments"), turn % count);
        if (is(get(argument, "kind"), "array")) array_bytes(argument, given[turn % count]);
    }
    EACH(name, names) if (numbers[count++] < 0) fail("the files do not tell the length %s; give it as %s=N", text(name), text(name));
    EACH(entry, literals) numbers[count++] = literal(entry);
    EACH(entry, computations) {
        long long at = integer(first(get(entry, "operands")));
        if (is(get(entry, "function"), "array.item")) numbers[at] = only_element(item(get(manifest, "arguments"), at), given[at]);
        numbers[count++] = computed(entry, numbers);
    }
    EACH(condition, find(manifest, "conditions") ? get(manifest, "conditions") : "[]")
        if (!amount(condition)) fail("this program needs %s", text(get(condition, "text")));

    open_device(get(manifest, "requires"));
    buffers = calloc(length(get(manifest, "buffers")) + 1, sizeof *buffers);
    count = 0;
    EACH(buffer, get(manifest, "buffers")) {
        Json argument = find(buffer, "argument"), file = find(buffer, "file");
        size_t bytes = argument ? array_bytes(item(get(manifest, "arguments"), integer(argument)), NULL) : amount(get(buffer, "bytes"));
        const char *name = argument ? given[integer(argument)] : file ? text(file) : NULL;
        char *contents = name ? read_file(file ? argv[1] : "", name, &size) : NULL;
        if (find(buffer, "runs")) contents = with_zeros_between(argv[1], buffer, contents);
        else if (name && size != bytes) fail("%s has %zu bytes, not %zu", name, size, bytes);
        buffers[count++] = make_buffer(bytes, contents);
        free(contents);
    }
    size_t report_bytes = REPORT_HEADER;
    pipelines = calloc(length(get(manifest, "modules")) + 1, sizeof *pipelines);
    count = 0;
    EACH(module, get(manifest, "modules")) {
        size = find(module, "report_bytes") ? integer(get(module, "report_bytes")) : 0;
        report_bytes = size > report_bytes ? size : report_bytes;
        pipelines[count++] = make_pipeline(argv[1], module);
    }
    report = make_buffer(report_bytes, NULL);
    memset(report.data, 0, report_bytes);
    CHECK(vkCreateBufferView(device, INFO(VkBufferViewCreateInfo, BUFFER_VIEW_CREATE_INFO, .buffer = report.handle,
        .format = VK_FORMAT_R32_UINT, .range = report_bytes < 1 << 18 ? report_bytes : 1 << 18), NULL, &report_texels));
    dispatches = calloc(length(get(manifest, "dispatches")) + 1, sizeof *dispatches);
    count = 0;
    EACH(entry, get(manifest, "dispatches")) dispatches[count++].entry = entry;

    VkCommandPool pool;
    CHECK(vkCreateCommandPool(device, INFO(VkCommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO,
        .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, .queueFamilyIndex = family), NULL, &pool));
    CHECK(vkAllocateCommandBuffers(device, INFO(VkCommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool, .commandBufferCount = 1), &commands));
    begin();
    if (find(manifest, "flow")) follow(get(manifest, "flow"));
    else for (size_t at = 0; at < count; at++) record(dispatches + at);
    submit_and_wait();

    count = 0;
    EACH(result, get(manifest, "results")) {
        if (is(get(result, "kind"), "array")) {
            long long element = element_bytes(get(result, "dtype"));
            const char *start = buffers[integer(get(result, "buffer"))].data + amount(get(result, "offset")) * element;
            FILE *file = create("result", count);
            write_elements(file, start, element, first(get(result, "shape")), first(get(result, "strides")));
            finish(file);
        } else if (is(get(result, "kind"), "number")) {
            printf("result%zu = %.20Lg\n", count, numbers[integer(get(result, "argument"))]);
        }
        count++;
    }
    count = 0;
    EACH(buffer, get(manifest, "buffers")) {
        if (find(buffer, "argument") && *get(buffer, "written") == 't') {
            FILE *file = create("argument", integer(get(buffer, "argument")));
            fwrite(buffers[count].data, 1, array_bytes(item(get(manifest, "arguments"), integer(get(buffer, "argument"))), NULL), file);
            finish(file);
        }
        count++;
    }
    return 0;
}
