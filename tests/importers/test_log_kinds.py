"""Failures other than the allocator's: each source's wordings, with figures of our own."""

from pathlib import Path

import pytest
from oom_samples import DAMAGE, FULL, TRACEBACK, chopped, log_of, new, old, prefixed, report_on

from whyoom.core.allocator.options import Options
from whyoom.core.units import GIB
from whyoom.report.html import render

LOGS = Path(__file__).parent / "logs"
CHATTER = "step 1200 | loss 0.4312 | lr 3e-4\n"

# The cause, what the report must say, and what it must not.
ANSWERS = {
    "vllm_kv_cache": ("kv-cache", ["24.0 GiB", "3.18 GiB", "max_model_len", "--max-model-len 34736"], "no_grad"),
    "vllm_free_on_startup": ("other-processes", ["20.2 GiB", "3.25 GiB", "22.5 GiB", "GPU 0"], "no_grad"),
    "shm_allocate": ("host-ram", ["--shm-size", "fewer workers"], "buffer"),
    "mmap_count": ("system-limit", ["vm.max_map_count"], "Out of memory"),
    "mmap_weights": ("host-ram", ["file of 22.2 GiB"], "workers"),
    "ranks_all_on_gpu0": ("other-processes", ["own ranks", "card 0", "map_location"], "End them"),
    "rocm_hsa_abort": ("unknown", ["Out of memory on the GPU", "4.0 MiB free"], "nvidia-smi"),
    "mps_command_buffer": ("unknown", ["Out of memory on the GPU", "Metal"], "nvidia-smi"),
    "slurm_oom_kill": ("host-ram", ["Slurm", "--mem"], "container"),
    "windows_paging_file": ("host-ram", ["page file"], "buffer"),
    "async_bare": ("unknown", ["cudaMallocAsync"], "2.3"),
    "windows_fragmentation": ("fragmentation", ["max_split_size_mb:128"], "expandable_segments:True"),
    "sglang_current": ("kv-cache", ["on the GPU", "above 0.601"], "host"),
    "jax_request": ("unknown", ["GPU 0, asking for 48.0 GiB", "JAX"], "host"),
    "vulkan_isaac": ("unknown", ["on the GPU", "renderer", "fewer environments"], "host"),
    "pinned_host_wsl": ("host-ram", ["pin_memory=False"], "nvidia-smi"),
    "splat_garbage_size": ("huge-tensor", ["128 TiB", "Rebuild"], "slices"),
    "isaac_same_process": ("outside-allocator", ["19.6 GiB", "fewer environments"], "JAX"),
}
# For each verdict, cause and words of the report, the texts that get them.
WORDINGS = {
    ("oom", "kv-cache", "room for 4,464 tokens"): [
        "The model's max seq len (32768) is larger than the maximum number of tokens that can be stored in KV cache "
        "(4464). Try increasing `gpu_memory_utilization`",
        "the estimated maximum model length is 4464. Try increasing `gpu_memory_utilization` or decreasing "
        "`max_model_len` when initializing the engine.",
    ],
    ("oom", "kv-cache", "gpu_memory_utilization"): [
        "ValueError: No available memory for the cache blocks.",
        "RuntimeError: CUDA out of memory occurred when warming up sampler with 256 dummy requests.",
    ],
    ("oom", "kv-cache", "fp8_e4m3"): ["Not enough memory. Please try to increase --mem-fraction-static."],
    ("oom", "kv-cache", "max_running_requests"): ["RuntimeError: Decode out of memory. Try to lower your batch size."],
    ("oom", "memory-cap", "device_memory_fraction"): ["Out of CUDA pre-allocated memory."],
    ("oom", "unknown", "accelerate"): ["RuntimeError: No executable batch size found, reached zero."],
    ("oom", "unknown", "renderer"): ["[Error] [omni.rtx] Out of GPU memory allocating resource 'flow'"],
    ("oom", "unknown", "NCCL"): ["NCCL WARN Failed to CUDA malloc 6291456 bytes"],
    ("oom", "host-ram", "pin_memory=False"): ["NCCL WARN Failed to CUDA host alloc 33554432 bytes"],
    ("oom", "host-ram", "object_store_memory"): ["The local object store is full of objects that are still in scope"],
    ("oom", "system-limit", "ulimit -l"): ["NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"],
    ("oom", "kv-cache", "mem_fraction_static"): ["Not enough memory. Please try to increase --mem-fraction-static."],
    ("oom", "other-processes", "--gpu-memory-utilization 0.49"): [
        "Free memory on device (12.0/24.0 GiB) on startup is less than desired GPU memory utilization (0.9, 21.6 GiB).",
    ],
    ("unknown", "other-processes", "changed"): ["AssertionError: Error in memory profiling. Initial free memory 8"],
    ("oom", "live-tensors", "max_num_seqs"): [
        f'  File "/env/site-packages/vllm/v1/worker/gpu_worker.py", line 9, in execute_model\n{FULL}'
    ],
    ("oom", "model-state", "device_map"): [
        "ValueError: \n    Some modules are dispatched on the CPU or the disk. Make sure you have enough GPU RAM",
        "you need to set `llm_int8_enable_fp32_cpu_offload=True` and pass a custom `device_map` to",
        "ValueError: You are trying to offload the whole model to the disk.",
        "You are attempting to load an FP8 model with a device_map that contains a CPU or disk device.",
    ],
    ("oom", "host-ram", "--shm-size"): [
        "RuntimeError: unable to write to file </torch_76_3625483894> at THAllocator.c:383",
        "RuntimeError: unable to write to file </torch_722_78_1>: No space left on device (28)",
        "DataLoader worker (pid 5) is killed by signal: Bus error. It is possible that dataloader's workers are out "
        "of shared memory.\nRuntimeError: DataLoader worker (pid(s) 5) exited unexpectedly",
        "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-Ab1 (size 9637888)",
        "    sl = self._semlock = _multiprocessing.SemLock(\nOSError: [Errno 28] No space left on device",
        'Usage of EmptyDir volume "dshm" exceeds the limit "8Gi".',
    ],
    ("unknown", "unknown", "/dev/shm"): ["DataLoader worker (pid 13) is killed by signal: Bus error."],
    ("oom", "system-limit", "vm.max_map_count"): [
        "unable to mmap 2048 bytes from file <filename not specified>: Cannot allocate memory (12)",
    ],
    ("oom", "system-limit", "ulimit -n"): [
        "NCCL WARN Error while creating shared memory segment /dev/shm/n (size 96), error: Too many open files (24)",
        "RuntimeError: received 0 items of ancdata",
        "Too many open files. Communication with the workers is no longer possible.",
        "unable to open shared memory object </torch_9_1> in read-write mode: Too many open files (24)",
        "unable to open shared memory object </torch_9_1> in read-write mode",
    ],
    ("oom", "host-ram", "--mem=SIZE"): [
        "slurmstepd: error: Detected 1 oom-kill event(s) in step 34.0 cgroup.",
        "slurmstepd-n7: error: Step 11.0 exceeded memory limit (41393168 > 20971520), being killed",
        "srun: error: node01: tasks 0-3: Out Of Memory",
        "State: OUT_OF_MEMORY (exit code 0)",
        "1001.0   python   OUT_OF_ME+   0:125",
        TRACEBACK + "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.\n"
        "slurmstepd: error: Detected 1 oom_kill event in StepId=1.batch. Some of the step tasks have been OOM Killed.",
    ],
    ("unknown", "unknown", "--mem=SIZE"): ["slurmstepd: Exceeded step memory limit at some point."],
    ("oom", "host-ram", "resources.requests.memory"): [
        "The node was low on resource: memory. Container t was using 5053216Ki, which exceeds its request of 0.",
        "Warning   Evicted   The node had condition: [MemoryPressure].",
    ],
    ("oom", "host-ram", "--memory"): [
        "Last State: Terminated\n  Reason: OOMKilled\n  Exit Code: 137",
        '"OOMKilled": true,\n"ExitCode": 137',
        "OutOfMemoryError: Container killed due to memory usage",
    ],
    ("oom", "host-ram", "ran out of RAM"): [
        "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.",
        "=>> PBS: job killed: mem 9000000kb exceeded limit 8388608kb",
        "Job has gone over memory limit of 2048 megabytes.",
        "Your session crashed after using all available RAM.",
    ],
    ("oom", "host-ram", "page file"): ["Couldn't open shared file mapping: <torch_1_2>, error code: <1455>"],
    ("unknown", "unknown", "was killed"): [
        "ProcessExitedException: process 1 terminated with signal SIGKILL",
        "failed (exitcode: -9) local_rank: 0 (pid: 81) of binary: /bin/python",
        "died with <Signals.SIGKILL: 9>.",
        "['python', 'train.py'] exits with return code = -9",
        "trainer-1 exited with code 137",
        "The exit codes of the workers are {SIGKILL(-9)}",
        "process rank 0 with PID 0 on node a exited on signal 9 (Killed).",
        "srun: error: node01: task 0: Killed",
    ],
    ("unknown", "unknown", "without a word"): [
        "BrokenProcessPool: A process in the process pool was terminated abruptly while the future was running",
        "RuntimeError: DataLoader worker (pid(s) 11, 12) exited unexpectedly",
        "One of the subprocesses has abruptly died during map operation.",
    ],
    ("oom", "unknown", "rocm-smi"): ["RuntimeError: miopenStatusAllocFailed", "HIPBLAS_STATUS_ALLOC_FAILED"],
    ("unknown", "unknown", "threads"): [
        "HSA Error 4104: HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed to allocate the necessary resources.",
        "HSA_STATUS_ERROR_OUT_OF_RESOURCES: Code: 0x1008 Available Free mem : 20300 MB",
    ],
    ("oom", "unknown", "Metal"): ["failed assertion `Failed to allocate private MTLBuffer for size 9000000'"],
    ("oom", "unknown", "Paste all of it"): [
        FULL[FULL.index("try setting") :],
        FULL[FULL.index("Of the allocated") :],
        old(1, 24, 20, 1, 22).partition("capacity;")[2],
        "Free (according to CUDA): 0 bytes\nPyTorch limit (set by user-supplied memory fraction): 17179869184.00 GiB",
        "Use PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0 to disable upper limit for memory allocations",
    ],
    ("oom", "memory-cap", "expandable_segments_reserve"): [
        f"{FULL} This allocation exceeds the expandable-segment reserve of 1.00 GiB"
    ],
}


def said(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize("name", sorted(path.stem for path in LOGS.iterdir()))
def test_a_log_however_it_comes(name):
    cause, wanted, wrong = ANSWERS[name]
    text = (LOGS / f"{name}.log").read_text()
    forms = {"plain": text, "long": CHATTER * 20_000 + text + CHATTER * 20_000}
    forms |= {how: DAMAGE[how](text) for how in ("crlf", "utf-16", "json", "docker", "fenced", "colours", "html")}
    forms |= {width: chopped(text, width) for width in range(61, 100, 3)}
    for form, content in forms.items():
        report = report_on(content)
        assert (report.verdict, report.findings[0].cause) == ("oom", cause), form
        assert [words for words in wanted if words not in said(report)] == [], form
        assert wrong not in said(report), form


@pytest.mark.parametrize(("answer", "text"), [(answer, text) for answer in WORDINGS for text in WORDINGS[answer]])
def test_a_wording(answer, text):
    report = report_on(CHATTER + text)
    assert (report.verdict, report.findings[0].cause) == answer[:2]
    assert answer[2] in said(report)


@pytest.mark.parametrize(
    "text",
    [
        "Free memory on device (78.6/79.1 GiB) on startup. Desired GPU memory utilization is (0.9, 71.2 GiB).",
        "Available KV cache memory: 9.5 GiB\nGPU KV cache size: 77,000 tokens",
        "The node was low on resource: ephemeral-storage. Container t was using 34260Ki",
        "OSError: [Errno 28] No space left on device: 'out/model.pt'",
        "unable to open shared memory object </torch_9_1> in read-write mode: No such file or directory (2)",
        "NCCL WARN Error while creating shared memory segment /dev/shm/n (size 96), error: Permission denied (13)",
        "exitcode: 1 (pid: 137)",
    ],
)
def test_a_neighbouring_text_is_no_failure(text):
    assert log_of(text).failures == []


TIME_LIMIT = "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
HALVED = "WARNING CUDA out of memory with batch=64. Reducing to batch=32 and retrying (1/3).\n  100/100  9.1G  0.9\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TIME_LIMIT + "srun: error: n1: task 0: Killed", "time limit"),
        (HALVED + TIME_LIMIT, "time limit"),
        ("Killed\nTERM_RUNLIMIT: job killed after reaching LSF run time limit.", "time limit"),
        ("=>> PBS: job killed: walltime 77 exceeded limit 30", "time limit"),
        (TIME_LIMIT.replace("TIME LIMIT", "PREEMPTION") + "failed (exitcode: -9)", "preempted"),
        ("OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376.", "num_stages"),
        (HALVED + "100 epochs completed in 1.2 hours.", "recovered"),
        (f"{FULL}\nskipping batch\n{CHATTER}", "recovered"),
        (f"{FULL}\n{CHATTER}Training finished", "recovered"),
    ],
)
def test_a_job_that_ended_for_another_reason_is_not_out_of_memory(text, words):
    report = report_on(text)
    assert (report.verdict, report.oom, report.findings) == ("unknown", None, ())
    assert words in said(report) and words in render(report)


@pytest.mark.parametrize(
    "text",
    [
        f"{HALVED}{TRACEBACK}{FULL}",
        f"{TRACEBACK}{FULL}\n{TIME_LIMIT}",  # the other ranks hung
        f"{TRACEBACK}{FULL}\nTraining finished",
        f"{FULL}\nI tried reducing batch size, and it fails at\nstep 4",
    ],
)
def test_what_follows_a_fatal_failure_does_not_excuse_it(text):
    assert report_on(text).verdict == "oom"


def test_a_kill_that_follows_a_failure_on_the_card_does_not_hide_it():
    report = report_on(f"{TRACEBACK}{FULL}\nfailed (exitcode: -9) local_rank: 1")
    assert (report.findings[0].cause, report.oom.capacity) == ("live-tensors", 23.5 * GIB)


@pytest.mark.parametrize(
    ("prefix", "others", "own"),
    [("[rank0]: ", [5, 5, 5], True), ("", [8, 8], True), ("[rank3]: ", [15], False), ("", [5, 5, 5], False)],
)
def test_ranks_are_told_from_strangers(prefix, others, own):
    text = new(0.5, sum(others) + 8.1, 7.5, 0.1, 7.6, process=8, others=others)
    report = report_on(prefixed(TRACEBACK + text, prefix))
    assert report.findings[0].cause == "other-processes"
    assert ("own ranks" in said(report), "End them" in said(report)) == (own, not own)


def test_options_that_size_address_space_are_accepted():
    text = "expandable_segments_reserve:40G,expandable_segments_reserve_by_class:[a:0.5,b:2G],expandable_segments:True"
    assert Options.parse(text) == Options(expandable_segments=True)
