"""SentencePiece models, through the `sentencepiece` library."""

import os
from pathlib import Path
from typing import Any

from hfload.base.engine import Engine, SpecialTokens, Table
from hfload.base.formats import protobuf
from hfload.base.protocol import AllowedSpecial
from hfload.base.spelling import from_piece
from hfload.config import AddedToken
from hfload.errors import FileError
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, read_bytes

_SPECIAL_TYPES = (b"\x18\x02", b"\x18\x03")  # how an unknown or a control piece's record ends
_USER_DEFINED = b"\x18\x04"


class SentencePieceTokenizer(Engine):
    """`add_prefix_space` overrides the model's own setting. With `legacy`, text after an added token gets it too.

    `trim_leading_whitespace` leaves the prefix off the start of a text, for one that continues another.
    """

    name = "sentencepiece"
    may_fold_into_special = True
    _native = ("_processors",)

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        special_tokens: SpecialTokens = (),
        legacy: bool = True,
        add_prefix_space: bool | None = None,
        trim_leading_whitespace: bool = False,
    ) -> None:
        self.file, self.legacy, self.trim_leading_whitespace = str(path), legacy, trim_leading_whitespace
        self.model = read_bytes(Path(path), MAX_VOCABULARY_BYTES)
        try:
            records = [(number, value) for number, value in protobuf.fields(self.model) if isinstance(value, bytes)]
            specs = {number: value for number, value in records if number != protobuf.PIECES}
            if protobuf.NORMALIZER_SPEC not in specs:
                raise ValueError("its settings, which follow the pieces, are missing")
            self.trainer_spec = dict(protobuf.fields(specs.get(protobuf.TRAINER_SPEC, b"")))
            self.normalizer_spec = dict(protobuf.fields(specs[protobuf.NORMALIZER_SPEC]))
            own_prefix = bool(self.normalizer_spec.get(protobuf.ADD_DUMMY_PREFIX, True))
            self.strips_first_space = own_prefix if add_prefix_space is None else add_prefix_space
            self._open()
            processor = self.processor
            pieces = [value for number, value in records if number == protobuf.PIECES]
            own = [processor.id_to_piece(id) for id, piece in enumerate(pieces) if piece.endswith(_SPECIAL_TYPES)]
        except (ValueError, RuntimeError, OSError) as error:
            raise FileError(f"{path}: is a cut-off or damaged SentencePiece model ({error}); {REFETCH}") from None
        self.base_size = len(pieces)
        ids = processor.bos_id(), processor.eos_id(), processor.unk_id(), processor.pad_id()
        self.bos_id, self.eos_id, self.unk_id, self.pad_id = (id if id >= 0 else None for id in ids)
        self.register(special_tokens)
        self.register(own)

    def _open(self) -> None:
        import sentencepiece

        def build(prefix: bool) -> Any:
            return sentencepiece.SentencePieceProcessor(model_proto=protobuf.with_dummy_prefix(self.model, prefix))

        self._processors = Table(build)

    @property
    def processor(self) -> Any:
        return self._processors[self.strips_first_space]

    @property
    def user_defined(self) -> list[AddedToken]:
        """Pieces that the library itself always keeps whole."""
        pieces = [piece for number, piece in protobuf.fields(self.model) if number == protobuf.PIECES]
        ids = [id for id, piece in enumerate(pieces) if isinstance(piece, bytes) and piece.endswith(_USER_DEFINED)]
        texts = {id: self.processor.id_to_piece(id) for id in ids if id not in self.added.by_id}
        return [AddedToken(text, id, special=False, normalized=True) for id, text in texts.items()]

    def encode(
        self,
        text: str,
        *,
        add_bos: bool = False,
        add_eos: bool = False,
        allowed_special: AllowedSpecial = "all",
        trim_leading_whitespace: bool = False,
    ) -> list[int]:
        if not trim_leading_whitespace or self.trim_leading_whitespace:
            return super().encode(text, add_bos=add_bos, add_eos=add_eos, allowed_special=allowed_special)
        trimming = object.__new__(type(self))  # a view: this tokenizer may be in use on other threads
        vars(trimming).update(vars(self), trim_leading_whitespace=True)
        return trimming.encode(text, add_bos=add_bos, add_eos=add_eos, allowed_special=allowed_special)

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        prefix = self.strips_first_space and (not self.trim_leading_whitespace if first else self.legacy)
        ids: list[int] = self._processors[prefix].encode(text)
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
