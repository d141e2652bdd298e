import subprocess
import sys

from whyoom.runtime.loops import peers


def test_the_work_of_a_worker_that_has_ended_is_no_standstill():
    before = peers._processor_time()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"], check=True)
    assert peers._processor_time() - before > 0.25
