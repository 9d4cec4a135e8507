"""Tries today's code, or another model, on recorded runs or on cases from a file."""

from ampere.evals.cases import Case
from ampere.evals.evaluation import evaluate
from ampere.evals.judge import Judge
from ampere.evals.report import Evaluation

__all__ = ["Case", "Evaluation", "Judge", "evaluate"]
