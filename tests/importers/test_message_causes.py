import pytest
from oom_samples import FULL, TRACEBACK, new, old, report_on

from whyoom.core.units import GIB, MIB

# The arguments are the request, the capacity, allocated, free and reserved.
FIGURES = [
    ("live-tensors", FULL),
    ("live-tensors", old(0.02, 4, 2.9, 0.01, 3)),  # a quarter of the card is one ordinary context
    ("live-tensors", new(1, 24, 22, 0.5, 23, others=[23.5])),  # itself, under the host's id
    ("live-tensors", new(2, 24, 20, 0.1, 23.4, process=23.9)),  # in gaps, but the tensors leave no tenth free
    ("live-tensors", new(12, 24, 15, 4, 15.5, process=16, others=[4])),  # it would fail without the other too
    ("live-tensors", new(4, 12, 10.5, 0.5, 11, allowed=12)),
    ("live-tensors", new(0.2, 6, 12, 0, 12.3)),  # spilling on Windows
    ("outside-allocator", old(0.5, 24, 3, 0.2, 3.1)),
    ("outside-allocator", new(0.5, 24, 3, 0.2, 3.1, process=23.8)),
    ("outside-allocator", new(0.5, 24, 3, 0.2, 3.1, others=[23.8])),
    ("other-processes", new(0.5, 24, 3, 0.2, 3.1, process=3.6, others=[20.2])),
    ("other-processes", new(0.5, 24, 3, 0.2, 3.1, others=[20.2, 3.6])),
    ("other-processes", new(0.5, 24, 3, 0.2, 3.1, process=3.6)),  # in another container
    ("other-processes", new(0.5, 8, 1, 0.2, 1, process=1.3, others=[0.5] * 13)),
    ("fragmentation", new(6, 24, 8, 5, 18.5, process=19)),
    ("memory-cap", new(2, 24, 11, 12, 11.5, process=12, allowed=12)),
    ("memory-cap", new(2, 24, 5, 9, 5.5, process=6, others=[9], allowed=6)),
    ("huge-tensor", new(30, 24, 3, 0.2, 3.1, process=3.6, others=[20.2])),
    ("unknown", new(1, 24, 3, 20, 3.5)),
]
WORDS = [
    ("huge-tensor", None, "CUDA out of memory. Tried to allocate more than 1EB memory."),
    ("huge-tensor", 900 * GIB, "CUDA out of memory. Tried to allocate 900.00 GiB"),
    ("unknown", 1024 * MIB, "CUDA out of memory. Tried to allocate 1,024.00 MiB. GPU"),
    ("huge-tensor", 40 * GIB, "RuntimeError: Invalid buffer size: 40.00 GB"),
    (
        "live-tensors",
        GIB,
        "MPS backend out of memory (MPS allocated: 17.50 GiB, other allocations: 2.00 MiB, max allowed: 18.13 GiB). "
        "Tried to allocate 1024.00 MiB on private pool.",
    ),
    (
        "live-tensors",
        GIB,
        "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated : 7.00 GiB\n"
        "Requested : 1.00 GiB\nDevice limit : 8.00 GiB\nFree (according to CUDA): 0 bytes",
    ),
    (
        "memory-cap",
        2 * GIB,
        "CUDA out of memory. Allocation was preemptively rejected because it would exceed "
        "per_process_memory_fraction limit. Requested size: 2.00 GiB",
    ),
    ("unknown", None, "torch.OutOfMemoryError: Allocation on device"),
    ("unknown", None, 'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "../c10/cuda/CUDACachingAllocator.cpp":830'),
    ("unknown", 20 * MIB, "memory mapping failed with OOM on device 1 while trying to map 20971520 bytes"),
    ("unknown", 2 * GIB, "Tried to allocate 2.00 GiB"),
    ("unknown", None, "CUDA error: out of memory Search for `cudaErrorMemoryAllocation' in https://docs.nvidia.com"),
    ("unknown", None, "Unexpected error from cudaGetDeviceCount(). Error 2: out of memory"),
    ("unknown", None, "cuda execution failed with error 2\n3 workers stopped"),
    ("unknown", 512, "RuntimeError: Failed to allocate 512 bytes on device 'cuda:0'"),
    ("unknown", None, "RuntimeError: HIP error: out of memory"),
    ("unknown", None, "RuntimeError: Triton Error [CUDA]: out of memory"),
    ("unknown", None, "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
    ("unknown", None, "FIND was unable to find an engine to execute this computation"),
    ("unknown", 6 * MIB, "NCCL WARN Cuda failure 'out of memory'\nFailed to CUDA calloc 6291456 bytes"),
    ("unknown", None, "RuntimeError: DataLoader worker (pid 77) is killed by signal: Killed."),
    ("unknown", None, "epoch 3\nKilled"),
    ("host-ram", 4096, "DefaultCPUAllocator: not enough memory: you tried to allocate 4096 bytes."),
    (
        "host-ram",
        763 * MIB,
        "MemoryError: Unable to allocate 763. MiB for an array with shape (10,) and data type int8",
    ),
    ("host-ram", None, TRACEBACK + "MemoryError"),
    ("host-ram", None, "OSError: [Errno 12] Cannot allocate memory"),
    ("host-ram", None, "Memory cgroup out of memory: Killed process 9 (python) total-vm:9kB, anon-rss:8kB"),
    ("host-ram", None, "slurmstepd: error: Detected 1 oom_kill event in StepId=12.batch."),
    ("host-ram", None, "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."),
    (
        "host-ram",
        None,
        "Unexpected bus error encountered in worker. This might be caused by insufficient shared memory",
    ),
]


@pytest.mark.parametrize(("cause", "text"), FIGURES)
def test_the_figures_give_the_cause(cause, text):
    assert report_on(text).findings[0].cause == cause


@pytest.mark.parametrize(("cause", "requested", "text"), WORDS)
def test_other_wordings(cause, requested, text):
    report = report_on(text)
    assert (report.findings[0].cause, report.oom.requested) == (cause, requested)
    assert (f"Next: {report.next_command}" in str(report)) == ("shared memory" not in text)


def test_the_parts_of_the_bar_sum_to_the_card():
    [device] = report_on(FULL).devices
    assert {share.label: share.bytes / GIB for share in device.shares} == {
        "tensors": 20.25,
        "cache": 0.75,
        "outside the allocator": 0.5,
        "other processes": 1.25,
        "free": 0.75,
    }


def test_memory_outside_the_allocator_may_be_a_kernels_stack():
    frame = '  File "/env/site-packages/spconv/conv.py", line 9, in forward\n'
    report = report_on(TRACEBACK + frame + old(0.02, 9.78, 1.2, 0.01, 1.27))
    main, maybe = report.findings
    assert (main.cause, round(main.bytes / GIB, 2)) == ("outside-allocator", 8.5)
    assert (maybe.cause, maybe.bytes, maybe.basis) == ("kernel-stack", 65_536 * 68 * 1536, "assumed")
    assert [words in " ".join(main.cannot_help) for words in ("smaller batch", "max_split_size_mb")] == [True, True]
    assert report.next_command == "whyoom scan --gpu rtx3080 spconv"


def test_the_next_command_names_the_card_and_quotes_the_script():
    report = report_on(TRACEBACK.replace("rl/train", "r l/$(x)") + FULL)
    assert report.next_command == "whyoom simulate --gpu rtx4090 '/home/ada/r l/$(x).py'"


def test_a_warning_is_not_a_verdict():
    assert (
        report_on("memory allocation failed with OOM on device 0 while trying to allocate 9 bytes").verdict == "unknown"
    )
