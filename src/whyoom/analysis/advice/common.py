"""The advice that several causes share, and the common remedies that people try in vain."""

from whyoom.analysis.evidence import Evidence
from whyoom.core.changes import Change
from whyoom.core.units import format_size
from whyoom.report import Advice

SMALLER_BATCH = Advice(text="Use a smaller batch, or shorter or smaller inputs.", changes_results=True)
SMALLER_EVALUATION = Advice(
    text="Evaluate on fewer rows at a time, or on smaller inputs. The training's batch can stay.",
    changes_results=False,
    results_checked=False,
)
SPARSE_MATRIX = Advice(
    text="Multiply by a sparse adjacency matrix, which needs no row for each edge.",
    changes_results=False,
    results_checked=False,
)
SAMPLE_GRAPH = Advice(
    text="Work on a part of the graph at a time: sample neighbours, or cluster.", changes_results=True
)
NO_GRAD = Advice(
    text="Run evaluation and rollouts under torch.no_grad(), and keep loss.item() rather than the loss.",
    changes_results=False,
)
CHUNK = Advice(
    text="Run the largest module on a slice of the batch at a time.",
    code="whyoom.chunked(module, size)",
    changes_results=False,
    results_checked=False,
)
SLICE = Advice(
    text="Compute it in slices along its largest dimension, and reduce each slice before the next.",
    changes_results=False,
    results_checked=False,
)
CHECK_SHAPE = Advice(
    text="Check that its shape is meant: broadcasting [N, 1] with [N] gives [N, N].", changes_results=True
)
RAISE_CAP = Advice(
    text="Raise or remove set_per_process_memory_fraction, or per_process_memory_fraction in the allocator's options.",
    changes_results=False,
)
LOOK = Advice(
    text="While the job runs, see who holds the card.",
    code="nvidia-smi --query-compute-apps=pid,name,used_memory --format=csv",
    changes_results=False,
)
END_OTHERS = Advice(text="End them, or choose a free card with CUDA_VISIBLE_DEVICES.", changes_results=False)
WORKERS_OFF_GPU = Advice(
    text="Keep workers on the CPU, and have each rank use only its own card (set_device, map_location).",
    changes_results=False,
)
NO_PREALLOCATION = Advice(
    text="If JAX or TensorFlow is imported, stop it from taking most of the card in advance.",
    code="export XLA_PYTHON_CLIENT_PREALLOCATE=false TF_FORCE_GPU_ALLOW_GROWTH=true",
    changes_results=False,
)
FEWER_CHANNELS = Advice(
    text="Give NCCL fewer channels, at some cost in speed, and make fewer process groups.",
    code="export NCCL_MAX_NCHANNELS=4",
    changes_results=False,
)
SPCONV_2 = Advice(text="If the job uses spconv 1, install spconv 2, which has no such stack.", changes_results=False)

EMPTY_CACHE = "torch.cuda.empty_cache(): PyTorch gave back all the cache that it could before it raised this error."
GPU_REMEDIES = "A larger GPU, empty_cache() or the CUDA allocator's options: the memory that ran out is not the GPU's."


def expandable(backend: str, *, proven: bool = False) -> Advice:
    variable = {"HIP": "PYTORCH_HIP_ALLOC_CONF", "XPU": "PYTORCH_ALLOC_CONF"}.get(backend, "PYTORCH_CUDA_ALLOC_CONF")
    sequel = ". A replay of this run fits with them." if proven else ", which needs torch 2.1 or later."
    return Advice(
        text=f"Turn on expandable segments{sequel}",
        code=f"export {variable}=expandable_segments:True",
        change=Change(f"env:{variable}", "expandable_segments:True") if proven else None,
        changes_results=False,
    )


def options_in_vain(card: Evidence) -> tuple[str, ...]:
    """Those that torch's own message suggests, whatever the gaps."""
    if card.gaps is None or card.gaps * 10 >= card.capacity:
        return ()
    options, gaps = "expandable_segments or max_split_size_mb", format_size(card.gaps)
    if card.gaps + card.free < card.requested:
        return (f"{options}: even with no gaps, which take {gaps}, the request would not fit.",)
    if card.tensors > card.outside + card.others:
        return ()  # it may be just enough
    return (f"{options}: only {gaps} is lost to fragmentation.",)
