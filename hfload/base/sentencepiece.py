"""SentencePiece models, through the `sentencepiece` library."""

import os
from pathlib import Path
from typing import Any, Self

from hfload.base.added import SpecialTokens
from hfload.base.engine import Engine
from hfload.base.formats import protobuf
from hfload.base.formats.contents import PieceModel
from hfload.base.protocol import AllowedSpecial
from hfload.base.spelling import from_piece
from hfload.config import AddedToken
from hfload.errors import FileError
from hfload.memo import Table
from hfload.sources.reading import REFETCH


class SentencePieceTokenizer(Engine):
    """A base tokenizer for a SentencePiece model. Its control pieces, such as <s>, are special tokens.

        >>> base = hfload.SentencePieceTokenizer("fixtures/sentencepiece/tokenizer.model")
        >>> [base.id_to_token(id) for id in base.encode("the", add_bos=True)]
        ['<s>', '▁the']

    Args:
        path: The file, often called tokenizer.model.
        special_tokens: More special tokens, as a mapping of text to id.
        legacy: Give text that follows an added token the prefix space too.
        add_prefix_space: Whether a text gets a space in front. By default, as the model says.
        trim_leading_whitespace: Leave that space off the start of every text, for texts that continue another.

    Raises:
        FileError: The file cannot be read, or is no whole SentencePiece model.
    """

    name = "sentencepiece"
    may_fold_into_special = True
    _native = ("_processors",)

    def __init__(
        self,
        path: str | os.PathLike[str] | PieceModel,
        *,
        special_tokens: SpecialTokens = (),
        legacy: bool = True,
        add_prefix_space: bool | None = None,
        trim_leading_whitespace: bool = False,
    ) -> None:
        contents = path if isinstance(path, PieceModel) else PieceModel.from_file(Path(path))
        self.file = contents.file
        self.model = contents.data
        self.legacy = legacy
        self.trim_leading_whitespace = trim_leading_whitespace
        try:
            layout = protobuf.read_model(self.model)
            if add_prefix_space is None:
                add_prefix_space = bool(layout.normalizer_spec.get(protobuf.ADD_DUMMY_PREFIX, True))
            self.adds_prefix_space = add_prefix_space
            self.strips_first_space = add_prefix_space
            self._open()
            own = [self.processor.id_to_piece(id) for id in layout.ids_of(protobuf.UNKNOWN, protobuf.CONTROL)]
        except (ValueError, RuntimeError, OSError) as error:
            raise FileError(f"{self.file}: is a cut-off or damaged SentencePiece model ({error}); {REFETCH}") from None
        self.trainer_spec = layout.trainer_spec
        self.normalizer_spec = layout.normalizer_spec
        self.base_size = len(layout.pieces)
        self.bos_id = _id_or_none(self.processor.bos_id())
        self.eos_id = _id_or_none(self.processor.eos_id())
        self.unk_id = _id_or_none(self.processor.unk_id())
        self.pad_id = _id_or_none(self.processor.pad_id())
        self._register(special_tokens)
        self._register(contents.added_tokens)
        self._register(own)

    def _open(self) -> None:
        import sentencepiece

        model = self.model

        def build(prefix: bool) -> Any:
            return sentencepiece.SentencePieceProcessor(model_proto=protobuf.with_dummy_prefix(model, prefix))

        self._processors = Table(build)  # by whether it adds the prefix space; most models need only one

    def with_legacy(self, legacy: bool) -> Self:
        """A new engine with this `legacy`, which may depend on a family that only the vocabulary reveals."""
        engine = self._copy()
        engine.legacy = legacy
        return engine

    @property
    def processor(self) -> Any:
        """The library's own object."""
        return self._processors[self.adds_prefix_space]

    @property
    def user_defined(self) -> list[AddedToken]:
        """Pieces that the library itself always keeps whole."""
        ids = [id for id in protobuf.read_model(self.model).ids_of(protobuf.USER_DEFINED) if id not in self.added.by_id]
        return [AddedToken(self.processor.id_to_piece(id), id, special=False, normalized=True) for id in ids]

    def encode(
        self,
        text: str,
        *,
        add_bos: bool = False,
        add_eos: bool = False,
        allowed_special: AllowedSpecial = "all",
        continuation: bool = False,
        trim_leading_whitespace: bool = False,
    ) -> list[int]:
        """The ids of a text, as on every engine. `trim_leading_whitespace` is the constructor's, for this text only."""
        engine = self
        if trim_leading_whitespace and not self.trim_leading_whitespace:
            engine = self._copy()  # this one may be in use on other threads
            engine.trim_leading_whitespace = True
        return Engine.encode(
            engine, text, add_bos=add_bos, add_eos=add_eos, allowed_special=allowed_special, continuation=continuation
        )

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        gets_prefix = not self.trim_leading_whitespace if first else self.legacy
        ids: list[int] = self._processors[self.adds_prefix_space and gets_prefix].encode(text)
        return ids

    def _id(self, token: str) -> int | None:
        id: int = self.processor.piece_to_id(token)  # unknown text gets the unknown piece's id
        return id if self.processor.id_to_piece(id) == token else None

    def _token(self, id: int) -> str | None:
        piece: str = self.processor.id_to_piece(id)
        return piece

    def _bytes(self, token: str) -> bytes:
        return from_piece(token)

    def _added_bytes(self, token: AddedToken) -> bytes:
        return token.content.encode() if token.special else from_piece(token.content, byte_fallback=False)


def _id_or_none(id: int) -> int | None:
    """The library writes -1 for a token that the model lacks."""
    return id if id >= 0 else None
