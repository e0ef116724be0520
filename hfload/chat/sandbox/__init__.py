"""Run a stranger's Jinja template on plain data, within a budget.

A template's source comes in and becomes a `Program`; variables and a `Runtime` go into `Program.run`, and text comes
out. The language is the one that transformers gives chat templates. Nothing here knows about messages or tokens.

    program.py      the language that a template can reach; compiles and runs one, and words its failures
    syntax.py       what the source shows without running it
    codegen.py      writes the template as Python that calls the runtime
    runtime.py      does each operation that could be costly, and charges it to the budget
    budget.py       the limits, and what a filter or method will cost before it runs
    objects.py      what a template can hold besides plain data
"""
