"""The families that `family=` can name, and the vocabulary sizes that give one away. Mistral's are in mistral/."""

from hfload.config import AddedToken
from hfload.families.family import Family, bundled_template


def _numbered(*tokens: str | AddedToken) -> dict[str | AddedToken, int]:
    """Give the tokens the offsets 0, 1, 2 and so on."""
    return {token: offset for offset, token in enumerate(tokens)}


_LLAMA2 = Family(
    name="llama2",
    legacy=True,
    bos_token="<s>",
    eos_token="</s>",
    prefix_tokens=("<s>",),
    chat_template=bundled_template("llama2"),
)

_LLAMA3 = Family(
    name="llama3",
    pattern="llama3",
    appended_tokens={
        "<|begin_of_text|>": 0,
        "<|end_of_text|>": 1,
        "<|finetune_right_pad_id|>": 4,
        "<|start_header_id|>": 6,
        "<|end_header_id|>": 7,
        "<|eom_id|>": 8,
        "<|eot_id|>": 9,
        "<|python_tag|>": 10,
    },
    reserved_ids=256,
    bos_token="<|begin_of_text|>",
    eos_token="<|end_of_text|>",
    pad_token="<|finetune_right_pad_id|>",
    stop_tokens=("<|eot_id|>", "<|eom_id|>"),
    prefix_tokens=("<|begin_of_text|>",),
    chat_template=bundled_template("llama3"),
)

_LLAMA4 = Family(
    name="llama4",
    pattern="o200k",
    appended_tokens={
        "<|begin_of_text|>": 0,
        "<|end_of_text|>": 1,
        "<|fim_prefix|>": 2,
        "<|fim_middle|>": 3,
        "<|fim_suffix|>": 4,
        "<|header_start|>": 5,
        "<|header_end|>": 6,
        "<|eom|>": 7,
        "<|eot|>": 8,
        "<|step|>": 9,
        "<|python_start|>": 16,
        "<|python_end|>": 17,
        "<|finetune_right_pad|>": 18,
        "<|image_start|>": 80,
        "<|image_end|>": 81,
        "<|tile_x_separator|>": 84,
        "<|tile_y_separator|>": 85,
        "<|image|>": 90,
        "<|patch|>": 92,
    },
    reserved_ids=2048,
    bos_token="<|begin_of_text|>",
    eos_token="<|end_of_text|>",
    pad_token="<|finetune_right_pad|>",
    stop_tokens=("<|eot|>", "<|eom|>"),
    prefix_tokens=("<|begin_of_text|>",),
    chat_template=bundled_template("llama4"),
)

_GEMMA = Family(
    name="gemma",
    special_tokens=("<start_of_turn>", "<end_of_turn>"),
    bos_token="<bos>",
    eos_token="<eos>",
    pad_token="<pad>",
    prefix_tokens=("<bos>",),
    chat_template=bundled_template("gemma"),
)

_PHI3 = Family(
    name="phi3",
    legacy=True,
    appended_tokens=_numbered(
        "<|endoftext|>",
        AddedToken("<|assistant|>", rstrip=True),
        AddedToken("<|placeholder1|>", rstrip=True),
        AddedToken("<|placeholder2|>", rstrip=True),
        AddedToken("<|placeholder3|>", rstrip=True),
        AddedToken("<|placeholder4|>", rstrip=True),
        AddedToken("<|system|>", rstrip=True),
        AddedToken("<|end|>", rstrip=True),
        AddedToken("<|placeholder5|>", rstrip=True),
        AddedToken("<|placeholder6|>", rstrip=True),
        AddedToken("<|user|>", rstrip=True),
    ),
    bos_token="<s>",
    eos_token="<|endoftext|>",
    pad_token="<|endoftext|>",
    chat_template=bundled_template("phi3"),
)

_QWEN = Family(
    name="qwen",
    pattern="qwen2",
    nfc=True,
    appended_tokens=_numbered("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    reserved_ids=208,
    reserved_name="<|extra_{}|>",
    eos_token="<|endoftext|>",
)

_GLM_MASKS = ("[MASK]", "[gMASK]", "[sMASK]")
_GLM_ROLES = ("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>")
_GLM_MEDIA = ("<|begin_of_image|>", "<|end_of_image|>", "<|begin_of_video|>", "<|end_of_video|>")

_GLM4 = Family(
    name="glm4",
    pattern="llama3",
    appended_tokens=_numbered("<|endoftext|>", *_GLM_MASKS, "<sop>", "<eop>", *_GLM_ROLES, *_GLM_MEDIA),
    eos_token="<|endoftext|>",
    prefix_tokens=("[gMASK]", "<sop>"),
)

_CHATGLM3 = Family(
    name="chatglm3",
    appended_tokens=_numbered(
        *_GLM_MASKS,
        AddedToken("sop", single_word=True),
        AddedToken("eop", single_word=True),  # or it would be found in "people"
        *_GLM_ROLES,
    ),
    prefix_tokens=("[gMASK]", "sop"),
)

_KIMI = Family(name="kimi", pattern="kimi")
_CL100K = Family(name="cl100k", pattern="llama3")
_O200K = Family(name="o200k", pattern="o200k")

# Mistral's files that get no chat format: a tekken.json of a version that is not known here, and a SentencePiece model
# whose name gives no known version. `elsewhere.py` recognises them by these families.
TEKKEN = Family(name="tekken", prefix_tokens=("<s>",))
UNVERSIONED_MISTRAL = Family(name="mistral", bos_token="<s>", eos_token="</s>")

_ALL = (_LLAMA2, _LLAMA3, _LLAMA4, _GEMMA, _PHI3, _QWEN, _GLM4, _CHATGLM3, _KIMI, _CL100K, _O200K)
FAMILIES = {family.name: family for family in _ALL}

# Vocabularies that need no `family=`, by their format and their number of tokens: each belongs to one family.
BY_SIZE = {
    ("ranks", 128_000): _LLAMA3,
    ("ranks", 200_000): _LLAMA4,
    ("ranks", 151_643): _QWEN,
    ("ranks", 151_329): _GLM4,
    ("ranks", 163_584): _KIMI,
    ("ranks", 100_256): _CL100K,
    ("ranks", 199_998): _O200K,
    ("sentencepiece", 64_789): _CHATGLM3,
}
