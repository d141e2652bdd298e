"""Every known wording of running out of memory.

Lines break anywhere, even inside a number, so the patterns match *squeezed* text: lower case, with no spaces, line
ends or markup. A message is an opening followed by figures, and either may be missing from what was pasted.
"""

import functools
import itertools
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from whyoom.core.units import GIB
from whyoom.importers.logs.failure import ON_HOST, Failure, Kind

_NOISE = re.compile(r"[^a-z0-9.,;:()=/]+|(?<!\d)/(?!\d)")
_NUMBER = r"(?<!\d)(?:\d{1,3}(?:,\d{3}){1,7}(?:\.\d{1,9})?|\d{1,24}(?:[.,]\d{1,9}|\.)?(?:e\d\d)?)"
_SIZE = rf"({_NUMBER}(?:[kmgtpe]i?b|bytes?|b(?![a-z])))"
_PARTS = re.compile(r"([\d.,]+(?:e\d\d)?)([kmgtpe]?)")
_NOT_AVAILABLE = 1 << 63  # NVML answers 2^64 - 1 when it does not know
_REACH = 300  # squeezed characters between two parts of one message
# The words in a program that handles the error, rather than the error.
_CODE = re.compile(
    r"""["'] (?:not )?in (?:str|repr)\("""
    r"|^\s*(?:except\b|raise\b|(?:el)?if .*:\s*$|print\(|import |from \S+ import)"
)
_SHARED = r"(?:(?:devshm)?torch\d|filenamenotspecified)"  # the file of a tensor that processes share
_OPEN_SHARED = r"unabletoopensharedmemoryobject.{0,80}?inreadwritemode"
# A shell or a launcher says only this of a process that the kernel killed.
_KILLED = re.compile(
    r"^\s*Killed\s*$|: +\d+ Killed\b|^\W*(?:zsh:|\d+) killed  "
    r"|(?i:exit(?:ed)?(?: with)?(?: exit)?[ _]?(?:code|status)|return ?code|exited \()[\s:=\"]{0,20}(?:-9|137)\b"
)

# An opening's kind, who speaks, and the pattern. The first of those that match at one place wins.
_OPENINGS: tuple[tuple[Kind, str, str], ...] = (
    ("absurd", "CUDA", r"(?:(?:cuda|hip|xpu)outofmemory\.?)?triedtoallocatemorethan1eb"),
    ("preempted", "CUDA", r"(?:(?:cuda|hip)outofmemory\.?)?allocationwaspreemptivelyrejected"),
    ("warm-up", "vLLM", r"(?:cuda)?outofmemoryoccurredwhenwarmingup"),
    ("allocator", "CUDA", r"cudaoutofmemory"),
    ("allocator", "CUDA", r"allocationondevice(?=\d{1,3}wouldexceed)"),  # cudaMallocAsync
    ("async", "CUDA", r"(?:error:|processing)allocationondevice(?!\d{1,3}wouldexceed)"),
    ("allocator", "HIP", r"hipoutofmemory"),
    ("allocator", "XPU", r"xpuoutofmemory"),
    ("mps", "MPS", r"mpsbackendoutofmemory"),
    ("block-limit", "XPU", r"cannotallocatememoryblockwithsizelargerthan"),
    ("block-limit", "MPS", r"invalidbuffersize(?=:\d)|totalbytesofndarray23[12]"),
    ("no-nvml", "CUDA", r"nvmlsuccess==.{1,80}?internalassertfailed.{0,200}?cachingallocator"),
    ("retry", "CUDA", r"memory(?:allocation|mapping)failedwithoom"),
    ("pinned", "CUDA", r"cuda(?:mallochost|hostalloc|hostregister).{0,60}?outofmemory"),
    ("pinned", "NCCL", r"failedtocudahostalloc"),
    ("driver", "CUDA", r"cuda(?:runtime|driver)?(?:err(?:or)?|failure)[:(\d)]{0,8}outofmemory"),
    ("driver", "CUDA", r"cudaerrormemoryallocation|cudamallocfailed:outofmemory"),
    ("driver", "CUDA", r"error=?2:outofmemory|tritonerrorcuda:outofmemory"),
    ("driver", "HIP", r"hiperror:?(?:outofmemory|memoryallocation)|hip(?:runtimeerror|failure)[:(\d)]{0,8}outofmemory"),
    ("driver", "HIP", r"hipmalloc\w{0,8}failed|notenoughmemoryforcommandsubmission"),
    ("resources", "HIP", r"hsastatuserroroutofresources"),
    ("driver", "MPS", r"insufficientmemory\(0{1,8}8|commandbuffercallbackerroroutofmemory"),
    ("driver", "MPS", r"executionfailed:insufficientmemory|failedtoallocate(?:private|shared)?mtlbuffer"),
    ("driver", "XPU", r"(?:ur|pi|ze)(?:result)?erroroutofdevicememory"),
    ("library", "cuBLAS", r"cublasstatusallocfailed|cublasruntimeerror:resourceallocationfailed"),
    ("library", "A ROCm library", r"(?:hipblas|hipsolver|hipsparse|miopen)statusallocfailed|rocblasstatusmemoryerror"),
    ("library", "cuDNN", r"cudnnstatus(?:allocfailed|internalerrordeviceallocationfailed)"),
    ("library", "A CUDA library", r"(?:cusolverstatus|cusparsestatus|cufft)allocfailed|curandstatusallocationfailed"),
    ("library", "spconv", r"cudaexecutionfailedwitherror2(?!\d)"),
    ("library", "NCCL", r"failedtocuda[cm]alloc"),
    ("library", "PhysX", r"pxgcudadevicememoryallocator:?fail(?:ed)?toallocate"),
    ("library", "JAX or TensorFlow", r"resourceexhausted:outofmemory|oomwhenallocatingtensor"),
    ("library", "JAX or TensorFlow", r"failedtoallocaterequest(?=for.{0,40}ondeviceordinal)"),
    ("library", "The renderer", r"(?<!ur)(?<!pi)(?<!ze)(?<!result)erroroutofdevicememory|outofgpumemoryallocating"),
    ("own-pool", "Taichi", r"outof(?:cuda)?preallocatedmemory"),
    ("no-batch", "accelerate", r"noexecutablebatchsizefound"),
    ("kernel-limit", "Triton", r"outofresource:[a-z]{1,20},required:"),
    ("library", "Warp", r"failed(?=toallocate\d+bytesondevicecuda)"),
    ("library", "CuPy", r"memoryerror:outofmemory(?=allocating)"),
    ("library-start", "cuBLAS", r"cublasstatusnotinitialized"),
    ("library-start", "cuDNN", r"cudnnstatusnotinitialized"),
    ("convolution", "cuDNN", r"unabletofindavalidcudnnalgorithm|unabletofindanenginetoexecute"),
    ("kv-cache", "vLLM", r"toserveatleastonerequest|maxseqlen(?=\(\d+\)islargerthanthemaximum)"),
    ("kv-cache", "vLLM", r"noavailablememoryforthecacheblocks"),
    ("kv-cache", "SGLang", r"notenoughmemory\.pleasetrytoincreasememfractionstatic"),
    ("kv-cache", "SGLang", r"loadedweightsleavenogpumemory"),
    ("kv-full", "SGLang", r"outofmemory\.trytoloweryourbatchsize"),
    ("engine-share", "vLLM", r"freememory(?=ondevice.{0,40}onstartupislessthan)"),
    ("profiling", "vLLM", r"errorinmemoryprofiling\.initialfree"),
    ("offloaded", "transformers", r"modulesaredispatchedonthecpuorthedisk|tryingtooffloadthewholemodeltothedisk"),
    ("offloaded", "transformers", r"devicemapthatcontainsacpuordiskdevice|somemodulesoffloadedtocpuordisk"),
    ("offloaded", "transformers", r"devicemaphadweightsoffloadedtothedisk|weneedanoffloaddirtodispatch"),
    ("open-files", "PyTorch", r"toomanyopenfiles\.communicationwith|received0itemsofancdata"),
    ("shared-memory", "PyTorch", rf"{_OPEN_SHARED}:nospaceleft|unabletoallocatesharedmemory\(shm\)"),
    ("open-files", "PyTorch", rf"{_OPEN_SHARED}(?::toomanyopenfiles|(?!:))"),
    ("shared-memory", "PyTorch", rf"unableto(?:writetofile{_SHARED}|resizefile{_SHARED}.{{0,60}}nospaceleft)"),
    ("shared-memory", "NCCL", r"errorwhilecreatingsharedmemorysegment|failedtoextenddevshm"),
    ("shared-memory", "NCCL", r"failedtocreatesharedmemoryfile"),
    ("locked", "NCCL", r"calltoibv\w{1,30}failedwitherrorcannotallocatememory"),
    ("object-store", "Ray", r"objectstoreisfullofobjects|objectstorefullerror:"),
    ("shared-memory", "Python", r"multiprocessing\.semlock\(.{0,200}?errno28"),
    ("shared-memory", "Kubernetes", r"usageofemptydirvolume\w{0,20}shm\w{0,20}exceedsthelimit"),
    ("shared-mapping", "PyTorch", rf"unabletommap\d+bytesfromfile{_SHARED}.{{0,40}}?:cannotallocatememory"),
    ("mapping", "PyTorch", r"unabletommap\d+bytesfromfile.{0,400}?:cannotallocatememory"),
    ("mapping", "PyTorch", r"unabletommapmemory:youtried"),
    ("address-space", "PyTorch", r"ofvirtualaddressspaceforanexpandable"),
    ("page-file", "Windows", r"pagingfileistoosmall|(?:winerror|oserror|errorcode:)1455(?!\d)"),
    ("host", "PyTorch", r"defaultcpuallocator:(?:cantallocate|notenough)memory|torch:notenoughmemory"),
    ("host", "NumPy", rf"(?:memoryerror:)?(?=unabletoallocate(?:{_SIZE}foran)?array)u"),
    ("host", "Python", r"(?<!outof)(?<!array)memoryerror|errno12cannotallocatememory"),
    ("host", "NCCL", r"ncclwarnfailedtomalloc"),
    ("host", "A library", r"cannotallocatememory\((?:oserror)?12\)|std::badalloc(?!:outofmemory|:cuda)"),
    ("killed", "The kernel", r"outofmemory:kill(?:ed)?process|invokedoomkiller|oomkill:constraint"),
    ("killed", "The kernel", r"killedprocess(?=\d+.{0,60}totalvm)"),
    ("killed", "The kernel", r"failedwithresultoomkill|systemoomencountered|hasbeenkilledbytheoomkiller"),
    ("near-limit", "Slurm", r"exceeded(?:job|step)memorylimitatsomepoint"),
    ("killed", "Slurm", r"detected\d+oomkillevent|taskshavebeenoomkilled|killedbythecgroupoutofmemory"),
    ("killed", "Slurm", r"exceeded(?:jobmemorylimit|(?:virtual)?memorylimit\(\d+\),beingkilled)"),
    ("killed", "Slurm", r"tasks?[\d,]{1,40}:outofmemory|(?:state:|failed,)outofmemory|outofme(?:mory)?0:125"),
    ("killed", "The scheduler", r"termmemlimit|jobkilled:p?v?mem\w{0,30}exceededlimit"),
    ("killed", "The scheduler", r"jobhasgoneover(?:cgroup)?memorylimit"),
    ("time-limit", "Slurm", r"cancelledat.{0,40}?duetotimelimit"),
    ("time-limit", "The scheduler", r"termrunlimit|jobkilled:walltime"),
    ("cancelled", "Slurm", r"cancelledat.{0,40}?dueto(?:preemption|nodefailure)"),
    ("cancelled", "The scheduler", r"termowner:jobkilled"),
    ("killed", "The container's runtime", r"oomkilled(?![:=]?false)|(?:outofmemoryerror:)?containerkilledduetomemory"),
    ("killed", "Kubernetes", r"lowonresource:memory|nodehadcondition:memorypressure"),
    ("killed", "The notebook's host", r"crashedafterusingallavailableram|notebooktriedtoallocatemorememory"),
    ("killed", "Ray", r"duetothenoderunninglowonmemory|killedduetomemorypressure|rayoutofmemoryerror:morethan"),
    ("shared-memory", "PyTorch", r"insufficientsharedmemory|workersareoutofsharedmemory"),
    ("sigkill", "Something", r"iskilledbysignal:killed|signal9\((?:sigkill|killed)\)|(?:signals?\.?|by)sigkill"),
    ("sigkill", "Something", r"sigkill\(9\)|tasks?[\d,]{1,40}:killed"),
    ("sigbus", "Something", r"iskilledbysignal:buserror|signal7\(sigbus\)|signals?\.?sigbus|buserror\(coredumped"),
    ("lost-worker", "Something", r"terminatedabruptly|hasabruptlydied|pid\(s\)[\d,]{1,200}\)exitedunexpectedly"),
    ("lost-worker", "Something", r"executorwasunexpectedlyterminated|kernelappearstohavedied"),
    ("lost-worker", "Something", r"commoncausesinclude:\(1\)theprocesswaskilledbytheoomkiller"),
)  # fmt: skip
# What tells a message from its last lines, when its opening was not pasted.
_ENDINGS: tuple[tuple[Kind, str, str], ...] = (
    ("allocator", "CUDA", r"(?:maxsplitsizemb|expandablesegments:true)toavoidfragmentation|reservedintotalbypytorch"),
    ("allocator", "CUDA", r"isallocatedbypytorch|reservedbypytorchbutunallocated"),
    ("allocator", "CUDA", r"free\(accordingtocuda\)|setbyusersuppliedmemoryfraction"),
    ("segment-reserve", "CUDA", r"exceedstheexpandablesegmentreserve"),
    ("mps", "MPS", r"on(?:private|shared)pool|todisableupperlimitformemoryallocations"),
    ("kv-cache", "vLLM", r"kvcacheisneeded|canbestoredinkvcache|ordecreasingmaxmodellenwheninitializing"),
    ("engine-share", "vLLM", r"lessthandesiredgpumemoryutil|orreducegpumemoryusedbyotherprocesses"),
    ("offloaded", "transformers", r"enoughgpuramtofitthequantizedmodel|fp32cpuoffload=trueandpassacustom"),
    ("shared-memory", "PyTorch", r"trytoraiseyoursharedmemorylimit"),
)  # fmt: skip
# A figure's name in `Failure`, or one that `_failure` turns into that; a word that it has; and the pattern.
# torch's units are binary even where it writes GB.
_FIGURES = (
    ("requested", "toallocate", rf"(tried|trying|unable|fail|failed)toallocate(?:memory)?{_SIZE}"),
    ("requested", "request", rf"requested(?:size)?:{_SIZE}"),
    ("requested", "", rf"(?:tryingtomap|tommap|calloc(?:async)?|buffersize:|memoryallocating){_SIZE}"),
    ("requested", "", rf"(?:allocaterequestfor|cudamalloc|cudahostalloc|failedtomalloc){_SIZE}"),
    ("least_share", "staticabove", r"memfractionstaticabove([01]\.\d{1,4})"),
    ("device", "ordinal", r"ondeviceordinal(\d)"),
    ("requested", "mtlbuffer", r"mtlbufferforsize(\d{1,24})"),
    ("requested", "kvcacheis", rf"{_SIZE}kvcacheisneeded"),
    ("requested", "lessthandesired", rf"desiredgpumemoryutilization\([\d.]{{1,24}},{_SIZE}"),
    ("tokens", "maxseqlen", r"maxseqlen\((\d{1,12})\)"),
    ("tokens_that_fit", "modellength", r"maximummodellengthis(\d{1,12})\."),
    ("tokens_that_fit", "inkvcache", r"storedinkvcache\((\d{1,12})\)"),
    ("on_startup", "onstartup", r"device(?:[a-z]{3,4}:(\d{1,3}))?\((\d{1,9}\.?\d{0,9})/(\d{1,9}\.?\d{0,9})gib\)"),
    ("free", "available", rf"available(?:kvcachememory\(|freemem:){_SIZE}"),
    ("device", "", r"(?:gpu|ondevice)(\d{1,3})(?:;|hasatotal|wouldexceed|whiletrying)"),
    ("capacity", "totalcapac", rf"{_SIZE}totalcapac"),
    ("capacity", "totalcapac", rf"totalcapaci?tyof{_SIZE}"),
    ("capacity", "devicelimit", rf"devicelimit:{_SIZE}"),
    ("capacity", "(free:", r"(?<=\d),total:(\d{1,24})\)"),
    ("allocated", "allocated", rf"{_SIZE}(?:alreadyallocated|isallocated)"),
    ("allocated", "allocated:", rf"(?:currently|mps)allocated:{_SIZE}"),
    ("free", "free", rf"{_SIZE}(?:is)?free(?!\(according)"),
    ("free", "accordingto", rf"free\(accordingto\w{{3,4}}\):{_SIZE}"),
    ("free", "(free:", r"\(free:(\d{1,24}),total"),
    ("reserved", "reserved", rf"{_SIZE}reserved"),
    ("cached", "cached", rf"{_SIZE}cached"),
    ("unallocated", "isreserved", rf"{_SIZE}isreserved"),
    ("pooled", "privatepool", rf"{_SIZE}allocatedinprivatepool"),
    ("limit", "allowed", rf"{_SIZE}allowed"),
    ("limit", "", rf"(?:maxallowed|memoryfraction\)|limit(?<!devicelimit)):{_SIZE}"),
    ("process", "thisprocess", rf"thisprocesshas{_SIZE}"),
    ("listed", "has", rf"process(\d{{1,10}}has){_SIZE}"),
    ("foreign", "otherallocations", rf"otherallocations:{_SIZE}"),
    ("resident", "anonrss", rf"anonrss:{_SIZE}"),
    ("resident", "wasusing", r"wasusing(\d{1,24}[kmg]i)"),
    ("array", "withshape", r"withshape(\([\d,]{1,200}\)anddatatype(?:u?int|float|complex|bool)(?:8|16|32|64|128)?)"),
)
_NOT_LITERAL = re.compile(r"\\.|\[[^\]]*\]|[a-z][?*]")
_GROUP = re.compile(r"\([^()]*\)")


class _Part(NamedTuple):
    end: int
    start: int
    name: str  # "opening", "ending", or a figure's
    value: Any


def failures(lines: list[str]) -> Iterator[tuple[int, Failure]]:
    """Each with the index of the line on which it starts."""
    squeezed = ["" if _CODE.search(line) and not re.search(r"\d ?[KMG]i?B", line) else _squeeze(line) for line in lines]
    ends = list(itertools.accumulate(map(len, squeezed)))
    text = "".join(squeezed)
    likely = [opening for opening in _OPENINGS if _may_match(opening[2], text)]
    found = re.finditer("|".join(f"(?P<n{index}>{each[2]})" for index, each in enumerate(likely)) or "(?!)", text)
    parts = [_Part(m.start(), m.start(), "opening", likely[int(str(m.lastgroup)[1:])]) for m in found]
    for name, word, pattern in _FIGURES:
        if word in text:  # which saves compiling most of them
            parts += [_Part(m.end(), m.start(), name, m.groups()) for m in re.finditer(pattern, text)]
    for ending in _ENDINGS:
        if _may_match(ending[2], text):
            parts += [_Part(m.end(), m.start(), "ending", ending) for m in re.finditer(ending[2], text)]
    parts += [
        _Part(end - 1, end - 1, "opening", ("sigkill", "Something", ""))
        for end, line in zip(ends, lines, strict=True)
        if _KILLED.search(line) and not _CODE.search(line)
    ]
    for message in _messages(sorted(parts, key=lambda part: part.end)):
        if failure := _failure(message):
            yield bisect_right(ends, message[0].start), failure


def _may_match(pattern: str, text: str) -> bool:
    """Whether the text has the pattern's plain words. Compiling every pattern would take longer than all the rest."""
    return any(all(word in text for word in words) for words in _plain_words(pattern))


@functools.cache
def _plain_words(pattern: str) -> list[list[str]]:
    """For each alternative, those outside any group."""
    pattern = _NOT_LITERAL.sub(" ", pattern)
    while "(" in pattern:
        pattern = _GROUP.sub(" ", pattern)
    return [re.findall("[a-z]+", alternative) for alternative in pattern.split("|")]


def _squeeze(line: str) -> str:
    # Here alone a message ends in a digit, which a number on the next line must not lengthen.
    return _NOISE.sub("", line.lower()) + "." * line.rstrip().endswith("with error 2")


def _messages(parts: list[_Part]) -> Iterator[list[_Part]]:
    """The next one starts at an opening, at a figure that has been given already, or after a stretch of other text."""
    message: list[_Part] = []
    names: set[str] = set()
    for part in parts:
        if message and (part.name == "opening" or part.name in names or part.start - message[-1].end > _REACH):
            yield message
            message, names = [], set()
        message.append(part)
        if part.name not in ("listed", "ending"):
            names.add(part.name)
    if message:
        yield message


def _failure(message: list[_Part]) -> Failure | None:
    given = {part.name: part.value for part in message}
    ending = given.pop("ending", None)
    if "opening" in given:
        kind, speaker, _ = given.pop("opening")
        kind = "segment-reserve" if ending and ending[0] == "segment-reserve" else kind
    elif "foreign" in given:
        kind, speaker = "mps", "MPS"
    elif ending:
        kind, speaker, _ = ending
    elif _is_allocators(given):
        kind, speaker = "allocator", "CUDA"
    else:
        return None
    least_share = given.pop("least_share", None)
    device, array = given.pop("device", None), given.pop("array", None)
    if on_startup := given.pop("on_startup", None):
        device = on_startup[0] and on_startup
        given |= {"free": [f"{on_startup[1]}gib"], "capacity": [f"{on_startup[2]}gib"]}
    sizes: dict[str, Any] = {name: _bytes(value[-1]) for name, value in given.items() if name != "listed"}
    if kind == "resources" and "free" in sizes and (sizes["free"] or 0) < GIB:  # it wraps round below zero
        kind = "driver"
    if kind in ON_HOST:
        requested = sizes.get("requested") or None  # an old torch rounds down to whole gigabytes
        return Failure(
            kind=kind,
            speaker=speaker,
            device="host",
            requested=requested,
            resident=sizes.get("resident"),
            array=array and _array(array[0]),
        )
    lazy_context = "unallocated" in sizes or "process" in sizes
    idle = [size for name in ("cached", "unallocated") if (size := sizes.pop(name, None)) is not None]
    if idle and sizes.get("allocated") is not None:
        sizes["reserved"] = sizes["allocated"] + idle[0]
    listed = {part.value[0]: _bytes(part.value[1]) for part in message if part.name == "listed"}
    return Failure(
        kind=kind,
        speaker=speaker,
        device=device and int(device[0]),
        listed=tuple(size for size in listed.values() if size is not None),
        lazy_context=lazy_context,
        least_share=least_share and float(least_share[0]),
        **sizes,
    )


def _is_allocators(given: dict[str, Any]) -> bool:
    """For figures with no opening. A job's own lines about its memory must not pass for them."""
    if "capacity" in given:
        return bool(given.keys() & {"allocated", "device", "requested"})
    return {"allocated", "unallocated"} <= given.keys() or given.get("requested", [""])[0] == "tried"


def _bytes(text: str) -> int | None:
    match = _PARTS.match(text)
    assert match
    digits, prefix = match.groups()
    digits = re.sub(r",(?=\d{3}(?!\d))", "", digits).replace(",", ".")
    size = int(digits) if digits.isdigit() else float(digits)
    size *= 1 << 10 * ("kmgtpe".index(prefix) + 1 if prefix else 0)
    return round(size) if size < _NOT_AVAILABLE else None


def _array(text: str) -> str:
    shape, _, dtype = text.partition("anddatatype")
    return f"[{', '.join(filter(None, shape.strip('()').split(',')))}] {dtype}"
