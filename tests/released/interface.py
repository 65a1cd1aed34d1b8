"""Lists every public name, argument and flag. As a script, it rewrites interface.txt."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from sentspace_jax.cli.main import build_parser
from tests import forking

PINNED = Path(__file__).with_name("interface.txt")
ANALYSES = "agreement", "capacity", "editing", "neurons", "paraphrases", "recoverability", "sweep"
MODULES = ["", ".base", ".metrics", ".seq2seq", *(f".analysis.{name}" for name in ANALYSES)]


def interface():
    return {*_python_names(), *_flags("sentspace", build_parser()), *_launcher_flags()}


def _python_names():
    for suffix in MODULES:
        module = importlib.import_module(f"sentspace_jax{suffix}")
        for name in module.__all__:
            yield from _describe(f"ss{suffix}.{name}", getattr(module, name))


def _describe(name, thing):
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield f"{name}({_arguments(thing)})"
    elif not inspect.isclass(thing):
        yield name
    elif issubclass(thing, enum.Enum):
        yield from (f"{name}.{member.name} {member.value}" for member in thing)
    else:
        has_fields = dataclasses.is_dataclass(thing) or issubclass(thing, tuple)
        own = has_fields or (
            inspect.isfunction(thing.__init__) and not hasattr(thing, "_is_protocol")
        )
        yield f"{name}({_arguments(thing)})" if own else name
        for member in vars(thing).keys() - inspect.get_annotations(thing).keys():
            if not member.startswith("_") and member != "replace":
                yield from _describe(f"{name}.{member}", getattr(thing, member))


def _arguments(function):
    """Their names, order and kinds, and a `=` for each that may be left out."""
    words = []
    for one in inspect.signature(function).parameters.values():
        if one.kind == one.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        words.append(stars + one.name + "=" * (one.default is not one.empty))
    return ", ".join(word for word in words if word != "self")


def _flags(command, parser):
    positionals = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)
        elif not action.option_strings:
            positionals.append(action.metavar + (action.nargs or ""))
        elif action.dest != "help":
            choices = [f"={choice}" for choice in action.choices or ()] or [""]
            for flag in action.option_strings:
                yield from (
                    f"{command} {flag}{one}{' (required)' * action.required}" for one in choices
                )
    yield " ".join([command, *positionals])


def _launcher_flags():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        for path in sorted(forking.ROOT.glob("experiments/*.py")):
            if "__main__" in path.read_text():
                launcher = f"experiments/{path.name}"
                forking.finish(forking.start([launcher, "--helpxml"], cwd=folder, log=log))
                for flag in ElementTree.parse(log).iter("flag"):
                    if Path(flag.findtext("file")).stem in (path.stem, "launching", "studying"):
                        yield f"{launcher} --{flag.findtext('name')}"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(interface())))
