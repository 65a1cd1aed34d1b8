"""The evaluation data sets, with their sources, licences and checksums.

docs/results/README.md says how each source was checked.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from data import data_recipes as recipes


class File(NamedTuple):
    """How one file of the evaluation data is rebuilt.

    Attributes:
        sha256: The checksum that the file must have.
        sources: The files on GitHub that it is made from, each as OWNER/REPOSITORY/COMMIT/PATH.
            A file without sources can be checked, but cannot be rebuilt.
        make: Takes the bytes of each source, and returns the bytes of the file.
    """

    sha256: str
    sources: Sequence[str] = ()
    make: Callable[..., bytes] = bytes


class DataSet(NamedTuple):
    """A group of files with one origin.

    Attributes:
        credit: The name of the data, and who made it.
        licence: The terms under which it may be used.
        files: The files, by their paths within the output folder.
    """

    credit: str
    licence: str
    files: Mapping[str, File]


def _table(name: str) -> list[str]:
    """Returns the lines of one of the lists that lie beside this module."""
    return Path(__file__).with_name(name).read_text().splitlines()


def _files(
    prefix: str | tuple[str, ...], sources: Sequence[str] = (), make: Callable[..., bytes] = bytes
) -> dict[str, File]:
    """Describes the files of SHA256SUMS whose paths begin with `prefix`, or with one of several.

    In a source, {} stands for the name of the file that is made from it.
    """
    return {
        path: File(sha256, [source.format(Path(path).name) for source in sources], make)
        for sha256, path in map(str.split, _table("SHA256SUMS"))
        if path.startswith(prefix)
    }


_NTREX = [
    "MicrosoftTranslator/NTREX/c9f006f2c132c932b83ccd7aaa6a35930dd9c370"
    "/NTREX-128/newstest2019-src.eng.txt"
]
_IWSLT = [
    "25125334-bjtu/transformer-iwslt17/e051be52373e58e3c1ef3a99bfa41cbd062fa705"
    "/en-de/en-de/IWSLT17.TED.tst2013.en-de.en.xml"
]
_BLIMP = ["alexwarstadt/blimp/3e56b06fcabca9b30822fc66435fca6b1aa40bb1/data/{}"]
_MULTI30K = ["multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/{}.gz"]
_YELP = [
    "lijuncen/Sentiment-and-Style-Transfer/f06c20134b72033375770382cff2cfb94649f688/data/yelp/{}"
]
_STSB = ["PhilipMay/stsb-multi-mt/99a65f1b68667f69a57bea13f602c7c9c27a9fcd/data/{}"]
_TASKS = [
    "ericwtodd/function_vectors/fb9eac7b6dc707ea1475a717379916007fe448d5"
    "/dataset_files/abstractive/{}"
]
_RELATIONS = "evandez/relations/1b9ec3cf2b8368e42bde7e80fcef384312a6ec07/data"
_FACTUAL = "facts/city", "facts/country", "facts/food"
_COMMONSENSE = "facts/fruit", "facts/object", "facts/task", "facts/work"
_INSTRUCTIONS = [
    "microsoft/llm-steer-instruct/9dac937ef6fc3e483b1efc13863deeb03ec38dbe"
    "/data/ifeval_wo_instructions.jsonl"
]
_WIKIPEDIA = _table("wikipedia.sources")

SETS = {
    "news": DataSet(
        "The English side of NTREX-128 (Federmann, Kocmi and Xin 2022)",
        "CC BY-SA 4.0",
        _files("news/news", _NTREX, recipes.shuffled)
        | _files(
            "news/passages", _NTREX, partial(recipes.passages, ranges=_table("passages.ranges"))
        ),
    ),
    "ted": DataSet(
        "TED talks from IWSLT 2017 (Cettolo, Girardi and Federico 2012)",
        "CC BY-NC-ND 3.0: evaluate only",
        _files("ted/", _IWSLT, recipes.segments),
    ),
    "blimp": DataSet("BLiMP (Warstadt et al. 2020)", "CC BY 4.0", _files("blimp/", _BLIMP)),
    "multi30k": DataSet(
        "Multi30K (Elliott et al. 2016)",
        "non-commercial: ship no model trained on it",
        _files("multi30k/", _MULTI30K, recipes.unpacked),
    ),
    "yelp": DataSet(
        "Yelp reviews with human rewrites (Li, Jia, He and Liang 2018)",
        "CC BY-SA 4.0 and Yelp's terms: evaluate only",
        _files("yelp/", _YELP),
    ),
    "stsb": DataSet(
        "The STS Benchmark (Cer et al. 2017)",
        "scores CC BY-SA 4.0, text mixed: evaluate only",
        _files("stsb/", _STSB),
    ),
    "tasks": DataSet("Word tasks (Todd et al. 2024)", "MIT", _files("tasks/", _TASKS)),
    "facts": DataSet(
        "Facts in ten relations (Hernandez et al. 2024)",
        "MIT",
        _files(_FACTUAL, [_RELATIONS + "/factual/{}"])
        | _files(_COMMONSENSE, [_RELATIONS + "/commonsense/{}"]),
    ),
    "instructions": DataSet(
        "IFEval's prompts without their format rules (Zhou et al. 2023; Stolfo et al. 2024)",
        "MIT, and Apache 2.0 for IFEval",
        _files("instructions/", _INSTRUCTIONS, recipes.requests),
    ),
    "wikipedia": DataSet(
        "English Wikipedia's contributors, 2018, as extracted in JohanMadsen/02807_Project",
        "CC BY-SA 3.0",
        _files("wikipedia/dev", _WIKIPEDIA, partial(recipes.sentences, hashes=_table("dev.hashes")))
        | _files(
            "wikipedia/test", _WIKIPEDIA, partial(recipes.sentences, hashes=_table("test.hashes"))
        )
        | _files("wikipedia/train")
        | _files("wikipedia/articles"),
    ),
}
