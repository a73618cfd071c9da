"""PyTorch at its best: normalizations folded, in its faster layout, and as a CUDA graph."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision
from harness.graphs import Array
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

from gpu_check.peer import Peer


def _encoder(
    size: tuple[int, int, int], is_masked: bool, place: dict[str, object]
) -> Callable[..., torch.Tensor]:
    """The shapes of harness.networks.encoder, with one product for the queries, keys and values."""
    width, heads, depth = size
    words, places = (torch.nn.Embedding(count, width).to(**place) for count in (100, 600))
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layers = [[torch.nn.Linear(*shape).to(**place) for shape in shapes] for _ in range(depth)]
    normalized = torch.nn.LayerNorm(width).to(**place)

    def forward(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x = words(ids) + places(mask.cumsum(1))
        allowed = mask.bool()[:, None, None] if is_masked else None
        for project, join, widen, narrow in layers:
            parts = project(x).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
            blend = functional.scaled_dot_product_attention(*parts, attn_mask=allowed)
            x = normalized(x + join(blend.transpose(1, 2).flatten(2)))
            x = normalized(x + narrow(functional.gelu(widen(x))))
        return x

    return forward


def _classifier(name: str, place: dict[str, object]) -> Callable[..., torch.Tensor]:
    model = fuse(torchvision.models.get_model(name).eval()).to(**place)
    return lambda images: model(images.to(**place))


def best_seconds(
    rehearsal: bool,
    name: str,
    size: tuple[int, int, int],
    precision: str,
    requests: list[list[Array]],
) -> list[float]:
    """For each request, from the host's memory to float32 there."""
    peer = Peer(rehearsal)
    peer.allow_tf32(precision != "float32")
    place = {
        "device": peer.device,
        "dtype": torch.float16 if precision == "float16" else torch.float32,
    }
    if name.endswith("encoder"):
        forms = [_encoder(size, name == "masked-encoder", place)]
    else:
        layouts = torch.channels_last, torch.contiguous_format
        forms = [_classifier(name, {**place, "memory_format": layout}) for layout in layouts]

    def seconds(inputs: list[Array], forward: Callable[..., torch.Tensor]) -> float:
        on_host = list(map(torch.from_numpy, inputs))
        resident = [tensor.to(peer.device, copy=True) for tensor in on_host]
        replay = peer.capture(lambda: forward(*resident).float())

        def answer() -> None:
            for target, source in zip(resident, on_host, strict=True):
                target.copy_(source)
            replay().cpu()

        count = 1 if rehearsal else 100 if len(inputs[0]) == 1 else 10
        return min(peer.mean_seconds(answer, count) for _ in range(3))

    return [min(map(partial(seconds, inputs), forms)) for inputs in requests]
