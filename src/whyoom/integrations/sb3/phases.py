"""Marks the rollouts, updates and evaluations of every algorithm."""

from types import ModuleType
from typing import Any

from whyoom.core import libraries
from whyoom.runtime.observe import phases
from whyoom.runtime.process import patches
from whyoom.runtime.process.imports import after_import


@libraries.register("phases")
def mark_phases() -> None:
    after_import("stable_baselines3.common.base_class", _watch_algorithms)
    for module in ("stable_baselines3.common.evaluation", "sb3_contrib.common.maskable.evaluation"):
        phases.mark_on_import(module, "evaluate_policy", "evaluation")


def _watch_algorithms(base_class: ModuleType) -> None:
    def on_subclass(algorithm: type, /, **kwargs: Any) -> None:
        super(base_class.BaseAlgorithm, algorithm).__init_subclass__(**kwargs)
        _mark(algorithm)

    patches.replace(base_class.BaseAlgorithm, "__init_subclass__", classmethod(on_subclass))
    for algorithm in phases.subclasses(base_class.BaseAlgorithm):
        _mark(algorithm)


def _mark(algorithm: type) -> None:
    phases.mark(algorithm, "collect_rollouts", "rollout")
    phases.mark(algorithm, "train", "update")
