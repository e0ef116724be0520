"""Load a `Tokenizer` with the keywords of `from_pretrained`."""

from typing import Any

from hfload.compat.arguments import as_added_token, refuse, take
from hfload.config.fields import TOKEN_FIELDS
from hfload.errors import ArgumentError
from hfload.loading import load
from hfload.sources import Source
from hfload.tokenizer import Tokenizer

_LOAD_OPTIONS = (
    "revision",
    "subfolder",
    "gguf_file",
    "token",
    "cache_dir",
    "local_files_only",
    "backend",
    "family",
    "pattern",
)
_OTHER_NAMES = {
    "force_download": "refresh",
    "download_dir": "cache_dir",  # vLLM's
    "tokenizer_revision": "revision",  # SGLang's
}
_WITHOUT_EFFECT = ("trust_remote_code", "use_fast")  # a model's code is never run, and there is one engine per file
# transformers numbers new named tokens in this order, whatever that of the keywords.
_ORDER_OF_NEW_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def open_tokenizer(source: Source, arguments: dict[str, Any]) -> Tokenizer:
    """Load with the keywords that say where to look, and with named tokens. Any other is an error.

    As in transformers, a named token that the vocabulary lacks is added to it.
    """
    take(arguments, _WITHOUT_EFFECT)
    options = take(arguments, _LOAD_OPTIONS)
    for name, value in take(arguments, _OTHER_NAMES).items():
        if value:
            options[_OTHER_NAMES[name]] = value
    given = take(arguments, TOKEN_FIELDS)
    refuse("from_pretrained", arguments)

    tokens = {name: as_added_token(token, special=True) for name, token in given.items() if token is not None}
    texts = dict.fromkeys(given) | {name: token.content for name, token in tokens.items()}
    try:
        return load(source, special_tokens=texts, **options)
    except ArgumentError:
        if not tokens:
            raise
    # Only an open vocabulary says that a token is new. If the fault was another, this load raises it again.
    in_order: list[Any] = [tokens[name] for name in _ORDER_OF_NEW_TOKENS if name in tokens]
    return load(source, special_tokens=texts, add_tokens=in_order, **options)
