from . import (
    analysis as analysis,
    base as base,
    metrics as metrics,
    seq2seq as seq2seq,
    torch as torch,
)
from .corpus.pipeline import prepare as prepare
from .corpus.settings import PreparationSettings as PreparationSettings
from .decoding.beam import beam_search as beam_search
from .decoding.sampling import Sampler as Sampler, sample as sample
from .engine.cache.compilation import enable_compilation_cache as enable_compilation_cache
from .engine.plan import Plan as Plan
from .engine.scoring import Scores as Scores
from .errors import InputError as InputError
from .export.exporting import export_vectors as export_vectors
from .fit.objectives import Likelihood as Likelihood, Margin as Margin
from .fit.presets import make_recipe as make_recipe
from .fit.pure import FitResult as FitResult, fit as fit
from .fit.recipe import Recipe as Recipe
from .fit.solvers.conjugate_gradient import ConjugateGradient as ConjugateGradient
from .fit.solvers.optax_adapter import Adam as Adam
from .fit.solvers.polyak import (
    LimitedMemoryDilation as LimitedMemoryDilation,
    Polyak as Polyak,
    SpaceDilation as SpaceDilation,
)
from .learning.api import learn as learn
from .learning.job import NothingLearnedError as NothingLearnedError
from .models.conditioning import (
    log_prob as log_prob,
    logits as logits,
    step_function as step_function,
    token_log_probs as token_log_probs,
)
from .space.facade import SentenceSpace as SentenceSpace
from .space.loading import load as load, load_for as load_for
from .space.recovery import Recovery as Recovery
from .status import Status as Status
from .storage.vectors import Vectors as Vectors
from .text.padding import pad_tokens as pad_tokens
from .text.reading import (
    TextFile as TextFile,
    read_chats as read_chats,
    read_sentences as read_sentences,
)
from .training.language_model import train as train
from .training.settings import TrainingSettings as TrainingSettings

__version__: str
