"""Chat models that ship no Jinja template, and where each keeps its format instead."""

from dataclasses import dataclass

from hfload.config import Config
from hfload.config.precedence import family_origin
from hfload.families.family import TEKKEN, UNVERSIONED_MISTRAL


@dataclass(frozen=True, kw_only=True)
class Elsewhere:
    """The sentence for some models, and the signs that they are known by. Any one sign is enough."""

    sentence: str
    model_types: tuple[str, ...] = ()  # in config.json
    families: tuple[str, ...] = ()  # that the vocabulary file was recognised as
    tokens: tuple[str, ...] = ()  # among the added tokens that the settings declare


def _in_python(model: str, path: str) -> str:
    return (
        f"{model} keeps its chat format in Python, in {path} of its repository, and hfload runs no model's code; "
        "pass a Jinja version of it as chat_template="
    )


_PLACES = (
    Elsewhere(sentence=_in_python("DeepSeek V4", "encoding/encoding_dsv4.py"), model_types=("deepseek_v4",)),
    Elsewhere(sentence=_in_python("DeepSeek V3.2", "encoding/encoding_dsv32.py"), model_types=("deepseek_v32",)),
    Elsewhere(
        sentence=(
            "Mistral keeps its chat formats in its library, mistral-common, and this tekken.json's version or tokens "
            "fit none that hfload has; pass chat_template="
        ),
        families=(TEKKEN.name,),
    ),
    Elsewhere(
        sentence=(
            "Mistral keeps its chat formats in its library, mistral-common, and a model's tekken.json or "
            "tokenizer.model.vN says which applies; unless this is a base model, load that file, or pass "
            "family='mistral' or chat_template="
        ),
        model_types=(
            "mistral",
            "mistral3",
            "mistral4",
            "mistral_large4",
            "ministral",
            "ministral3",
            "mixtral",
            "pixtral",
            "voxtral",
        ),
        families=(UNVERSIONED_MISTRAL.name,),
        tokens=("[AVAILABLE_TOOLS]",),
    ),
)


def where_the_format_is(config: Config) -> str | None:
    """For a model with no chat template, where its format is and what to do; None if it is not known to have one.

    >>> print(where_the_format_is(Config(model_type="deepseek_v4")))
    DeepSeek V4 keeps its chat format in Python, in encoding/encoding_dsv4.py of its repository, ...
    >>> where_the_format_is(Config(model_type="gpt2")) is None
    True
    """
    origins = {setting.file for setting in config.settings.values()}
    tokens = {token.content for token in config.added_tokens}
    for place in _PLACES:
        is_of_family = any(family_origin(name) in origins for name in place.families)
        if is_of_family or config.model_type in place.model_types or tokens.intersection(place.tokens):
            return place.sentence
    return None
