"""Export the tiny vocabularies in fixtures/ with OpenVINO's converter, into fixtures/openvino-exports/.

    python scripts/make_openvino_fixtures.py [KIND ...]

The converter's graphs differ between its releases, so a folder is named for the installed one: bytes-2026.4. Beside the
four files of an export, expected.json has what the original tokenizer and OpenVINO make of some texts. The folders in
the repository come from these runs, each with `sentencepiece`, `tiktoken`, `protobuf` and `jinja2` installed too:

    openvino-tokenizers 2026.4.1.0, transformers 5.27.1     bytes bytes-gpt2 pieces-converted pieces-whole
                                                            unigram wordpiece
    openvino-tokenizers 2024.6.0.0, transformers 4.46.3     bytes-gpt2 pieces-converted pieces-whole
    openvino-tokenizers 2024.2.0.0, transformers 4.41.2     bytes-gpt2 bytes-qwen2 pieces-whole wordpiece
"""

import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
TEXTS = [
    "Hi there! What is the weather in Paris?",
    "It's 12345, isn't it",
    "    Indented lines,\n\n  café, naïve, 你好 and a smile 🙂  ",
    '{"name": "weather", "arguments": {"city": "Paris"}}',
    "a  1\ttab",
]


def turn_telemetry_off(home):
    """Newer releases read the variable. Older ones read only this file, which we keep out of the real home."""
    (home / "intel").mkdir()
    (home / "intel/openvino_telemetry").write_text("0")
    os.environ.update(HOME=str(home), OPENVINO_TELEMETRY_OPTOUT="1")


def pretrained(name, **options):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(FIXTURES / name, **options)


def qwen2():
    """The vocab.json fixture with Qwen2's steps."""
    from transformers import Qwen2TokenizerFast

    return Qwen2TokenizerFast.from_pretrained(FIXTURES / "vocab-merges")


def whole_pieces():
    """A tokenizer that runs the SentencePiece library, so that the converter stores the model whole."""
    if version("transformers").startswith("4"):
        return pretrained("sentencepiece", use_fast=False)
    from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

    class WithBos(SentencePieceBackend):
        def build_inputs_with_special_tokens(self, ids, second_ids=None):
            return [self.bos_token_id, *ids]

    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return WithBos.from_pretrained(FIXTURES / "sentencepiece", **named)


def unigram():
    """The Unigram fixture with T5's steps."""
    from sentencepiece import SentencePieceProcessor
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    model = SentencePieceProcessor(model_file=str(FIXTURES / "sentencepiece-bare/tokenizer.model"))
    pieces = [(model.id_to_piece(id), model.get_score(id)) for id in range(len(model))]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=model.unk_id()))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <eos>", pair="$A <eos> $B <eos>", special_tokens=[("<eos>", model.eos_id())]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>", unk_token="<unk>", pad_token="<pad>")


ORIGINALS = {
    "bytes": lambda: pretrained("tokenizer-json"),
    "bytes-gpt2": lambda: pretrained("vocab-merges"),
    "bytes-qwen2": qwen2,
    "pieces-converted": lambda: pretrained("sentencepiece"),
    "pieces-whole": whole_pieces,
    "unigram": unigram,
    "wordpiece": lambda: pretrained("wordpiece"),
}


def export(original, folder):
    import openvino
    from openvino_tokenizers import convert_tokenizer

    options = {"add_special_tokens": True, "skip_special_tokens": True}
    try:
        graphs = convert_tokenizer(original, with_detokenizer=True, **options)
    except NotImplementedError:  # older releases have no detokenizer for WordPiece
        graphs = [convert_tokenizer(original, **options)]
    for name, graph in zip(("tokenizer", "detokenizer"), graphs, strict=False):
        openvino.save_model(graph, folder / f"openvino_{name}.xml")


def expected(original, folder):
    import openvino

    compiled = openvino.compile_model(folder / "openvino_tokenizer.xml", "CPU")
    added = original.added_tokens_decoder.values()
    cases = []
    for text in [*TEXTS, *(f"Hi {token.content} there{token.content}" for token in added)]:
        ids = original(text)["input_ids"]
        decoded = original.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if not original.is_fast:  # these misplace spaces when they decode; the model itself loses nothing
            decoded = text if text in TEXTS else None
        by_openvino = compiled([text])["input_ids"][0].tolist()
        cases.append({"text": text, "ids": ids, "openvino_ids": by_openvino, "decoded": decoded})
    return cases


def main(kinds):
    release = ".".join(version("openvino-tokenizers").split(".")[:2])
    for kind in kinds:
        folder = FIXTURES / "openvino-exports" / f"{kind}-{release}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        original = ORIGINALS[kind]()
        export(original, folder)
        lines = [json.dumps(case, ensure_ascii=False) for case in expected(original, folder)]
        (folder / "expected.json").write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        turn_telemetry_off(Path(home))
        main(sys.argv[1:] or ORIGINALS)
