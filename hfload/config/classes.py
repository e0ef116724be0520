"""What transformers' tokenizer classes assume when no file says otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class TokenizerClass:
    names: tuple[str, ...]  # class names without "Tokenizer" or "TokenizerFast", and model types; lower case
    tokens: Mapping[str, str] = field(default_factory=dict)
    prefix: tuple[str, ...] = ()  # what surrounds a text: fields of `Config`, or tokens
    suffix: tuple[str, ...] = ()
    middle: tuple[str, ...] | None = None  # between the texts of a pair; None: suffix, then prefix
    pipeline: str | None = None  # for vocab.json or vocab.txt, which hold none
    token_types: bool = False


def _tokens(**tokens: str) -> dict[str, str]:
    return {f"{name}_token": token for name, token in tokens.items()}


_END = "<|endoftext|>"
_GPT2 = _tokens(bos=_END, eos=_END, unk=_END)
_QWEN = _tokens(eos=_END, unk=_END, pad=_END)
_PIECES = _tokens(bos="<s>", eos="</s>", unk="<unk>")
_ROBERTA = _PIECES | _tokens(cls="<s>", sep="</s>", pad="<pad>", mask="<mask>")
_BERT = _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_BOS, _EOS, _CLS, _SEP = ("bos_token",), ("eos_token",), ("cls_token",), ("sep_token",)

CLASSES = (
    TokenizerClass(("llama", "codellama", "mistral", "mixtral", "internlm", "internlm2"), _PIECES, _BOS),
    TokenizerClass(
        ("gemma", "gemma2", "gemma3", "gemma3_text"),
        _tokens(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>"),
        _BOS,
    ),
    TokenizerClass(("t5", "mt5"), _tokens(eos="</s>", unk="<unk>", pad="<pad>"), suffix=_EOS),
    TokenizerClass(("qwen3_5", "qwen3_5_moe"), _QWEN, pipeline="qwen3.5"),
    TokenizerClass(
        ("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "qwen3", "qwen3_moe", "qwen3_vl"), _QWEN, pipeline="qwen2"
    ),
    TokenizerClass(("gpt2", "gptj", "gpt_neo", "gpt_bigcode", "codegen", "opt"), _GPT2, pipeline="gpt2"),
    TokenizerClass(("gptneox", "gpt_neox"), _GPT2 | _tokens(pad="<|padding|>"), pipeline="gpt-neox"),
    TokenizerClass(("whisper",), _GPT2, ("<|startoftranscript|>", "<|notimestamps|>"), _EOS, (), "gpt2"),
    TokenizerClass(("roberta", "bart", "longformer", "led", "mvp"), _ROBERTA, _CLS, _SEP, _SEP + _SEP, "gpt2"),
    TokenizerClass(("deberta",), _BERT, _CLS, _SEP, _SEP, "gpt2", token_types=True),
    TokenizerClass(("clip",), _QWEN | _tokens(bos="<|startoftext|>"), _BOS, _EOS, _EOS + _EOS, "clip"),
    TokenizerClass(
        ("bert", "electra", "mobilebert", "squeezebert", "convbert", "layoutlm", "ernie", "lxmert"),
        *(_BERT, _CLS, _SEP, _SEP, "bert"),
        token_types=True,
    ),
    TokenizerClass(("distilbert",), _BERT, _CLS, _SEP, _SEP, "bert"),
    TokenizerClass(("mpnet",), _ROBERTA | _tokens(unk="[UNK]"), _CLS, _SEP, _SEP + _SEP, "bert"),
    TokenizerClass(("debertav2", "deberta-v2"), _BERT, _CLS, _SEP, _SEP, token_types=True),
    # These renumber or pre-process their SentencePiece model in Python, so that file alone gives other ids.
    TokenizerClass(
        ("xlmroberta", "xlm-roberta", "camembert", "mbart", "mbart50", "nllb", "bartpho", "plbart"),
        _ROBERTA,
        pipeline="own code",
    ),
    TokenizerClass(
        ("m2m100", "m2m_100", "marian", "xglm", "pegasus", "albert", "xlnet", "seamlessm4t", "siglip", "speech2text"),
        pipeline="own code",
    ),
)
UNKNOWN = TokenizerClass(())
_BY_NAME = {name: row for row in CLASSES for name in row.names}


def class_of(tokenizer_class: str | None, model_type: str | None) -> TokenizerClass:
    """The declared class decides; the model's type stands in only where none is declared."""
    name = tokenizer_class.lower().removesuffix("fast").removesuffix("tokenizer") if tokenizer_class else model_type
    return _BY_NAME.get(name or "", UNKNOWN)
