"""Which characters of a prompt the caller supplied.

A `Tracer` copies a request's data with each string replaced by a `Traced` one, and a `TracingRuntime` carries their
spans through whatever the template does. Out comes the prompt with a span for each piece of the caller's text. The
omission check, escaping and masks all read those spans.

Tracing makes a short chat take half as long again. `RecordingRuntime` is the cheap alternative, which only shows which
of the caller's objects were printed whole.
"""

from hfload.chat.tracing.carrying import carry
from hfload.chat.tracing.recording import RecordingRuntime
from hfload.chat.tracing.runs import TEXT_KINDS, Run, runs_of
from hfload.chat.tracing.runtime import TracingRuntime
from hfload.chat.tracing.spans import (
    BLURRED,
    GENERATION,
    NOBODY,
    Edit,
    Origin,
    Span,
    join,
    join_with,
    plain,
    slice_traced,
    spans_of,
    spliced,
    traced_whole,
    without_whitespace,
)
from hfload.chat.tracing.tracer import Tracer

__all__ = [
    "BLURRED",
    "GENERATION",
    "NOBODY",
    "TEXT_KINDS",
    "Edit",
    "Origin",
    "RecordingRuntime",
    "Run",
    "Span",
    "Tracer",
    "TracingRuntime",
    "carry",
    "join",
    "join_with",
    "plain",
    "runs_of",
    "slice_traced",
    "spans_of",
    "spliced",
    "traced_whole",
    "without_whitespace",
]
