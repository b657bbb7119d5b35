"""The first three stages of ResNet-18, the pretrained encoder of the microscopy models.

Its plain convolutions suit a CPU, and `convolve` speeds them up. Nothing in it pools over the whole image, so a block
gives the same features as the whole. Batch normalisation is folded into the convolutions.
"""

from functools import partial

from safetensors.torch import load_file
from torch import Tensor, nn

from napari_gnnseg.models.encoders.efficientnet import fold_batch_norm
from napari_gnnseg.models.grey import run_stem
from napari_gnnseg.models.layers import convolve, max_pool, uses_kernels
from napari_gnnseg.models.strips import run_in_strips

_PRETRAINED = ("timm/resnet18.tv_in1k", "bbd144b3e5565108aad885f145491d11bc6ce807")


class ResNet18(nn.Module):
    """Returns the features at strides 2 to 16 (He et al., CVPR 2016)."""

    channels = (64, 64, 128, 256)
    strides = (2, 4, 8, 16)

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 7, 2, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(_Block(inputs, outputs), _Block(outputs, outputs))
            for inputs, outputs in zip(self.channels, self.channels[1:], strict=False)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        if uses_kernels():
            levels = [run_stem(self.stem, x)]
            x = max_pool(*levels)
        else:
            levels = [run_in_strips(partial(convolve, self.stem, relu_after=True), [x])]
            x = run_in_strips(max_pool, levels)
        for stage in self.stages:
            x = stage(x)
            levels.append(x)
        return levels

    def load_pretrained(self) -> None:
        """Take ImageNet weights from the Hugging Face hub. Only training from the start needs this."""
        from huggingface_hub import hf_hub_download

        state = load_file(hf_hub_download(_PRETRAINED[0], "model.safetensors", revision=_PRETRAINED[1]))
        fold_batch_norm(self.stem, state, "conv1", "bn1")
        for name, block in self.stages.named_modules():
            if isinstance(block, _Block):
                stage, index = name.split(".")
                block.load_pretrained(state, f"layer{int(stage) + 1}.{index}")


class _Block(nn.Module):
    """A residual block, which halves the resolution where it adds channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = nn.Conv2d(inputs, outputs, 3, stride, 1)
        self.second = nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        hidden = convolve(self.first, x, relu_after=True)
        shortcut = x if self.shortcut is None else convolve(self.shortcut, x)
        return convolve(self.second, hidden, plus=shortcut, relu_after=True)

    def load_pretrained(self, state: dict[str, Tensor], prefix: str) -> None:
        fold_batch_norm(self.first, state, f"{prefix}.conv1", f"{prefix}.bn1")
        fold_batch_norm(self.second, state, f"{prefix}.conv2", f"{prefix}.bn2")
        if self.shortcut is not None:
            fold_batch_norm(self.shortcut, state, f"{prefix}.downsample.0", f"{prefix}.downsample.1")
