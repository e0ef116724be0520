"""Make room in a prompt for its images. hfload opens none: the caller says how many tokens each stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from hfload.base.engine import Engine
from hfload.chat.encoding.escaping import own_tokens
from hfload.chat.encoding.masks import TokenRange
from hfload.chat.request import Conversation, Image, Request
from hfload.chat.tracing import Origin, join, slice_traced, traced_whole
from hfload.config import Config
from hfload.conventions import FIXED_SIZE_IMAGE_LAYOUTS, IMAGE_LAYOUTS, REPEATED_IMAGE_TOKEN
from hfload.errors import ArgumentError
from hfload.notes import Note

_USE_THE_PROCESSOR = "leave media_tokens out, and give the prompt's text to the model's processor"


@dataclass(frozen=True)
class ImageFormat:
    """What the model's processor puts in place of the template's placeholder."""

    token: str  # it is repeated, and the model puts the image's embeddings there
    placeholders: tuple[str, ...]  # what a template may print for an image: `token`, or Gemma 3's start token
    before: str = ""
    after: str = ""
    exact_count: int | None = None


def learn_image_format(config: Config, engine: Engine, template_text: str) -> ImageFormat:
    """Raises `ArgumentError` if a count of tokens for each image is not enough to give the processor's ids."""
    images = config.images
    if images is None or images.token not in engine.added.ids:
        raise ArgumentError(
            f"media_tokens needs the model's image token, and its files name none; {_USE_THE_PROCESSOR}"
        )
    token = str(images.token)
    layout = _layout_of(images.processor_class or config.model_type)
    if layout is None:
        raise ArgumentError(
            f"media_tokens cannot give the ids of {images.processor_class or config.model_type}, which may do more "
            f"than repeat {token!r}; {_USE_THE_PROCESSOR}"
        )
    before, _, after = layout.format(start=images.start_token, end=images.end_token, tokens="\0").partition("\0")
    has_more_tokens = images.break_token or images.tiled or images.token_id not in (None, engine.added.ids[token])
    if layout == REPEATED_IMAGE_TOKEN:  # GLM-4.1V's template prints its start and end tokens itself
        is_known = all(marker in template_text for marker in (images.start_token, images.end_token) if marker)
    else:
        is_known = before.strip() in engine.added.ids and after.strip() in engine.added.ids
    if has_more_tokens or not is_known:
        raise ArgumentError(
            f"this model's processor does more than repeat {token!r}, so media_tokens cannot give its ids; "
            + _USE_THE_PROCESSOR
        )
    if layout == REPEATED_IMAGE_TOKEN:
        return ImageFormat(token, (token,))
    exact_count = images.tokens_per_image if layout in FIXED_SIZE_IMAGE_LAYOUTS else None
    return ImageFormat(token, (token, before.strip()), before, after, exact_count)


def _layout_of(name: str | None) -> str | None:
    """The layout of a processor or a type of model, if it is known. Files that name neither leave only the token."""
    if name is None:
        return REPEATED_IMAGE_TOKEN
    return IMAGE_LAYOUTS.get(name.removesuffix("Processor").lower().replace("_", ""))


def expand(traced: str, images: Sequence[Image], format: ImageFormat, engine: Engine) -> str:
    """A prompt with all its inputs traced, with the placeholder of each image that has a count expanded.

    The new text gets a span of the image's message, so that `message_indices` has it there.
    """
    found = [match for match in own_tokens(traced, engine.added) if match.token.content in format.placeholders]
    if len(found) != len(images):
        raise ArgumentError(
            f"the template prints {len(found)} of {format.token!r} for {len(images)} images, so media_tokens cannot be "
            f"followed; {_USE_THE_PROCESSOR}"
        )
    pieces = []
    position = 0
    for match, image in zip(found, images, strict=True):
        if image.tokens is None:
            continue
        if format.exact_count not in (None, image.tokens):
            raise ArgumentError(
                f"media_tokens has {image.tokens}, but this model gives every image {format.exact_count}"
            )
        text = format.before + format.token * image.tokens + format.after
        pieces += [
            slice_traced(traced, position, match.start),
            traced_whole(text, Origin(image.message, "placeholder", 0, "")),
        ]
        position = match.end
    return join([*pieces, slice_traced(traced, position, len(traced))])


def require_fixed_order(request: Request) -> None:
    """Where results have been put in another order, their images would get each other's counts."""
    in_results = {
        image.message for image in request.conversation.images if request.messages[image.message]["role"] == "tool"
    }
    if len(in_results) > 1:
        raise ArgumentError("media_tokens needs results with images in the order of their calls; put them so")


def find_spans(ids: list[int], images: Sequence[Image], config: Config, engine: Engine) -> tuple[TokenRange, ...]:
    """Where each image is among the ids. One with no count has its one placeholder, if the model's files name that."""
    settings = config.images
    counts = [image.tokens or 1 for image in images]
    for token in (settings.token, settings.start_token) if settings else ():
        id = engine.added.ids.get(token or "")
        if id is not None and ids.count(id) == sum(counts):
            places = (place for place, other in enumerate(ids) if other == id)
            runs = [list(islice(places, count)) for count in counts]
            return tuple((run[0], run[-1] + 1) for run in runs)
    if any(image.tokens for image in images):
        raise ArgumentError(
            "the prompt has other image tokens than media_tokens accounts for; take them out of the messages' text, "
            "and give a count for every image"
        )
    return ()


def notes_on(conversation: Conversation) -> tuple[Note, ...]:
    """Say if the ids fall short of what the model will see."""
    notes = []
    if any(image.tokens is None for image in conversation.images):
        text = "the count of ids leaves the images out, as each has only its placeholder; pass media_tokens"
        notes.append(Note("media_not_counted", text))
    if conversation.has_other_media:
        text = "the count of ids leaves audio and video out, as each has only its placeholder"
        notes.append(Note("media_not_counted", text))
    return tuple(notes)
