"""What programs can rely on, as facts about each name, and whether a later interface keeps them.

A release's list never changes. In the release's unpacked folder, this prints it:

    PYTHONPATH=. python PATH/TO/tests/released/interface.py

The first release's is `interface.txt`. Save a later one's beside it, as `interface-VERSION.txt`.
"""

import argparse
import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import json
import math
import operator
import re
import tempfile
import types
import typing
from pathlib import Path
from xml.etree import ElementTree

import sentspace_jax as ss
from sentspace_jax import seq2seq
from sentspace_jax.cli.main import build_parser
from tests import forking

PINNED = sorted(Path(__file__).parent.glob("interface*.txt"))
ANALYSES = "agreement", "capacity", "editing", "neurons", "paraphrases", "recoverability", "sweep"
MODULES = ["", ".base", ".metrics", ".seq2seq", *(f".analysis.{name}" for name in ANALYSES)]
# What the manual and the notebooks use beyond `__all__`.
ALSO_IMPORTED = {"": ["__version__"], ".analysis.study.figures": ["line_panels"]}
ALSO_READ = [
    "injection.dim",
    "model.network.initial_state",
    "model.network.readout",
    "model.tokenizer.decode",
    "model.tokenizer.encode",
    "model.tokenizer.end_ids",
    "model.tokenizer.start_id",
    "preconditioner",
]
# Held by a public record, and documented nowhere.
OPAQUE = "Reader", "SentenceEncoder"
BASES = tuple, str, ValueError
SPECIAL_METHODS = "__call__", "__getitem__", "__iter__", "__len__", "_repr_html_"


def interface():
    """Each name's facts. A name is `owner` or `owner: part`, as in `ss.load: dim`."""
    return python_names() | flags("sentspace", build_parser()) | _launcher_flags()


def read_interface(path):
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return {name: json.loads(facts) for name, facts in rows}


def breaks(released, now):
    """A line for each way in which a program written against `released` could fail `now`."""
    found = []
    for name, facts in released.items():
        if name not in now:
            found.append(f"{name} is gone")
            continue
        for fact, before in facts.items():
            after = now[name].get(fact)
            if fact == "required" or before is None:
                continue
            if fact not in now[name] or not _KEEPS.get(fact, operator.eq)(before, after):
                found.append(f"{name}: {fact} was {before} and is now {after}")
    for name, facts in now.items():
        is_new_duty = facts.get("required") and not released.get(name, {}).get("required")
        if is_new_duty and name.partition(": ")[0] in released:
            found.append(f"{name} is now required")
    return found


def _widens(before, after):
    def covers(old, new):
        if isinstance(old, ast.BinOp):
            return covers(old.left, new) and covers(old.right, new)
        if isinstance(new, ast.BinOp):
            return covers(old, new.left) or covers(old, new.right)
        if isinstance(old, ast.Subscript) and isinstance(new, ast.Subscript):
            return covers(old.value, new.value) and covers(old.slice, new.slice)
        if isinstance(old, ast.Tuple) and isinstance(new, ast.Tuple):
            return len(old.elts) == len(new.elts) and all(map(covers, old.elts, new.elts))
        names = ast.unparse(old), ast.unparse(new)
        return names[0] == names[1] or "Any" in names

    return covers(*(ast.parse(text, mode="eval").body for text in (before, after)))


def _includes(before, after):
    return after is None or set(before) <= set(after)


_KEEPS = {
    "type": _widens,
    "returns": _widens,
    "choices": _includes,
    "keys": _includes,
    "is": _includes,
    "values": lambda old, new: new[0] <= old[0] and (new[1] or math.inf) >= (old[1] or math.inf),
}


def python_names():
    things = {}
    for suffix in [*MODULES, *ALSO_IMPORTED]:
        module = importlib.import_module(f"sentspace_jax{suffix}")
        for name in [*getattr(module, "__all__", ()), *ALSO_IMPORTED.get(suffix, ())]:
            things[f"ss{suffix}.{name}"] = getattr(module, name)
    found = describe(things)
    space = ss.load()
    for path in [*ALSO_READ, *(name for name in vars(space) if not name.startswith("_"))]:
        owner = functools.reduce(getattr, path.split(".")[:-1], space)
        if path.split(".")[-1] in dir(owner):  # without computing it
            found[f"space.{path}"] = {}
    # These take `**changes`, so their signatures do not show their defaults.
    for name, settings in {
        "ss.TrainingSettings.create()": ss.TrainingSettings.create(),
        "ss.TrainingSettings.create('medium')": ss.TrainingSettings.create("medium"),
        "ss.TrainingSettings.create('large', 'paper')": ss.TrainingSettings.create(
            "large", "paper"
        ),
        "ss.seq2seq.make_settings()": seq2seq.make_settings(),
    }.items():
        found |= {f"{name}: {key}": {"default": _shown(one)} for key, one in vars(settings).items()}
    return found


def describe(things, package="sentspace_jax"):
    """The facts of these named things, and of the package's classes that they return."""
    found, returned = {}, []

    def type_of(hint):
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if origin in (types.UnionType, typing.Union):
            return " | ".join(sorted(map(type_of, parts)))
        if isinstance(hint, list):
            return f"[{', '.join(map(type_of, hint))}]"
        if origin and parts:
            return f"{type_of(origin)}[{', '.join(map(type_of, parts))}]"
        if is_ours(hint) and hint not in returned and hint not in things.values():
            returned.append(hint)
        name = {type(None): "None", ...: "..."}.get(hint) or getattr(hint, "__name__", str(hint))
        return re.sub(r"\w+\.(?=\w)", "", name)

    def is_ours(thing):
        return inspect.isclass(thing) and thing.__module__.startswith(package)

    def add(name, thing):
        if inspect.isclass(thing):
            return add_class(name, thing, is_exported=True)
        found[name] = {"keys": sorted(thing)} if isinstance(thing, dict) else {}
        getter = thing.fget if isinstance(thing, property) else None
        if isinstance(thing, functools.cached_property):
            getter = thing.func
        if getter or callable(thing):
            hints = _hints(getter or thing)
            if "return" in hints:
                found[name]["type" if getter else "returns"] = type_of(hints["return"])
            if not getter:
                found.update(_arguments(name, thing))
        return None

    def add_class(name, cls, is_exported):
        found[name] = {"is": [base.__name__ for base in cls.__mro__ if base in BASES]}
        if issubclass(cls, enum.Enum):
            found.update({f"{name}.{one.name}": {"value": one.value} for one in cls})
            return
        is_protocol, hints = vars(cls).get("_is_protocol"), _hints(cls)
        fields = getattr(cls, "_fields", ())
        if fields:  # programs unpack it, so it cannot grow
            found[name]["fields"] = list(fields)
        elif dataclasses.is_dataclass(cls):
            fields = [field.name for field in dataclasses.fields(cls)]
            found[name]["is"].append("dataclass")
        if is_exported and not is_protocol and (fields or inspect.isfunction(cls.__init__)):
            found.update(_arguments(name, cls))
        for field in fields:
            if not field.startswith("_"):
                found[f"{name}.{field}"] = {"type": type_of(hints[field])}
        members = {member for base in cls.__mro__ if is_ours(base) for member in vars(base)}
        for member in sorted(members - set(fields)):
            if member == "replace":
                found[f"{name}.replace"] = {}
            elif member in SPECIAL_METHODS or (
                not member.startswith("_") and (is_exported or not callable(getattr(cls, member)))
            ):
                add(f"{name}.{member}", getattr(cls, member))
                if is_protocol:  # users implement it, so a new member is a new duty
                    found[f"{name}: {member}"] = {"required": True}

    for name, thing in things.items():
        add(name, thing)
    for cls in returned:  # it grows as their own fields are read
        if cls.__name__ not in OPAQUE:
            add_class(f"returned {cls.__name__}", cls, is_exported=False)
    return found


def _hints(thing):
    try:
        return typing.get_type_hints(thing)
    except NameError:  # a name imported only for type checking
        return inspect.get_annotations(thing)


def _arguments(owner, function):
    found = {}
    parameters = inspect.signature(function).parameters.values()
    fields = getattr(function, "__dataclass_fields__", {})
    for position, one in enumerate(one for one in parameters if one.name != "self"):
        if stars := {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind):
            found[f"{owner}: {stars}"] = {}
            continue
        facts = found[f"{owner}: {one.name}"] = {}
        if one.kind != one.KEYWORD_ONLY:
            facts["position"] = position
        if one.kind != one.POSITIONAL_ONLY:
            facts["keyword"] = True
        factory = getattr(fields.get(one.name), "default_factory", dataclasses.MISSING)
        if one.default is one.empty:
            facts["required"] = True
        else:
            facts["default"] = _shown(one.default if factory is dataclasses.MISSING else factory())
    return found


def _shown(value):
    return value.__name__ if inspect.isfunction(value) else repr(value)


def flags(command, parser):
    """The facts of a command, its flags and its subcommands."""
    found, position = {command: {}}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                found |= flags(f"{command} {name}", inner)
            continue
        counts = {None: [1, 1], "?": [0, 1], "*": [0, None], "+": [1, None]}
        facts = {"values": counts.get(action.nargs, [action.nargs] * 2)}
        if action.nargs == 0:
            facts = {"switch": True}
        if action.required if action.option_strings else facts["values"][0]:
            facts["required"] = True
        elif action.default is not argparse.SUPPRESS:
            facts["default"] = _shown(action.default)
        if isinstance(action, argparse._AppendAction):
            facts["repeats"] = True
        facts["choices"] = action.choices and sorted(action.choices)
        position += not action.option_strings
        for name in action.option_strings or [f"argument {position}"]:
            found[f"{command}: {name}"] = facts
    return found


def _launcher_flags():
    found, paths = {}, sorted(forking.ROOT.glob("experiments/*.py"))
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        for path in paths:
            if "__main__" in path.read_text():
                launcher = f"experiments/{path.name}"
                forking.finish(forking.start([launcher, "--helpxml"], cwd=folder, log=log))
                found[launcher] = {}
                for flag in ElementTree.parse(log).iter("flag"):
                    if Path(flag.findtext("file")).stem in (path.stem, "launching", "studying"):
                        found[f"{launcher}: --{flag.findtext('name')}"] = {
                            "kind": flag.findtext("type"),
                            "default": flag.findtext("default"),
                            "choices": sorted(one.text for one in flag.iter("enum_value")) or None,
                        }
    return found


if __name__ == "__main__":
    for name, facts in sorted(interface().items()):
        stated = {fact: one for fact, one in facts.items() if one not in (None, [])}
        print(f"{name}\t{json.dumps(stated)}")
