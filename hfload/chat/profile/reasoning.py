r"""Learn the block of reasoning with which a reply opens, so that it can be written where the template leaves it out.

<|im_start|>assistant\n<think>\nHm\n</think>\n\nYes
`------ header ------'`-opening'  `--closing--'
"""

import re
from dataclasses import dataclass, replace

from hfload.chat.profile.matching import end_of_start, without_leading
from hfload.chat.profile.sampler import Sampler
from hfload.chat.profile.samples import ANSWER, CALL, REASONED, REPLY, RESULT, THOUGHT, USER, USER_AGAIN
from hfload.chat.profile.thinking import ThinkingSwitch
from hfload.chat.request import Fields
from hfload.conventions import USUAL_REASONING_TAGS


@dataclass(frozen=True)
class ReasoningBlock:
    """How the model writes its reasoning. The examples are Qwen3.6's."""

    opener: str  # "<think>"
    closer: str  # "</think>"
    is_own: bool  # false for a model that does not reason, which gets the usual tags
    opening: str = ""  # from the header to the thought: "<think>\n"
    closing: str = ""  # from the thought to where a reply without reasoning would go on: "\n</think>\n\n"
    empty_closing: str = ""  # what closes a block that the generation prompt opens, if there is no thought
    is_a_message: bool = False  # its closing ends in a new header, as gpt-oss's does
    is_switched_off: bool = False  # the generation prompt is the one for thinking=False
    stays_in_a_loop: bool = False  # the prompt after a tool's result holds the reasoning that led to the call

    def split(self, prompt: str) -> tuple[str, str]:
        r"""A generation prompt as its header and the markers that it ends with.

        >>> ReasoningBlock("<think>", "</think>", is_own=True).split("assistant\n<think>\n\n</think>\n\n")
        ('assistant\n', '<think>\n\n</think>\n\n')
        """
        header = prompt
        while header.rstrip().endswith((self.opener, self.closer)):
            visible = header.rstrip()
            header = visible.removesuffix(self.opener if visible.endswith(self.opener) else self.closer)
        return header, prompt[len(header) :]

    def is_opened_by(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opener)

    def after_markers(self, text: str) -> str:
        """The text from where neither whitespace nor a marker of the block starts it."""
        return without_leading(text, (self.opener, self.closer)).lstrip()


def learn_reasoning_block(
    sampler: Sampler, markers: tuple[str, str] | None, prompt: str, switch: ThinkingSwitch, question: Fields
) -> ReasoningBlock:
    """`markers` are the model's own, and `prompt` is what stands between a user's text and the reply."""
    block = ReasoningBlock(*(markers or USUAL_REASONING_TAGS), is_own=markers is not None)
    header, prompt_markers = block.split(prompt)
    in_history = _after(header, sampler.traced(USER, REPLY, USER_AGAIN).before(1))
    as_last = _after(header, sampler.traced(USER, REPLY).before(1))
    text_opener = block.after_markers(as_last)  # such as Command A's <|START_RESPONSE|>
    off_prompt = sampler.plain(question, variables=switch.off) if switch.off else ""

    in_a_loop = sampler.traced(USER, CALL | {"reasoning_content": THOUGHT}, RESULT, prompt=True).text
    reasoned = sampler.traced(USER, REASONED)
    opening = _after(header, reasoned.before(1))
    closing = reasoned.within(1).removeprefix(THOUGHT).removesuffix(ANSWER).removesuffix(text_opener)
    if not (reasoned.within(1).startswith(THOUGHT) and block.opener in opening and block.closer in closing):
        opening, closing = _spaced_like(block, [prompt_markers, as_last, in_history, block.split(off_prompt)[1]])
        if beside_a_call := re.search(rf"{THOUGHT}(\s*{re.escape(block.closer)}\s*)", in_a_loop):  # as Gemma 4 has it
            closing = beside_a_call[1]
    empty_closing = closing
    if as_last.startswith(prompt_markers) and block.closer in as_last:
        empty_closing = as_last.removeprefix(prompt_markers).removesuffix(text_opener)
    after_closer = closing.partition(block.closer)[2].strip()
    return replace(
        block,
        opening=opening,
        closing=closing,
        empty_closing=empty_closing,
        is_a_message=bool(after_closer) and header.rstrip().endswith(after_closer),
        is_switched_off=bool(off_prompt) and off_prompt == sampler.plain(question),
        stays_in_a_loop=THOUGHT in in_a_loop,
    )


def _after(header: str, gap: str | None) -> str:
    """What a gap holds after the header, which it may space otherwise. Nothing if it does not start with that."""
    if gap is None or (end := end_of_start(gap, header)) is None:
        return ""
    return gap[end:].removeprefix(header[len(header.rstrip()) :])


def _spaced_like(block: ReasoningBlock, examples: list[str]) -> tuple[str, str]:
    r"""The opening and closing for a template that prints no reasoning, from the empty blocks that it does print.

    After "<think>\n" the markers stand on lines of their own, as they do with no example. After "<think></think>", or
    a closer alone, nothing stands between them and the thought.
    """
    opener, closer = map(re.escape, (block.opener, block.closer))
    after_opener = [found[1] for text in examples if (found := re.search(rf"{opener}(\s*)", text))]
    after_closer = [found[1] for text in examples if (found := re.search(rf"{closer}(\n*)", text))]
    is_on_lines = "\n" in after_opener[0] if after_opener else not after_closer
    if is_on_lines:
        return f"{block.opener}\n", f"\n{block.closer}" + (max(after_closer, default="") or "\n\n")
    return block.opener, block.closer + max(after_closer, default="")
