"""How a model's files mark an image in a prompt. hfload opens no image; it needs only the tokens that stand for one."""

from collections.abc import Callable, Mapping
from typing import Any

from hfload.config.fields import ImageSettings, PartialConfig
from hfload.config.values import MAX_ID

# Each field of ImageSettings, and the keys that state it. A token is stated by its text or its id.
_TOKEN_KEYS = {
    "token": (
        "image_token",
        "image_token_id",
        "image_token_index",  # LLaVA, Gemma 3
        "context_image_token",  # InternVL
        "img_context_token_id",
        "media_placeholder_token_id",  # Kimi-VL
    ),
    "start_token": (
        "boi_token",  # Gemma
        "boi_token_id",
        "boi_token_index",
        "image_start_token",  # MiniCPM-V
        "image_start_token_id",  # GLM-4.1V
        "start_image_token",  # InternVL
        "start_of_image_token",
        "start_of_img_token",  # Aya Vision
        "fake_image_token",  # Idefics, SmolVLM, Llama 4
    ),
    "end_token": (
        "eoi_token",
        "eoi_token_id",
        "eoi_token_index",
        "image_end_token",  # Pixtral too
        "image_end_token_id",
        "end_image_token",
        "end_of_image_token",
        "end_of_img_token",
    ),
    "break_token": ("image_break_token", "image_break_token_id", "image_row_sep_token", "img_line_break_token"),
}
_COUNT_KEYS = ("image_seq_length", "image_seq_len", "mm_tokens_per_image", "num_image_tokens")
_TILING_KEYS = ("do_pan_and_scan", "do_image_splitting", "crop_to_patches")
_INNER_KEYS = ("thinker_config", "image_processor", "extra_special_tokens", "model_specific_special_tokens")


def read_image_settings(data: Mapping[str, Any]) -> dict[str, str | int]:
    """What one JSON file says, as `PartialConfig.image_settings`.

    Custom code uses these keys as it likes, and text must still load, so a value of another type is passed over.

        >>> read_image_settings({"image_token_index": 9, "boi_token": "<img>", "image_seq_length": [1, 2]})
        {'token': 9, 'start_token': '<img>'}
    """
    found: dict[str, str | int] = {}
    for name, keys in _TOKEN_KEYS.items():
        for key in keys:
            token = _text_or_id(data.get(key))
            if token is not None:
                found.setdefault(name, token)
    if counts := [data[key] for key in _COUNT_KEYS if type(data.get(key)) is int and data[key] > 0]:
        found["tokens_per_image"] = counts[0]
    if any(data.get(key) is True for key in _TILING_KEYS):
        found["tiled"] = True
    if isinstance(data.get("processor_class"), str):
        found["processor_class"] = data["processor_class"]
    for key in _INNER_KEYS:
        if isinstance(data.get(key), dict):
            found = read_image_settings(data[key]) | found
    return found


def _text_or_id(value: object) -> str | int | None:
    if isinstance(value, dict):
        value = value.get("content")
    if isinstance(value, str) and value:
        return value
    if type(value) is int and 0 <= value <= MAX_ID:  # the original LLaVA has -200, which is no token
        return value
    return None


def resolve_images(ranked: list[PartialConfig], token_of: Callable[[int], str | None]) -> ImageSettings | None:
    """The best file's word on each field; None if no file names a token for images."""

    def claims(name: str) -> list[Any]:
        return [partial.image_settings[name] for partial in ranked if name in partial.image_settings]

    if not any(map(claims, _TOKEN_KEYS)):
        return None
    fields: dict[str, Any] = {}
    for name in _TOKEN_KEYS:
        texts = (claim if isinstance(claim, str) else token_of(claim) for claim in claims(name))
        fields[name] = next(filter(None, texts), None)
    for name in ("tokens_per_image", "tiled", "processor_class"):
        if claims(name):
            fields[name] = claims(name)[0]
    ids = [claim for claim in claims("token") if isinstance(claim, int)]
    return ImageSettings(token_id=ids[0] if ids else None, **fields)
