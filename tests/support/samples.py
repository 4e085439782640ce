"""Example values made from type annotations, so that a test covers a new field or event without being told."""

from itertools import count

import msgspec
from msgspec import inspect

from eventlog.texts import Text

_numbers = count(1)


def filled(kind, word=lambda: "x"):
    """An instance in which every field, at any depth, differs from its default. `word` gives the strings."""
    return _value(inspect.type_info(kind), msgspec.NODEFAULT, word)


def _value(node, default, word):
    match node:
        case inspect.StructType(cls=cls) if cls is Text:
            return Text(next(_numbers), "0" * 64)
        case inspect.StructType():
            return node.cls(**{field.name: _value(field.type, field.default, word) for field in node.fields})
        case inspect.UnionType():
            choices = [each for each in node.types if not isinstance(each, inspect.NoneType)]
            return _value(max(choices, key=lambda each: isinstance(each, inspect.StructType)), default, word)
        case inspect.VarTupleType() | inspect.ListType() | inspect.FrozenSetType():
            container = {inspect.VarTupleType: tuple, inspect.ListType: list, inspect.FrozenSetType: frozenset}
            return container[type(node)]([_value(node.item_type, None, word)])
        case inspect.DictType():
            return {word(): _value(node.value_type, None, word)}
        case inspect.LiteralType():
            return next(value for value in node.values if value != default)
        case inspect.BoolType():
            return default is not True
        case inspect.IntType() | inspect.FloatType():
            return default + 1 if isinstance(default, int | float) else 1
        case inspect.StrType() | inspect.AnyType():
            return word()
    raise NotImplementedError(f"no example of {node}")
