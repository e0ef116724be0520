"""How many tokens a model takes, from its own settings.

Those settings are many models' own, and no ids depend on them, so a value of an odd type counts as unknown.
"""

from collections.abc import Mapping
from typing import Any

from hfload.config.fields import UNSET_LENGTH

# The first of these that a config has is its length.
_LENGTH_KEYS = (
    "model_max_length",  # Command R, where it is longer than the next; Baichuan 13B
    "max_position_embeddings",
    "n_positions",  # GPT-2
    "max_seq_len",  # MPT, DBRX
    "seq_length",  # ChatGLM
    "max_sequence_length",  # the first LLaMA
    "max_target_positions",  # Whisper's decoder
    "n_ctx",
    "context_length",  # RWKV
    "max_seq_length",
    "seq_len",
)
# Kinds of RoPE scaling whose factor multiplies the length. With "llama3" and "longrope", the stated one is final.
_STRETCHING = ("linear", "dynamic", "yarn", "deepseek_yarn")
# These state the length after scaling, and not the one before it.
_STATED_AFTER_SCALING = ("gemma3", "gemma3_text")
# These number positions from after the padding id, so 514 embeddings take 512 tokens.
_OFFSET_MODELS = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "longformer", "mpnet", "data2vec-text")
_POSITION_OFFSET = 2


def context_length(config: Mapping[str, Any]) -> int | None:
    """The length that one level of config.json states, with its RoPE scaling.

    >>> yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}  # as Qwen advises
    >>> context_length({"max_position_embeddings": 40960, "rope_scaling": yarn})
    131072
    """
    stated = next(filter(None, (_positive(config.get(key)) for key in _LENGTH_KEYS)), None)
    if stated is None:
        return None
    length = int(stated)
    if config.get("model_type") in _OFFSET_MODELS and config.get("position_embedding_type", "absolute") == "absolute":
        return max(length - _POSITION_OFFSET, 1)

    rope = config.get("rope_scaling") or config.get("rope_parameters")
    if not isinstance(rope, dict) or config.get("model_type") in _STATED_AFTER_SCALING:
        return length
    rope = rope["full_attention"] if isinstance(rope.get("full_attention"), dict) else rope
    if (rope.get("rope_type") or rope.get("type")) not in _STRETCHING:
        return length
    return scaled_length(length, rope.get("factor"), rope.get("original_max_position_embeddings") or length)


def scaled_length(stated: int, factor: object, original: object) -> int:
    """The length that scaling gives. Some files state it already (gpt-oss), and others the one before it (Qwen)."""
    return max(stated, int((_positive(factor) or 1) * (_positive(original) or 0)))


def _positive(value: object) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and 1 <= value < UNSET_LENGTH:
        return value
    return None
