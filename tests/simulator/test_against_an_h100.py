"""What the null GPU cannot run, against calls that were measured on an H100."""

import runpy
import statistics

import pytest
from support import ROOT

from whyoom.core.catalog import gpus, overheads
from whyoom.core.units import MIB

COMPARE = runpy.run_path(str(ROOT / "benchmarks/real_gpu/compare.py"))


@pytest.mark.slow
def test_recurrent_layers():
    errors = COMPARE["call_errors"]("recurrent", 60)
    assert statistics.median(map(abs, errors)) < 0.01
    assert sum(abs(error) <= 0.1 for error in errors) >= 57


@pytest.mark.slow
def test_cudnn_attention():
    errors = COMPARE["call_errors"]("attention")
    assert len(errors) > 20
    assert max(map(abs, errors)) < 0.01


@pytest.mark.parametrize(("eager", "measured"), [(False, 630), (False, 760), (True, 2196)])
def test_the_context_of_a_training_job_is_within_its_uncertainty(eager, measured):
    size, uncertainty = overheads.context(next(card for card in gpus.known() if card.id == "h100"), eager=eager)
    assert abs(size - measured * MIB) <= uncertainty
