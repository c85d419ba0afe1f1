"""SwiftShader filters across the edges of a cube through a border of texels, which only a draw brings up to date.

So a dispatch that samples a cube there follows a draw of nothing, with the same descriptor sets.
"""

from __future__ import annotations

from spvkit.vulkan.binding import Handle, struct, vk
from spvkit.vulkan.descriptors import Bound
from spvkit.vulkan.device import Device
from spvkit.vulkan.pipeline import Layout

_EMPTY_VERTEX_SHADER = [
    *(0x07230203, 0x10000, 0, 5, 0),
    *(0x20011, 1),  # OpCapability Shader
    *(0x3000E, 0, 1),  # OpMemoryModel Logical GLSL450
    *(0x5000F, 0, 1, int.from_bytes(b"main", "little"), 0),  # OpEntryPoint Vertex %1 "main"
    *(0x20013, 2, 0x30021, 3, 2),  # %2 = OpTypeVoid; %3 = OpTypeFunction %2
    *(0x50036, 2, 1, 0, 3, 0x200F8, 4, 0x100FD, 0x10038),  # %1 = OpFunction; OpLabel; OpReturn; OpFunctionEnd
]


class CubeBorders:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._pipelines: dict[Layout, Handle] = {}
        self._pass = self._framebuffer = vk.ffi.NULL

    def update(self, layout: Layout, bound: Bound, commands: Handle) -> None:
        pipeline = self._pipelines.get(layout) or self._pipelines.setdefault(layout, self._compile(layout))
        info = struct("VkRenderPassBeginInfo", renderPass=self._pass, framebuffer=self._framebuffer)
        info.renderArea.extent, graphics = (1, 1), vk.VK_PIPELINE_BIND_POINT_GRAPHICS
        vk.vkCmdBeginRenderPass(commands, info, vk.VK_SUBPASS_CONTENTS_INLINE)
        vk.vkCmdBindPipeline(commands, graphics, pipeline)
        vk.vkCmdBindDescriptorSets(commands, graphics, layout.handle, 0, bound.set_count, bound.sets, 0, vk.ffi.NULL)
        vk.vkCmdDraw(commands, 3, 1, 0, 0)
        vk.vkCmdEndRenderPass(commands)

    def _compile(self, layout: Layout) -> Handle:
        device = self._device
        if not self._framebuffer:
            self._pass = self._pass or device.create("RenderPass", pSubpasses=[struct("VkSubpassDescription")])
            self._framebuffer = device.create("Framebuffer", renderPass=self._pass, width=1, height=1, layers=1)
        module = device.create("ShaderModule", codeSize=4 * len(_EMPTY_VERTEX_SHADER), pCode=_EMPTY_VERTEX_SHADER)
        stage = struct(
            "VkPipelineShaderStageCreateInfo", stage=vk.VK_SHADER_STAGE_VERTEX_BIT, module=module, pName="main"
        )
        triangles = vk.VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST
        info = struct(
            "VkGraphicsPipelineCreateInfo",
            pStages=[stage],
            pVertexInputState=struct("VkPipelineVertexInputStateCreateInfo"),
            pInputAssemblyState=struct("VkPipelineInputAssemblyStateCreateInfo", topology=triangles),
            pRasterizationState=struct(
                "VkPipelineRasterizationStateCreateInfo", rasterizerDiscardEnable=1, lineWidth=1
            ),
            layout=layout.handle,
            renderPass=self._pass,
        )
        handle = vk.ffi.new("VkPipeline*")
        result = vk.vkCreateGraphicsPipelines(device.handle, vk.ffi.NULL, 1, info, vk.ffi.NULL, handle)
        device.destroy("ShaderModule", module)
        device.check(result, "prepare to sample a cube")
        return handle[0]

    def close(self) -> None:
        for pipeline in self._pipelines.values():
            self._device.destroy("Pipeline", pipeline)
        self._device.destroy("Framebuffer", self._framebuffer)
        self._device.destroy("RenderPass", self._pass)
