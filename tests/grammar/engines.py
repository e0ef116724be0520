"""Engines that run a tokenizer's grammars: whether one takes a reply, and random replies that it allows.

`Gbnf` is a small matcher of our own, so that grammars are tested where no real engine is installed.
"""

import codecs
import json
import random
import re
from functools import lru_cache

AWKWARD = "\"'\\<>[]{}(),=: \n/&"
MAX_STEPS = 20_000
USUAL_STEPS = 300  # after so many, a walk heads for the end
_PIECE = re.compile(r'"(?:\\.|[^"\\])*"|<\[\d+\]>|\[(?:\\.|[^\]\\])*\]|[\w-]+|\{[\d,]+\}|\S')
_CHARACTER = re.compile(r"\\u\w{4}|\\U\w{8}|\\.|.")


class Engine:
    def __init__(self, tok):
        self.tok = tok
        self.pieces = list(tok.token_bytes)

    def takes(self, grammar, reply):
        """Whether the grammar allows this whole reply, given as text with its stop token or as ids."""
        ids = self.ids_of(reply) if isinstance(reply, str) else reply
        return self.accepts(self.matcher(grammar), ids, to_the_end=True)

    def walks(self, grammar, seeds):
        """The random replies that come to an end."""
        return list(filter(None, (self.walk(grammar, seed) for seed in seeds)))

    def ids_of(self, text):
        return self.tok.encode(text, continuation=True, add_eos=False)

    def temptations(self, source):
        """What a walk tries now and then, since chance alone would never spell </parameter>: the grammar's texts."""
        texts = {_unescaped(piece[1:-1]) for piece in _PIECE.findall(source) if piece[0] == '"'}
        tags = sorted(text for text in texts if len(text) > 2 and "\0" not in text)
        tags += [f"', {tag}" for tag in tags if tag.endswith("=")] + ["')]"]  # what ends a string in Python
        return [*map(self.ids_of, tags), *([id] for id in sorted(self.tok.control_ids - self.tok.stop_ids))]


class Xgrammar(Engine):
    """The real one, on the tokenizer's raw bytes, as vLLM has them."""

    def __init__(self, tok):
        import xgrammar

        super().__init__(tok)
        self.xgrammar = xgrammar
        vocabulary = xgrammar.TokenizerInfo(self.pieces, stop_token_ids=sorted(tok.stop_ids))
        self.compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=1)

    def grammar(self, chat, *options, **named):
        return self.tok.structural_tag(chat, *options, **named)

    def matcher(self, tag):
        return self.xgrammar.GrammarMatcher(self.compiler.compile_structural_tag(json.dumps(tag)))

    def accepts(self, matcher, ids, to_the_end=False):
        is_taken = all(not matcher.is_terminated() and matcher.accept_token(id) for id in ids)
        return is_taken and (matcher.is_terminated() or not to_the_end)

    def offers(self, tag, ids):
        """Whether each id is in the mask from which it would be sampled."""
        mask = self.xgrammar.allocate_token_bitmask(1, len(self.pieces))
        matcher = self.matcher(tag)
        for id in ids:
            matcher.fill_next_token_bitmask(mask)
            if not (int(mask[0][id // 32]) >> id % 32 & 1 and matcher.accept_token(id)):
                return False
        return True

    def walk(self, tag, seed):
        """A random reply. It prefers added tokens and punctuation, which are what breaks a reader and ends a text.

        None if it has not ended in time, as when it never hits on a required key among those that are free.
        """
        import numpy

        chance = random.Random(seed)
        is_marker = numpy.array([len(piece) > 2 and piece[:1] in b"<[" for piece in self.pieces])
        is_sign = numpy.array([len(piece) == 1 and piece in AWKWARD.encode() for piece in self.pieces])
        is_text = numpy.array([piece.isascii() and piece != b"\0" for piece in self.pieces])
        weights = 0.001 + is_text + 20 * is_sign + 40 * is_marker
        temptations = self.temptations(tag["format"]["grammar"])
        mask = self.xgrammar.allocate_token_bitmask(1, len(self.pieces))
        matcher = self.matcher(tag)
        ids = []
        while not matcher.is_terminated():
            if len(ids) > 3 * USUAL_STEPS:
                return None
            step = chance.choice(temptations)
            if chance.random() < 0.5 or not self.accepts(matcher.fork(), step):
                matcher.fill_next_token_bitmask(mask)
                allowed = numpy.unpackbits(mask.numpy().view(numpy.uint8), bitorder="little")[: len(self.pieces)]
                sums = numpy.cumsum(allowed * weights)
                step = [int(numpy.searchsorted(sums, chance.random() * sums[-1], side="right"))]
            assert self.accepts(matcher, step)
            ids += step
        return ids


class Gbnf(Engine):
    """Follows GBNF as llama.cpp does: a token is matched by its id, or else by its characters."""

    def grammar(self, chat, *options, **named):
        return self.tok.gbnf(chat, *options, **named)

    def matcher(self, source):
        return _Place.start(source)

    def accepts(self, place, ids, to_the_end=False):
        if to_the_end:
            return bool(ids) and ids[-1] in self.tok.stop_ids and self.after(place, ids[:-1]).may_end
        return bool(self.after(place, ids).stacks)

    def after(self, place, ids):
        decoder = codecs.getincrementaldecoder("utf-8")()
        for id in ids:
            place = place.after(id, None if id in self.tok.stop_ids else decoder.decode(self.pieces[id]))
        return place

    def walk(self, source, seed):
        """A random reply: each step keeps to one of the grammar's ways on, or tries one of its markers."""
        chance = random.Random(seed)
        temptations = self.temptations(source)
        place = self.matcher(source)
        ids = []
        while True:
            assert place.stacks and len(ids) < MAX_STEPS, self.tok.decode(ids, include_special=True)
            step = chance.choice(temptations)
            if chance.random() < 0.8 or not self.accepts(place, step):
                stack = chance.choice(list(place.stacks))
                if chance.random() < min(len(ids) / USUAL_STEPS, 0.8):
                    stack = min(chance.sample(list(place.stacks), len(place.stacks)), key=_depth)
                if not stack:
                    return [*ids, min(self.tok.stop_ids)]
                place = _Place(place.rules, [stack])
                step = [stack[0]] if isinstance(stack[0], int) else self.ids_of(_any_of(stack[0], chance))
            place = self.after(place, step)
            ids += step


class _Rules(dict):
    """By a rule's name, its options as lists of elements. Each is read when it is first needed."""

    def __init__(self, source):
        self.bodies = dict(line.split(" ::= ", 1) for line in source.splitlines())

    def __missing__(self, name):
        self[name] = _options(_PIECE.findall(self.bodies[name])[::-1], self)
        return self[name]


class _Place:
    """Where a match stands: each way on, as a stack (element, rest), or () for the end.

    An element is a token's id, a rule's name, or a class of characters as (is_negated, ranges).
    """

    def __init__(self, rules, waiting):
        self.rules = rules
        self.stacks = {}  # an ordered set
        seen = set()
        while waiting:
            stack = waiting.pop()
            if stack in seen:
                continue
            seen.add(stack)
            if stack and isinstance(stack[0], str):
                waiting += [_pushed(option, stack[1]) for option in rules[stack[0]]]
            else:
                self.stacks[stack] = None
        self.may_end = () in self.stacks
        self._next = {}

    @staticmethod
    @lru_cache(maxsize=8)
    def start(source):
        return _Place(_Rules(source), [("root", ())])

    def after(self, id, text):
        """`text` is None for a stop token, and empty for a token that ends inside a character."""
        if (id, text) not in self._next:
            self._next[id, text] = _Place(self.rules, []) if text is None else self._after(id, text)
        return self._next[id, text]

    def _after(self, id, text):
        place = self
        for character in text:
            place = _Place(self.rules, [stack[1] for stack in place.stacks if stack and _holds(stack[0], character)])
        by_id = [stack[1] for stack in self.stacks if stack and stack[0] == id]
        return _Place(self.rules, [*place.stacks, *by_id]) if by_id else place


def _options(pieces, rules):
    """Takes the pieces of a rule's body or of a group off the end of the list."""

    def new_rule(options):
        name = f"#{len(rules)}"
        rules[name] = options
        return name

    options, last = [[]], 0
    while pieces and (piece := pieces.pop()) != ")":
        elements = options[-1]
        if piece == "|":
            options.append([])
        elif piece in "*+" or piece[0] == "{":
            least, most = {"*": "0,", "+": "1,"}.get(piece, piece[1:-1]).split(",")
            repeated, tail = elements[last:], []
            if not most:
                tail = [new_rule([])]
                rules[tail[0]] += [repeated + tail, []]
            for _ in range(int(most or least) - int(least)):
                tail = [new_rule([repeated + tail, []])]
            elements[last:] = repeated * int(least) + tail
        else:
            last = len(elements)
            elements += [new_rule(_options(pieces, rules))] if piece == "(" else _elements(piece)
    return options


def _elements(piece):
    if piece[0] == '"':
        return [(False, ((character, character),)) for character in _unescaped(piece[1:-1])]
    if piece[0] == "<":
        return [int(piece[2:-2])]
    if piece[0] != "[":
        return [piece]
    ranges = []
    written = iter(_CHARACTER.findall(piece[1:-1].removeprefix("^")))
    for character in written:
        first = ranges.pop()[0] if character == "-" else _unescaped(character)
        ranges.append((first, _unescaped(next(written)) if character == "-" else first))
    return [(piece[1] == "^", tuple(ranges))]


def _unescaped(text):
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


def _pushed(elements, stack):
    for element in reversed(elements):
        stack = (element, stack)
    return stack


def _depth(stack):
    """How many rules are still to come, at least."""
    depth = 0
    while stack:
        element, stack = stack
        depth += isinstance(element, str)
    return depth


def _holds(element, character):
    return not isinstance(element, int) and element[0] != any(first <= character <= last for first, last in element[1])


def _any_of(element, chance):
    samples = [
        *AWKWARD,
        *"abcxyzAZ0123456789.-_é東",
        *(end for span in element[1] for end in span if end.isprintable()),
    ]
    return chance.choice([sample for sample in samples if _holds(element, sample)] or element[1][0][:1])
