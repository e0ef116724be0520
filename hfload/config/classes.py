"""What transformers' tokenizer classes do beyond their files: one row of data for each class.

A tokenizer.json is used as written. The older files hold only tokens, and the class supplies the rest. Where a row can
say what that is, hfload follows it; a class that does more has `own_code`, and needs its tokenizer.json.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TokenizerClass:
    """One class, or several that behave alike. A token is its text, or a field of `Config` such as "bos_token"."""

    names: str = ""  # in lower case and without "Tokenizer" or "TokenizerFast", with spaces between them
    model_types: str = ""  # those that get this class when none is declared, besides `names`
    overrules: str | None = None  # a class that files of these model types declare by mistake
    tokens: Mapping[str, str] = field(default_factory=dict)  # the named tokens
    prefix: tuple[str, ...] = ()  # before a text
    suffix: tuple[str, ...] = ()  # after it
    middle: tuple[str, ...] | None = None  # between the texts of a pair; None: suffix, then prefix
    token_types: bool = False  # the second text of a pair has type 1
    hides_token_types: bool = False  # a call does not return them. transformers 5 uses such a class only if declared
    padding_side: str = "right"
    pad_token_type_id: int = 0
    pipeline: str | None = None  # how it reads vocab.json or vocab.txt: a split pattern's name, "clip" or "bert"
    nfc: bool = False
    sentinels: int = 0  # how many of T5's <extra_id_N> follow the file's tokens, unless `extra_ids` says
    own_code: str | None = None  # what it does with those files that no row can say
    refused_options: tuple[str, ...] = ()  # switches in tokenizer_config.json that bring such code in
    frame_options: tuple[str, ...] = ()  # keys there that change what goes around a text, and are not followed
    beyond_json: str | None = None  # what it does even on top of a tokenizer.json


def _tokens(**tokens: str) -> dict[str, str]:
    return {f"{name}_token": token for name, token in tokens.items()}


_BOS = ("bos_token",)
_EOS = ("eos_token",)
_CLS = ("cls_token",)
_SEP = ("sep_token",)
_END = "<|endoftext|>"
_GPT2_TOKENS = _tokens(bos=_END, eos=_END, unk=_END)
_QWEN_TOKENS = _tokens(eos=_END, unk=_END, pad=_END)
_PIECE_TOKENS = _tokens(bos="<s>", eos="</s>", unk="<unk>")
_GEMMA_TOKENS = _tokens(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")
_ROBERTA_TOKENS = _PIECE_TOKENS | _tokens(cls="<s>", sep="</s>", pad="<pad>", mask="<mask>")
_BERT_TOKENS = _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")

BERT = TokenizerClass(tokens=_BERT_TOKENS, prefix=_CLS, suffix=_SEP, middle=_SEP, token_types=True, pipeline="bert")
_ROBERTA = TokenizerClass(tokens=_ROBERTA_TOKENS, prefix=_CLS, suffix=_SEP, middle=_SEP + _SEP, pipeline="gpt2")
_RENUMBERS = "renumbers the tokens"
_REWRITES = "rewrites the text first"
_SPLITS = "splits text into words"

_FOR_SENTENCEPIECE = (
    TokenizerClass(
        names="llama codellama",
        model_types="code_llama mistral mixtral idefics idefics2",
        tokens=_PIECE_TOKENS,
        prefix=_BOS,
        padding_side="left",
    ),
    # These come with their models, not with transformers.
    TokenizerClass(names="internlm internlm2 internlm3", tokens=_PIECE_TOKENS, prefix=_BOS),
    TokenizerClass(names="baichuan yi"),
    TokenizerClass(
        names="gemma",
        model_types="gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma shieldgemma2 t5gemma "
        "diffusion_gemma zaya",
        tokens=_GEMMA_TOKENS,
        prefix=_BOS,
        padding_side="left",
    ),
    TokenizerClass(
        names="t5 mt5",
        model_types="longt5 switch_transformers musicgen musicgen_melody",
        tokens=_tokens(eos="</s>", unk="<unk>", pad="<pad>"),
        suffix=_EOS,
        sentinels=100,
    ),
    replace(BERT, names="debertav2 deberta-v2", pipeline=None, refused_options=("do_lower_case", "split_by_punct")),
    TokenizerClass(names="bertgeneration bert-generation", tokens=_PIECE_TOKENS | _tokens(pad="<pad>")),
    TokenizerClass(names="reformer", tokens=_tokens(eos="</s>", unk="<unk>")),
)

_FOR_VOCAB_JSON = (
    TokenizerClass(
        names="qwen3_5",
        model_types="qwen3_5_moe qwen3_5_text qwen3_5_moe_text qwen4 qwen4_exp qwen4_moe qwen4_text qwen4_moe_text",
        overrules="qwen2",
        tokens=_QWEN_TOKENS,
        pipeline="qwen3.5",
        nfc=True,
    ),
    TokenizerClass(
        names="qwen2",
        model_types="qwen2_moe qwen2_vl qwen2_5_vl qwen2_5_omni qwen2_audio qwen3 qwen3_moe qwen3_next qwen3_vl "
        "qwen3_vl_moe qwen3_omni_moe internvl ovis2 audioflamingo3 colqwen2 cosmos3_omni dots3_note fun_asr_nano "
        "hunyuan_vl lighton_ocr llava_onevision1_5 moss_transcribe_diarize qianfan_ocr qwen3_asr vibevoice",
        tokens=_QWEN_TOKENS,
        pipeline="qwen2",
        nfc=True,
    ),
    TokenizerClass(
        names="gpt2 codegen",
        model_types="gptj gpt_neo gpt_bigcode opt phi starcoder2 blip-2 instructblip instructblipvideo",
        tokens=_GPT2_TOKENS,
        pipeline="gpt2",
    ),
    TokenizerClass(
        names="gptneox",
        model_types="gpt_neox mpt olmo olmoe mamba mamba2 falcon_mamba rwkv xlstm",
        tokens=_GPT2_TOKENS | _tokens(pad="<|padding|>"),
        pipeline="gpt2",
        nfc=True,
    ),
    TokenizerClass(
        names="whisper",
        tokens=_GPT2_TOKENS,
        prefix=("<|startoftranscript|>", "<|notimestamps|>"),
        suffix=_EOS,
        middle=(),
        pipeline="gpt2",
        frame_options=("language", "task", "predict_timestamps"),
    ),
    replace(
        _ROBERTA,
        names="roberta bart longformer led mvp luke",
        model_types="bridgetower clap data2vec-text florence2 ibert lilt mega mra roberta-prelayernorm",
    ),
    replace(BERT, names="deberta", pipeline="gpt2"),
    TokenizerClass(
        names="clip",
        model_types="aimv2 clipseg groupvit omdet-turbo oneformer owlv2 owlvit sam3 sam3_video xclip",
        tokens=_QWEN_TOKENS | _tokens(bos="<|startoftext|>"),
        prefix=_BOS,
        suffix=_EOS,
        middle=_EOS + _EOS,
        pipeline="clip",
    ),
)

_FOR_VOCAB_TXT = (
    replace(
        BERT,
        names="bert electra mobilebert squeezebert convbert layoutlm ernie lxmert realm retribert "
        "dprquestionencoder dprcontextencoder",
        model_types="dpr align bark blip bros chinese_clip flava git grounding-dino mm-grounding-dino megatron-bert "
        "nezha nomic_bert qdqbert tvp vilt visual_bert",
    ),
    replace(BERT, names="distilbert", hides_token_types=True),
    replace(_ROBERTA, names="mpnet", tokens=_ROBERTA_TOKENS | _tokens(unk="[UNK]"), pipeline="bert"),
)

_WITH_OWN_CODE = (
    TokenizerClass(
        names="xlmroberta camembert barthez bartpho mluke layoutxlm",
        model_types="xlm-roberta xlm-roberta-xl xmod jina_embeddings_v3 metaclip_2",
        tokens=_ROBERTA_TOKENS,
        own_code=_RENUMBERS,
    ),
    TokenizerClass(
        names="mbart mbart50 nllb plbart",
        model_types="nllb-moe",
        tokens=_ROBERTA_TOKENS,
        own_code=_RENUMBERS,
        frame_options=("src_lang",),
    ),
    TokenizerClass(
        names="m2m100 seamlessm4t",
        model_types="m2m_100 seamless_m4t seamless_m4t_v2",
        own_code=_RENUMBERS,
        frame_options=("src_lang",),
    ),
    TokenizerClass(
        names="marian xglm pegasus speech2text", model_types="pegasus_x speech_to_text", own_code=_RENUMBERS
    ),
    TokenizerClass(names="xlnet cpm", own_code=_REWRITES, padding_side="left", pad_token_type_id=3),
    TokenizerClass(
        names="albert fnet rembert bigbird siglip speecht5 gptsw3 udop nougat clvp tipsv2 videoprism",
        model_types="yoso big_bird gpt-sw3",
        own_code=_REWRITES,
    ),
    TokenizerClass(names="siglip2", own_code=_REWRITES, beyond_json="puts the text in lower case"),
    TokenizerClass(names="roformer", own_code=_SPLITS, beyond_json="splits Chinese into words with jieba"),
    TokenizerClass(
        names="cohere",
        model_types="cohere2 aya_vision",
        tokens=_tokens(cls="<CLS>", sep="<SEP>", mask="<MASK_TOKEN>"),
        own_code=_SPLITS,
        padding_side="left",
    ),
    TokenizerClass(names="bloom", own_code=_SPLITS),
    TokenizerClass(
        names="bertjapanese bertweet phobert biogpt ctrl flaubert fsmt xlm herbert openaigpt blenderbotsmall cpmant "
        "gptneoxjapanese esm rocbert prophetnet",
        model_types="bert-japanese openai-gpt blenderbot-small gpt_neox_japanese roc_bert",
        own_code=_SPLITS,
    ),
    TokenizerClass(
        names="blenderbot funnel splinter tapas layoutlmv2 layoutlmv3 markuplm dprreader",
        own_code="lays its input out in its own way",
    ),
    TokenizerClass(
        names="wav2vec2 wav2vec2ctc wav2vec2phonemectc vits mgpstr",
        model_types="data2vec-audio hubert unispeech unispeech-sat wavlm sew sew-d wav2vec2-bert wav2vec2-conformer "
        "wav2vec2_phoneme mgp-str",
        own_code="spells text in letters or phonemes",
    ),
    TokenizerClass(names="byt5 myt5 canine perceiver dia", own_code="numbers bytes or characters"),
)

CLASSES = (*_FOR_SENTENCEPIECE, *_FOR_VOCAB_JSON, *_FOR_VOCAB_TXT, *_WITH_OWN_CODE)
UNKNOWN = TokenizerClass()
GENERIC = TokenizerClass(names="pretrained tokenizersbackend sentencepiecebackend auto")  # they do only what files say
_BY_NAME = {name: row for row in (*CLASSES, GENERIC) for name in f"{row.names} {row.model_types}".split()}


def class_of(tokenizer_class: str | None, model_type: str | None, architectures: Iterable[str] = ()) -> TokenizerClass:
    """The row for a model, or `UNKNOWN`.

    The declared class decides, unless the model's type overrules it. The type stands in where none is declared, and
    the architecture where there is no type either, as in the oldest BERT checkpoints.
    """
    if tokenizer_class:
        name = tokenizer_class.lower().removesuffix("fast").removesuffix("tokenizer")
        of_type = _BY_NAME.get(model_type or "", UNKNOWN)
        return of_type if of_type.overrules == name else _BY_NAME.get(name, UNKNOWN)
    if model_type:
        return _BY_NAME.get(model_type, UNKNOWN)
    for architecture in architectures:
        name = architecture.partition("For")[0].removesuffix("Model").removesuffix("LMHead")  # BertForMaskedLM
        if name.lower() in _BY_NAME:
            return _BY_NAME[name.lower()]
    return UNKNOWN
