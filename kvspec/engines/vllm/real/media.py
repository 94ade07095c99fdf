"""The tiny model with images. They come as embeddings, so its encoder has nothing to compute."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from vllm import ModelRegistry
from vllm.model_executor.models.config import MODELS_CONFIG_MAP
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal import MULTIMODAL_REGISTRY, inputs, processing

from kvspec.engines.vllm.media import media_fields as placeholders
from kvspec.engines.vllm.real.model import WIDTH, WITH_IMAGES, Hybrid, Recurrent, Tiny, random_tensor
from kvspec.harness.media import Item


def media_fields(items: list[Item]) -> dict[str, Any]:
    def with_data(feature: Any, item: Item) -> Any:
        image = inputs.MultiModalFieldElem(
            random_tensor(item.content, item.length, WIDTH), inputs.MultiModalBatchedField()
        )
        return replace(feature, data=inputs.MultiModalKwargsItem({"images": image}))

    return {"mm_features": list(map(with_data, placeholders(items)["mm_features"], items))}


class _Limits(processing.BaseProcessingInfo):  # type: ignore[misc]
    def get_supported_mm_limits(self) -> dict[str, None]:
        return {"image": None}

    def get_mm_max_tokens_per_item(self, *args: Any, **kwargs: Any) -> dict[str, int]:
        return {"image": self.get_hf_config().media_size}


class _Processor(processing.BaseMultiModalProcessor):  # type: ignore[misc]
    """The engine core builds one, but only asks for its limits."""

    requires_tokenizer = False
    _get_mm_fields_config = _get_prompt_updates = None


class _Seeing(SupportsMultiModal):  # type: ignore[misc]
    embedding: Tensor

    def embed_multimodal(self, images: Tensor) -> list[Tensor]:
        return list(images)

    def embed_input_ids(
        self, input_ids: Tensor, multimodal_embeddings: Any = None, is_multimodal: Any = None
    ) -> Tensor:
        embedded = self.embedding[input_ids]
        if multimodal_embeddings:
            embedded[is_multimodal] = torch.cat(multimodal_embeddings)
        return embedded

    def get_language_model(self) -> Any:
        return self


for _model in (Tiny, Recurrent, Hybrid):
    _name = _model.__name__ + WITH_IMAGES
    _register = MULTIMODAL_REGISTRY.register_processor(_Processor, info=_Limits, dummy_inputs=lambda info: None)
    ModelRegistry.register_model(_name, _register(type(_name, (_Seeing, _model), {"__init__": _model.__init__})))
MODELS_CONFIG_MAP[Recurrent.__name__ + WITH_IMAGES] = MODELS_CONFIG_MAP[Recurrent.__name__]
