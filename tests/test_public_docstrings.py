"""Every public name, and every public member of one, has something to say in `help()`."""

import ast
import inspect
import re
import textwrap
from itertools import pairwise

import pytest

import hfload
import hfload.config

PUBLIC = [
    pytest.param(module, name, id=f"{module.__name__}.{name}")
    for module in (hfload, hfload.config)
    for name in module.__all__
    if callable(getattr(module, name))  # a plain value cannot have a docstring
]


def definition(cls):
    return ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]


def our_classes(cls):
    """The class and its bases, apart from those of other libraries."""
    return [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "hfload"]


def described_fields(cls):
    """The words of the class's docstring, and the attributes that have a string of their own below them."""
    tree = definition(cls)
    described = set(re.findall(r"\w+", ast.get_docstring(tree) or ""))
    for statement, following in pairwise(tree.body):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]),
                ast.Expr(value=ast.Constant(value=str())),
            ):
                described.add(name)
    return described


def undocumented_members(cls):
    """A method or a property may inherit its docstring. A field may instead be named in its class's."""
    names = set()
    described = set()
    for base in our_classes(cls):
        names.update(vars(base), inspect.get_annotations(base))
        described |= described_fields(base)
    for name in sorted(name for name in names if not name.startswith("_") or name == "__call__"):
        member = inspect.getattr_static(cls, name, None)
        if inspect.isroutine(member) or isinstance(member, property):
            if not any(getattr(vars(base).get(name), "__doc__", None) for base in cls.__mro__ if name in vars(base)):
                yield name
        elif name not in described:
            yield name


@pytest.mark.parametrize(("module", "name"), PUBLIC)
def test_a_public_name_and_its_members_have_docstrings(module, name):
    value = getattr(module, name)
    if inspect.isclass(value):
        missing = list(undocumented_members(value))
        if not ast.get_docstring(definition(value)):  # not `__doc__`, which a dataclass makes up
            missing.insert(0, "the class itself")
        assert not missing, f"{name} lacks docstrings: {', '.join(missing)}"
    else:
        assert value.__doc__
