"""llama.cpp's pre-tokenizers, which a header names in tokenizer.ggml.pre and does not spell out."""

from dataclasses import dataclass, replace

from hfload.base.formats.patterns import PATTERNS, SPACES, SUFFIXES, cased, cased_words, uncased


@dataclass(frozen=True)
class PreTokenizer:
    """How text is cut into the words within which BPE merges."""

    patterns: tuple[str, ...]  # each cuts up what the one before it gave
    whole_words: bool = False  # a word that is a token is taken as it is, without merging
    add_bos: bool = False  # unless the header says otherwise
    nfc: bool = False
    on_bytes: bool = True  # otherwise on characters, with ▁ for a space and <0x0A> for a byte
    ids_are_ranks: bool = False  # as in tiktoken, so a header may leave the merges out


def _cuts(*patterns: str) -> PreTokenizer:
    return PreTokenizer(patterns)


def _whole(row: PreTokenizer, *, add_bos: bool = False) -> PreTokenizer:
    return replace(row, whole_words=True, add_bos=add_bos)


def _words_by_ascii_case(suffix: str) -> str:
    """llama.cpp's stand-in for `cased_words`: a letter outside ASCII counts as both a capital and a small one."""
    start = r"[^\r\n\p{L}\p{N}]?"
    upper = r"[\p{L}\p{M}&&[^a-z]]"
    lower = r"[\p{L}\p{M}&&[^A-Z]]"
    return f"{start}{upper}*{lower}+{suffix}|{start}{upper}+{lower}*{suffix}"


_DIGIT = r"\p{N}"
_DIGITS = r"\p{N}+"
_THREE_DIGITS = r"\p{N}{1,3}"
_THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"  # 1234567 is 1, 234 and 567
_THREE_ASCII_DIGITS = "[0-9][0-9][0-9]"
_LINES = r"[^\n]+|\n+"
_WORD = r"[^\r\n\p{L}\p{N}]?\p{L}+"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SUFFIX = f"(?i:{SUFFIXES})"
_HAN_AND_KANA = "\u4e00-\u9fa5\u3040-\u30ff"

_GPT2 = PATTERNS["gpt2"]
_LLAMA3 = _cuts(PATTERNS["llama3"])
_GPT4O = _cuts(cased(_words_by_ascii_case(f"{_SUFFIX}?")))
_BLOOM = r" ?[^(\s|.,!?…。，、।۔،)]+"
_CHARACTERS = PreTokenizer((_LINES,), on_bytes=False)

_DEEPSEEK_CJK = "[\u0800-\u9fa5\uac00-\ud7ff]+"
# Letters that have a case, but for the scripts that DeepSeek's list leaves out, such as Georgian and mathematical ones.
_DEEPSEEK_LETTER = (
    r"[\p{Lu}\p{Ll}\p{Lt}&&[^"
    "\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua78f-\ua7ff\uab30-\uab6f"
    "\U00010570-\U000105bc\U00010d50-\U00010d85\U00016e40-\U0001dfff]]"
)
_DEEPSEEK_SYMBOL = "[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]"
_DEEPSEEK3_WORDS = r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+"
_DEEPSEEK3 = rf"{_DEEPSEEK3_WORDS}[\r\n]*|{SPACES}"

_AFMOE_SCRIPTS = (
    "[\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff\u3040-\u30ff\uff65-\uff9f\u2f00-\u2fdf\u0e40-\u0eff\u1780-\u17ff"
    "\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff]+"
)
_YOUTU_SCRIPTS = (
    f"[\uac00-\ud7a3\u3131-\u318e]+|[！…“”‘’—：；，\u3001-\u303f\ufe30-\ufe4f]+|[\u3105-\u312f]+|[{_HAN_AND_KANA}]+"
)
_JAIS2_SPACES = "|".join(
    [r"\s*[\r\n]+", *(rf"\s{{{run}}}(?!\S)" for run in (512, 256, 128, 64, 32, 16, 8, 4)), r"\s{1,2}(?!\S)|\s"]
)
_EXAONE_PHRASE = r"[^\r\n\p{L}\p{N}]?\p{L}\p{M}*(?: ?\p{L}\p{M}*)*"
_RAON_WORD = rf"(?:[\p{{L}}&&[^{_HAN_AND_KANA}]]\p{{M}}*)+"
_RAON_PHRASE = f" ?[{_HAN_AND_KANA}]+| ?{_RAON_WORD}(?: {_RAON_WORD})*"

# Names with spaces between them, and what they stand for.
_ROWS = {
    "default": _cuts(r"[\p{P}$+<=>^~|]+", _GPT2, _DIGITS, _THREE_ASCII_DIGITS),
    "falcon": _cuts(r"[\p{P}$+<=>^~|`]+", _GPT2, _THREE_ASCII_DIGITS),
    # GPT-2 and its kin
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum modern-bert": _cuts(_GPT2),
    "roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code": _cuts(_GPT2),
    "starcoder refact command-r smollm codeshell exaone minerva-7b mellum2": _cuts(_DIGIT, _GPT2),
    "chameleon": PreTokenizer(
        ("<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", r"[\t\n]|    |  ", _DIGIT, r"[\p{P}!-/:-@\[-`{-~]", _GPT2),
        add_bos=True,
    ),
    # GPT-4 and its kin
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 jina-v5-nano lfm2": _whole(_LLAMA3, add_bos=True),
    "dbrx smaug-bpe chatglm-bpe": _LLAMA3,
    "glm4 glm5": _whole(_LLAMA3),
    "qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open": _cuts(PATTERNS["qwen2"]),
    "grok-2 bailingmoe bailingmoe2 llada-moe": _cuts(PATTERNS["qwen2"]),
    "qwen35": _cuts(PATTERNS["qwen3.5"]),
    "laguna": _cuts(_LINES, PATTERNS["qwen2"]),
    "jais-2": _cuts(uncased(_THREE_DIGITS, spaces=_JAIS2_SPACES)),
    "minicpm5": _whole(_cuts(_THREE_DIGITS, uncased(_DIGITS))),
    "k2-horizon": _cuts(uncased(_THREE_DIGITS, letter="[\\p{L}\\p{M}\u200c\u200d]")),
    "seed-coder": _cuts(f"{_SUFFIX}|{_WORD}|{_DIGIT}|{_SYMBOLS}|{SPACES}"),
    "ufakzeka": _cuts(rf"{_WORD}|{_DIGIT}|{_SYMBOLS}[\r\n]*|{SPACES}"),
    "exaone-moe": _cuts(rf"{_SUFFIX}|{_EXAONE_PHRASE}|{_DIGIT}|{_SYMBOLS}[\r\n/]?|{SPACES}"),
    # GPT-4o and its kin
    "gpt-4o llama4 kanana2 talkie minimax-m2": _GPT4O,
    "inkling2 granite-embed-multi-97m": _whole(_GPT4O),
    "tekken pixtral": _whole(_cuts(cased(_words_by_ascii_case(""), _DIGIT)), add_bos=True),
    "tekken-num3": _whole(_cuts(cased(_words_by_ascii_case(""), _THOUSANDS)), add_bos=True),
    "kimi-k2": PreTokenizer((PATTERNS["kimi"],), ids_are_ranks=True),
    "tiny_aya cohere2moe": _cuts(r"\d{1,3}(?=(?:\d{3})*\b)", PATTERNS["o200k"]),
    "youtu": _whole(_cuts(_YOUTU_SCRIPTS, cased(cased_words(), _DIGIT))),
    "flint": _cuts(_THREE_DIGITS, f"[{_HAN_AND_KANA}]+", rf"{cased_words()}| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}"),
    "raon": PreTokenizer((cased(_RAON_PHRASE, _THOUSANDS),), nfc=True),
    # DeepSeek and its kin
    "deepseek-llm": _cuts(
        r"[\r\n]", rf"\s?{_DEEPSEEK_LETTER}+", rf"\s?{_DEEPSEEK_SYMBOL}+", r"\s+\z", _DEEPSEEK_CJK, _DIGITS
    ),
    "deepseek-coder": _cuts(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_CJK, _DIGIT),
    "deepseek-v3 hunyuan-dense hy_v4 joyai-llm": _cuts(_THREE_DIGITS, f"[{_HAN_AND_KANA}]+", _DEEPSEEK3),
    "spark2_5": _cuts(_THREE_DIGITS, f"[{_HAN_AND_KANA}]+", rf"{_DEEPSEEK3_WORDS}|[\r\n]|\s+(?!\S)|\s+", _DIGIT),
    "afmoe": _cuts(_THOUSANDS, _AFMOE_SCRIPTS, _DEEPSEEK3),
    # Words may hold spaces or digits
    "bloom poro-chat gpt3-finnish": _cuts(_BLOOM),
    "viking": _cuts(_BLOOM, _DIGIT),
    "superbpe": _cuts(_DIGITS, r"[0-9]{1,3}(?=(?:[0-9]{3})*(?![0-9]))"),
    "zonos3": _cuts(r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"),
    # BPE on characters
    "gemma4 granite-embed-multi-311m": replace(_CHARACTERS, add_bos=True),
    "sarvam-moe domyn-small": _CHARACTERS,
}
PRE_TOKENIZERS = {name: row for names, row in _ROWS.items() for name in names.split()}

# llama.cpp knows these too, and does more for them than cut the text.
REFUSED = {
    "mmbert": "puts a space before every line",
    "nemotron-3.5-embed": "removes characters from the text first",
    "soprano": "rewrites case and spaces first",
    "whitespace": "drops the spaces between words",
}
