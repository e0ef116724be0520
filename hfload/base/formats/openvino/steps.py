r"""Turn the steps that a graph takes on a text back into tokenizer.json's normalizers and pre-tokenizers.

The converter writes most of the original's steps as regular expressions, and some only roughly. Where an expression
is its known spelling of a step, we restore that step, since the model was trained with it:

    replace " " by "▁", then "(^)([^▁])" by "▁$2"    ->  Metaspace
    split at "\p{P}"                                 ->  Punctuation, which also splits at + and $

Any other expression is taken as it stands.
"""

import re
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field

from hfload.base.formats.assemble import BYTES, MARK_SPACES, PREPEND_MARK, metaspace, piece_decoders, replacing, split
from hfload.base.formats.openvino.graph import Graph, Layer
from hfload.base.formats.patterns import PATTERNS
from hfload.base.pipeline import Step
from hfload.base.spelling import SPACE_MARK
from hfload.errors import show

_SPLIT_PATTERN_INPUT = 5
_CHARACTER_MAP_INPUTS = (3, 4)  # it comes last, after an optional input that marks the special tokens
_GROUP_REFERENCE = re.compile(r"[$\\](\d)")  # $1, or in older exports \1


def _strip(*, left: bool, right: bool) -> Step:
    return {"type": "Strip", "strip_left": left, "strip_right": right}


def _bert(switch: str) -> Step:
    """BERT's normalizer, with one of its four parts switched on."""
    switches = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    return {"type": "BertNormalizer", **switches, switch: True}


# --- The converter's spellings of normalizers, as (pattern, replacement) ---

_NORMALIZERS: dict[tuple[str, str], Step] = {
    (" ", SPACE_MARK): MARK_SPACES,
    (r"(?:^)([\s\S])", "▁$1"): PREPEND_MARK,  # Llama 2
    (r"(^)(.+)", "▁$2"): PREPEND_MARK,
    (r"([\x00-\x08\x0B\x0C\x0E-\x1F\x7F-\x9F\p{Cf}])", ""): _bert("clean_text"),
    (r"([\x00-\x08\x0B\x0C\x0E-\x1F\x7F-\x9F])", ""): _bert("clean_text"),
    (r"([\p{Han}])", " $1 "): _bert("handle_chinese_chars"),
    (r"^\s*", ""): _strip(left=True, right=False),
    (r"\s*$", ""): _strip(left=False, right=True),
    (r"^\s*|\s*$", ""): _strip(left=True, right=True),
}
_DROP_ACCENTS = (r"\p{Mn}", "")

# A space in front of the text, and of every stretch of it that follows an added token: Metaspace's "always".
_PREFIX_ALWAYS = ((r"(^)([^▁])", "▁$2"), (r"^(\S)", " $1"))
# A space in front of the whole text only: Metaspace's "first", which Mistral v0.3 has.
_PREFIX_FIRST = ((r"(^)([^ ])", "▁$2"), (r"^([^ ])", " $1"))
# The same, unless the text starts with one of the added tokens, which the pattern lists.
_PREFIX_FIRST_UNLESS_TOKEN = re.compile(r"\(\^\)\(\(\?!.*\| \|\$\)\|\(\?=\[\\r\\n\\t\\f\\v\]\)\)", re.DOTALL)

# --- The converter's spellings of pre-tokenizers ---

_BEHAVIORS = {
    "remove": "Removed",
    "isolate": "Isolated",
    "contiguous": "Contiguous",
    "mergedwithprevious": "MergedWithPrevious",
    "mergedwithnext": "MergedWithNext",
    "merge_with_previous": "MergedWithPrevious",
    "merge_with_next": "MergedWithNext",
}
_GPT2 = PATTERNS["gpt2"]
# The converter of 2024 had no lookahead. It left it out of GPT-2's pattern, and wrote a stand-in in Qwen2's.
_LOOKAHEAD = r"(?!\S)"
_LOOKAHEAD_STAND_IN = r"(?:$|[^\S])"
_GPT2_WITHOUT_LOOKAHEAD = _GPT2.replace(rf"|\s+{_LOOKAHEAD}", "")
_DIGITS = r"\p{Nd}|\p{Nl}|\p{No}"
_DIGITS_THEN_GPT2 = _GPT2.replace(r" ?\p{N}+", r"\p{N}")  # SmolLM2's two steps, written as one
_PUNCTUATION = r"\p{P}"
_BERT_PUNCTUATION = (
    r"[!-/]|[:-@]|[\[-`]|[{-~]|[\p{P}]|[\x{4E00}-\x{9FFF}]|[\x{3400}-\x{4DBF}]|[\x{20000}-\x{2A6DF}]"
    r"|[\x{2A700}-\x{2B73F}]|[\x{2B740}-\x{2B81F}]|[\x{2B820}-\x{2CEAF}]|[\x{F900}-\x{FAFF}]|[\x{2F800}-\x{2FA1F}]"
)
# The converter joins splits that follow each other with "|", which is not the same: "a  1" then loses its token for
# two spaces. These are the runs of splits that we can tell at the start of such a pattern.
_JOINED_SPLITS = (
    (_DIGITS,),  # SmolLM2, StarCoder 2
    (r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"),  # DeepSeek V3
)


@dataclass
class TextSteps:
    """What happens to a text before the model sees it.

    `prefix` is Metaspace's word for where a space is put in front: "always", "first" or "never".
    """

    normalizers: list[Step] = field(default_factory=list)
    splits: list[Step] = field(default_factory=list)
    prefix: str = "never"

    @property
    def marks_spaces(self) -> bool:
        """Whether the vocabulary writes a space as ▁."""
        return MARK_SPACES in self.normalizers

    @property
    def adds_space(self) -> bool:
        """Whether a text gets a space in front, which decoding takes off again."""
        return self.prefix != "never" or PREPEND_MARK in self.normalizers


def read_steps(graph: Graph, layers: Iterable[Layer]) -> TextSteps:
    """Translate the layers that normalize and split. Those that find added tokens are left to tokens.py.

    Raises:
        FileError: A step has no counterpart in tokenizer.json.
    """
    steps = TextSteps()
    for layer in layers:
        if layer.type == "RegexSplit":
            _add_split(graph, layer, steps)
        elif layer.type == "BytesToChars":
            continue  # models.py tells byte-level vocabularies, since most have no such layer
        elif steps.splits:
            raise graph.unknown(layer, "changes the text after it was split")
        elif layer.type == "RegexNormalization":
            _add_replacement(graph, layer, steps)
        else:
            steps.normalizers += _unicode_normalizers(graph, layer)
    return steps


def _add_replacement(graph: Graph, layer: Layer, steps: TextSteps) -> None:
    pattern = graph.text(layer, len(layer.inputs) - 2)
    content = graph.text(layer, len(layer.inputs) - 1)
    spelling = (pattern, _GROUP_REFERENCE.sub(r"$\1", content))
    if spelling in _PREFIX_ALWAYS:
        steps.prefix = "always"
    elif spelling in _PREFIX_FIRST or (_PREFIX_FIRST_UNLESS_TOKEN.fullmatch(pattern) and content == "▁$2"):
        steps.prefix = "first"
    elif layer.settings.get("global_replace") == "false":
        raise graph.unknown(layer, f"has global_replace='false' for {show(pattern)}")
    elif spelling in _NORMALIZERS:
        steps.normalizers.append(_NORMALIZERS[spelling])
    elif spelling == _DROP_ACCENTS and {"type": "NFD"} in steps.normalizers:
        steps.normalizers.append(_bert("strip_accents"))
    elif _GROUP_REFERENCE.search(content):
        raise graph.unknown(layer, f"replaces {show(pattern)} by {show(content)}, which refers to a group")
    else:
        steps.normalizers.append(replacing(pattern, content))


def _unicode_normalizers(graph: Graph, layer: Layer) -> list[Step]:
    """A NormalizeUnicode, CaseFold or CharsMapNormalization layer. The last may do the work of several steps."""
    normalizers: list[Step] = []
    last_input = len(layer.inputs) - 1
    if last_input in _CHARACTER_MAP_INPUTS and graph.source(layer, last_input).type == "Const":
        character_map = b64encode(graph.data(layer, last_input)).decode()
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": character_map})
    form = layer.settings.get("normalization_form", "")
    if form not in ("", "identity"):
        normalizers.append({"type": form.upper()})
    if layer.type == "CaseFold" or layer.is_on("case_fold"):
        normalizers.append({"type": "Lowercase"})
    if layer.is_on("remove_extra_whitespaces"):
        normalizers += [_strip(left=True, right=True), replacing(" {2,}", " ")]
    return normalizers


def split_pattern(graph: Graph, layer: Layer) -> str:
    """The pattern of a layer that splits. It follows the text, and any input that marks the added tokens in it."""
    if graph.source(layer, _SPLIT_PATTERN_INPUT).type == "Const":
        return graph.text(layer, _SPLIT_PATTERN_INPUT)
    return graph.text(layer, _SPLIT_PATTERN_INPUT + 1)


def _add_split(graph: Graph, layer: Layer, steps: TextSteps) -> None:
    pattern = split_pattern(graph, layer)
    behaviour = layer.settings.get("behaviour", "remove")
    if behaviour not in _BEHAVIORS:
        raise graph.unknown(layer, f"has the unknown setting behaviour={show(behaviour)}")
    behavior = _BEHAVIORS[behaviour]
    if behavior == "Contiguous" and pattern.endswith("+"):
        behavior = "Isolated"  # so OpenVINO reads it, and so the converter writes a rank file's pattern

    if layer.is_on("invert"):
        steps.splits.append(split(pattern, behavior, invert=True))
    elif pattern == _PUNCTUATION:
        steps.splits.append({"type": "Punctuation", "behavior": behavior})
    elif behavior != "Isolated":
        steps.splits.append(split(pattern, behavior))
    elif pattern == _BERT_PUNCTUATION and steps.splits == [split(r"\s+", "Removed")]:
        steps.splits = [{"type": "BertPreTokenizer"}]
        if _bert("handle_chinese_chars") not in steps.normalizers:
            steps.normalizers.append(_bert("handle_chinese_chars"))
    else:
        steps.splits += [split(original) for original in _original_patterns(pattern)]


def _original_patterns(pattern: str) -> list[str]:
    """The patterns that the converter made this one from, in order."""
    if pattern == _GPT2_WITHOUT_LOOKAHEAD:
        return [_GPT2]
    if pattern == _DIGITS_THEN_GPT2:
        return [_DIGITS, _GPT2]
    for run in _JOINED_SPLITS:
        start = "|".join(run) + "|"
        if pattern.startswith(start):
            return [*run, *_original_patterns(pattern.removeprefix(start))]
    return [pattern.replace(_LOOKAHEAD_STAND_IN, _LOOKAHEAD)]


# --- Putting the steps together, for each way in which a vocabulary spells its tokens ---


def with_byte_level(steps: TextSteps) -> TextSteps:
    """Add the step that spells bytes as letters. GPT-2's pattern and the prefix space were parts of that step."""
    byte_level = BYTES | {"add_prefix_space": steps.prefix != "never"}
    splits = list(steps.splits)
    if split(_GPT2) in splits:
        splits[splits.index(split(_GPT2))] = byte_level | {"use_regex": True}
    else:
        splits.append(byte_level)
    return TextSteps(steps.normalizers, splits)


def with_metaspace(steps: TextSteps, *, legacy: bool) -> TextSteps:
    """Gather marking spaces, the prefix and the split at ▁ into the one step that they came from.

    Converters before 2026 write Metaspace's "first" as they write "always". For models of Llama's kind, which do not
    split, `legacy` tells the two apart: it says whether text after an added token gets the prefix too.
    """
    if steps.prefix == "never":
        return steps
    normalizers = [normalizer for normalizer in steps.normalizers if normalizer != MARK_SPACES]
    splits = [step for step in steps.splits if step != split(SPACE_MARK, "MergedWithNext")]
    splits_words = splits != steps.splits
    scheme = steps.prefix if legacy or splits_words else "first"
    return TextSteps(normalizers, [metaspace(scheme, splits_words=splits_words), *splits])


def decoders(steps: TextSteps, model: Step) -> list[Step]:
    """The steps that turn tokens back into text, for a vocabulary that is not byte-level.

    They undo the encoder's, so the detokenizer's graph is not needed. Its cleaning of spaces before punctuation is
    no part of decoding in hfload.
    """
    if model["type"] == "WordPiece":
        return [{"type": "WordPiece", "prefix": model["continuing_subword_prefix"], "cleanup": True}]
    if model.get("end_of_word_suffix"):
        return [{"type": "BPEDecoder", "suffix": model["end_of_word_suffix"]}]
    return piece_decoders(
        adds_space=steps.adds_space, marks_spaces=steps.marks_spaces, byte_fallback=model["byte_fallback"]
    )
