"""Features from a frozen, pretrained network."""

import inspect
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np

from fgraph.extras import needing
from vision._types import Array
from vision.descriptors.base import Descriptor
from vision.descriptors.pooling import pool
from vision.errors import VisionError
from vision.part import check_choice, check_count
from vision.patches import Patches
from vision.picture import Picture

IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
PYRAMID_STRIDE = 32  # of the last stage of ResNet, ConvNeXt, Swin and their like

_loading = threading.Lock()


@dataclass(eq=False)
class Backbone(Descriptor):
    """Each patch's mean features from a `transformers` model, named on Hugging Face or a folder.

    The image is resized to about `size` x `size` pixels, keeping its proportions. `layers` index
    the model's hidden states, and -1 is its output.
    """

    name: str = "facebook/dinov2-small"
    size: int = 336
    layers: Sequence[int] = (-1,)
    precision: str = "float32"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | os.PathLike):
            raise VisionError(f"name must be a model's name or a folder, not {self.name!r}")
        if np.ndim(self.layers) != 1 or len(self.layers) == 0:
            raise VisionError(f"layers must be a list of whole numbers, not {self.layers!r}")
        self.name, self.layers = os.fspath(self.name), tuple(self.layers)
        for layer in self.layers:
            check_count("each layer", layer, least=-1000, most=1000)
        check_count("size", self.size, least=PYRAMID_STRIDE, most=2048)
        check_choice("precision", self.precision, ("float32", "bfloat16"))

    def describe(self, picture: Picture, patches: Patches) -> Array:
        with _loading:
            network = _network(self.name, self.precision)
        maps = network.maps(picture.rgb, self.size, self.layers)
        return np.hstack([pool(patches, cells) for cells in maps])


class _Network:
    def __init__(self, model: Any, preprocessing: dict[str, Any]) -> None:
        self.model = model
        self.mean, self.spread = (
            np.array(preprocessing.get(key) or default, np.float32)
            for key, default in IMAGENET.items()
        )
        staged = hasattr(model.config, "depths") or not hasattr(model.config, "patch_size")
        self.stride = np.broadcast_to(PYRAMID_STRIDE if staged else model.config.patch_size, 2)
        self.options = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self.options["interpolate_pos_encoding"] = True

    def maps(self, rgb: Array, size: int, layers: Sequence[int]) -> list[Array]:
        """Each layer's features, shaped (rows, columns, d)."""
        import torch

        rows, columns = self._grid(rgb.shape[:2], size)
        height, width = (self.stride * (rows, columns)).tolist()
        method = cv2.INTER_AREA if height < len(rgb) else cv2.INTER_CUBIC
        pixels = (cv2.resize(rgb, (width, height), interpolation=method) - self.mean) / self.spread
        batch = torch.from_numpy(pixels).permute(2, 0, 1)[None].to(self.model.dtype)
        with torch.inference_mode():
            output = self.model(pixel_values=batch, **self.options)
        states = [*output.hidden_states[:-1], output.last_hidden_state]
        # Swin's hidden states are tokens at several resolutions, which it also lays out as maps.
        states = output.get("reshaped_hidden_states") or states
        if not all(-len(states) <= layer < len(states) for layer in layers):
            raise VisionError(f"layers is {layers}, but the model has {len(states)} hidden states")
        return [_as_map(states[layer][0].float().numpy(), rows, columns) for layer in layers]

    def _grid(self, shape: tuple[int, ...], size: int) -> list[int]:
        """Rows and columns of strides. However thin the image, they stay within the area."""
        cells = np.multiply(shape, size / math.sqrt(math.prod(shape))) / self.stride
        most = max(size**2 // self.stride.prod(), 1)
        grid: list[int] = np.rint(cells).clip(1, most).astype(int).tolist()
        return grid


def _as_map(state: Array, rows: int, columns: int) -> Array:
    if state.ndim == 3:
        return state.transpose(1, 2, 0)
    if len(state) < rows * columns:
        raise VisionError(f"the backbone gave {len(state)} tokens for a {rows} x {columns} grid")
    # Class and register tokens come before those of the grid.
    return state[-rows * columns :].reshape(rows, columns, -1)


@cache
def _network(name: str, precision: str) -> _Network:
    with needing("deep"):
        import torch
        from transformers import AutoModel
    if (os.path.isabs(name) or name.startswith(".")) and not os.path.isdir(name):
        raise VisionError(f"cannot load the backbone {name!r}: there is no such folder")
    try:
        with _without_progress_bars():
            model = AutoModel.from_pretrained(
                name, dtype=getattr(torch, precision), use_safetensors=True, trust_remote_code=False
            )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise VisionError(f"cannot load the backbone {name!r}: {cause}") from error
    if model.main_input_name != "pixel_values":
        raise VisionError(f"{name!r} is a {type(model).__name__}, which does not take images alone")
    return _Network(model, _preprocessing(name))


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    from transformers.utils import logging

    with ExitStack() as stack:
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def _preprocessing(name: str) -> dict[str, Any]:
    from transformers import ImageProcessingMixin

    try:
        return dict(ImageProcessingMixin.get_image_processor_dict(name)[0])
    except OSError:  # a folder that holds only the model
        return {}
