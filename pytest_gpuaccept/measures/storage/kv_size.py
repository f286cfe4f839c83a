"""The bytes of KV cache that one token takes, from a Hugging Face config.json."""

import json
from pathlib import Path
from typing import Any

from ...errors import BadKey
from ...language.text import quoted

LARGEST_FILE = 8 << 20
VALUE_BYTES = {"float32": 4.0, "float16": 2.0, "bfloat16": 2.0, "fp8": 1.0, "int8": 1.0, "fp4": 0.5}
# Models in which only some layers keep a cache, and the file does not list which.
_HYBRID_KEYS = (
    "attn_layer_period", "hybrid_override_pattern", "attn_layer_indices", "layers_block_type", "linear_attn_config",
    "attn_type_list", "full_attention_interval", "block_configs", "num_kv_shared_layers",
)  # fmt: skip
_CACHING_LAYERS = ("attention", "full_attention", "sliding_attention", "chunked_attention")
_OTHER_LAYERS = ("linear_attention", "mamba", "conv")


def bytes_per_token(path: Path, dtype: str | None) -> int:
    try:
        with path.open("rb") as file:
            config = json.loads(file.read(LARGEST_FILE))
    except OSError as error:
        raise BadKey("model_config", f"{path} cannot be read: {error.strerror}; it is the controller's file") from None
    except (ValueError, RecursionError) as error:
        raise BadKey("model_config", f"{path} is not JSON ({error}); name a model's config.json") from None
    try:
        return _size(config, dtype)
    except ValueError as error:
        raise BadKey("model_config", f"{path} {error}; state `bytes_per_token` instead") from None


def _size(config: Any, dtype: str | None) -> int:
    if not isinstance(config, dict):
        raise ValueError("is not a model's configuration")
    inner: dict[str, Any] = next(
        (config[key] for key in ("text_config", "llm_config") if isinstance(config.get(key), dict)), {}
    )
    config = {key: value for part in (config, inner) for key, value in part.items() if value is not None}
    # Quantized weights leave the cache in the model's own type, and servers run a float32 model at 16 bits.
    return max(round(_layers(config) * _values_in_a_layer(config) * VALUE_BYTES[dtype or "bfloat16"]), 1)


def _layers(config: dict[str, Any]) -> int:
    kinds = config.get("layer_types")
    if isinstance(kinds, list) and not config.get("num_kv_shared_layers"):
        if odd := [kind for kind in kinds if kind not in (*_CACHING_LAYERS, *_OTHER_LAYERS)]:
            raise ValueError(f"has layers of the unknown type {quoted(str(odd[0]))}")
        if layers := sum(kind in _CACHING_LAYERS for kind in kinds):
            return layers
        raise ValueError("has no attention layers")
    if hybrid := [key for key in _HYBRID_KEYS if config.get(key)]:
        raise ValueError(f"describes layers of several kinds (`{hybrid[0]}`)")
    return _number(config, "num_hidden_layers", "n_layer", "num_layers")


def _values_in_a_layer(config: dict[str, Any]) -> int:
    if "kv_lora_rank" in config:  # latent attention keeps one compressed vector for keys and values
        return _number(config, "kv_lora_rank") + _number(config, "qk_rope_head_dim")
    heads = _number(config, "num_attention_heads", "n_head")
    width = _number(config, "head_dim", "kv_channels", default=0) or _number(config, "hidden_size", "n_embd") // heads
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        kv_heads = 1
    else:
        kv_heads = _number(config, "num_key_value_heads", "num_kv_heads", "multi_query_group_num", default=heads)
    if not width:
        raise ValueError("has more heads than `hidden_size`")
    return kv_heads * (width + _number(config, "v_head_dim", default=width))


def _number(config: dict[str, Any], *keys: str, default: int | None = None) -> int:
    value = next((config[key] for key in keys if key in config), None)
    if value is None and default is not None:
        return default
    if type(value) is not int or not 0 < value <= 1 << 20:
        raise ValueError(f"gives no whole number for `{keys[0]}`")
    return value
