"""EfficientNet-B0, the small encoder whose weights ship with the package.

Batch normalisation is folded into the convolutions: it would cost a pass over memory at every layer, and a
few hundred training images are too few to estimate it again.
"""

from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.models.layers import convolve, convolve_depthwise, silu_

_PRETRAINED = ("timm/efficientnet_b0.ra_in1k", "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a")
# Each stage's channels, kernel size, stride, expansion and number of blocks.
_STAGES = (
    (16, 3, 1, 1, 1),
    (24, 3, 2, 6, 2),
    (40, 5, 2, 6, 2),
    (80, 3, 2, 6, 3),
    (112, 5, 1, 6, 3),
    (192, 5, 2, 6, 4),
    (320, 3, 1, 6, 1),
)


class EfficientNetB0(nn.Module):
    """Returns the last features at each stride (Tan and Le, ICML 2019)."""

    channels = (16, 24, 40, 112, 320)
    strides = (2, 4, 8, 16, 32)
    suits_kernels = True

    def __init__(self) -> None:
        super().__init__()
        self.stem = _conv(3, 32, 3, 2)
        self.stages = nn.ModuleList()
        inputs = 32
        for outputs, size, stride, expansion, depth in _STAGES:
            blocks = [_Block(inputs, outputs, size, stride, expansion)]
            blocks += [_Block(outputs, outputs, size, 1, expansion) for _ in range(depth - 1)]
            self.stages.append(nn.Sequential(*blocks))
            inputs = outputs

    def forward(self, x: Tensor) -> list[Tensor]:
        x = silu_(convolve(self.stem, x))
        levels = []
        for stage in self.stages:
            x = stage(x)
            if x.shape[1] in self.channels:
                levels.append(x)
        return levels

    def load_pretrained(self) -> None:
        """Take ImageNet weights from the Hugging Face hub. Only training from the start needs this."""
        from huggingface_hub import hf_hub_download

        state = load_file(hf_hub_download(_PRETRAINED[0], "model.safetensors", revision=_PRETRAINED[1]))
        fold_batch_norm(self.stem, state, "conv_stem", "bn1")
        for name, block in self.stages.named_modules():
            if isinstance(block, _Block):
                block.load_pretrained(state, f"blocks.{name}")


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.expand = _conv(inputs, wide, 1) if expansion > 1 else None
        self.depthwise = _conv(wide, wide, size, stride, groups=wide)
        self.squeeze, self.excite = nn.Linear(wide, inputs // 4), nn.Linear(inputs // 4, wide)
        self.project = _conv(wide, outputs, 1)
        self.skip = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = x if self.expand is None else silu_(convolve(self.expand, x))
        y = silu_(convolve_depthwise(self.depthwise, y))
        gate = self.excite(F.silu(self.squeeze(F.adaptive_avg_pool2d(y, 1).flatten(1)))).sigmoid()
        return convolve(self.project, y * gate[..., None, None], plus=x if self.skip else None)

    def load_pretrained(self, state: dict[str, Tensor], prefix: str) -> None:
        if self.expand is None:
            convolutions = {"conv_dw": self.depthwise, "conv_pw": self.project}
        else:
            convolutions = {"conv_pw": self.expand, "conv_dw": self.depthwise, "conv_pwl": self.project}
        for index, (name, convolution) in enumerate(convolutions.items(), 1):
            fold_batch_norm(convolution, state, f"{prefix}.{name}", f"{prefix}.bn{index}")
        for name, linear in (("conv_reduce", self.squeeze), ("conv_expand", self.excite)):
            weight, bias = (state[f"{prefix}.se.{name}.{part}"] for part in ("weight", "bias"))
            linear.load_state_dict({"weight": weight.flatten(1), "bias": bias})


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)


def fold_batch_norm(conv: nn.Conv2d, state: dict[str, Tensor], name: str, norm: str) -> None:
    """Load a pretrained convolution with its batch normalisation folded in."""
    scale = state[f"{norm}.weight"] / (state[f"{norm}.running_var"] + 1e-5).sqrt()
    conv.load_state_dict(
        {
            "weight": state[f"{name}.weight"] * scale.view(-1, 1, 1, 1),
            "bias": state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale,
        }
    )
