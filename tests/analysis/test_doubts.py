import json
import random

from analysis.scripted import Job

from whyoom.core.capture import events as ev
from whyoom.core.units import GIB, MIB
from whyoom.report.json import dumps

BEST_FIRST = ["fits", "tight", "unknown", "oom"]


def holding(size):
    job = Job()
    job.alloc(size)
    return job


def test_no_doubt_makes_a_verdict_more_favourable_and_fits_never_stands_beside_one_without_a_bound():
    verdicts = set()
    for seed in range(150):
        chance, job = random.Random(seed), Job()
        for job.pid in range(1, chance.randint(2, 4)):
            job.context(GIB // 4, chance.choice([0, GIB // 4]))
            job.alloc(chance.randint(1, 7000) * MIB, device=chance.randrange(2))
        before = job.report(cards=2, card_was_chosen=False)
        for _ in range(5):
            job.pid = chance.randint(0, 4)
            bound = chance.choice([None, 0, -GIB, *(chance.randint(1, 6000) * MIB for _ in range(5))])
            job.add(ev.Doubt, chance.choice("ab"), chance.choice("cd"), None, bound, "Look.")
            after = job.report(cards=2, card_was_chosen=False)
            for old, new in zip([before, *before.devices], [after, *after.devices], strict=True):
                assert BEST_FIRST.index(new.verdict) >= BEST_FIRST.index(old.verdict), seed
                assert (new.verdict == "oom") == (old.verdict == "oom"), seed
            assert set(after.fits_on) <= set(before.fits_on), seed
            if bound is None or any(doubt.bound is None for doubt in before.doubts):
                assert {each.verdict for each in [after, *after.devices]} <= {"unknown", "oom"}, seed
                assert after.fits_on == () and after.exit_status, seed
            verdicts.add(after.verdict)
            before = after
    assert verdicts == set(BEST_FIRST)


def test_a_doubt_is_in_the_json_and_beside_the_verdict():
    job = holding(GIB)
    job.add(ev.Doubt, "branch", "A branch never ran.", "/job/train.py:7", None, "Try --full.")
    report = job.report(engine="driver", torch="2.9.0", card_was_chosen=False)
    fields = json.loads(dumps(report))
    assert fields["doubts"] == [
        {"kind": "branch", "where": "train.py:7", "text": "A branch never ran.", "bound": None, "next": "Try --full."}
    ]
    assert (fields["engine"], fields["torch"], fields["fits_on"]) == ("driver", "2.9.0", [])
    assert str(report).splitlines()[1] == "? A branch never ran (train.py:7). Try --full."
    assert "No known card" not in str(report)


def test_bounds_add_up_over_the_processes_of_a_card_but_not_over_repeats():
    job = holding(5 * GIB)
    for bound in (2 * GIB, 3 * GIB):
        job.add(ev.Doubt, "shapes", "A batch may be larger.", None, bound, "Try --full.")
    assert (job.report().verdict, job.report().devices[0].uncertainty) == ("fits", 3 * GIB)
    job.pid = 2
    job.alloc(MIB)
    job.add(ev.Doubt, "shapes", "A batch may be larger.", None, 3 * GIB, "Try --full.")
    assert (job.report().verdict, [doubt.bound for doubt in job.report().doubts]) == ("tight", [6 * GIB])


def test_a_run_that_died_of_a_refusal_says_nothing_of_larger_cards_or_of_its_other_one():
    job = holding(6 * GIB)
    job.alloc(GIB, device=1)
    job.refuse(5 * GIB)
    job.add(ev.Crashed, "OutOfMemoryError", "CUDA out of memory.", None)
    report = job.report(cards=2, outcome=("exited", 1), card_was_chosen=False)
    assert ([device.verdict for device in report.devices], report.fits_on) == (["oom", "unknown"], ())
    assert "crashed" not in str(report)
