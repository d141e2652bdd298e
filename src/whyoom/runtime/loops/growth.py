"""Counts what the skipped iterations of a run would have left behind, on the device and on the host."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from operator import attrgetter
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor

from whyoom.core.capture import events
from whyoom.core.units import MIB
from whyoom.runtime.device import meter
from whyoom.runtime.device.books import Memory as Block
from whyoom.runtime.loops import contents, gauge, hooks, source
from whyoom.runtime.loops.dry.journal import ABSENT, filled
from whyoom.runtime.loops.dry.scout import Scout, is_array
from whyoom.runtime.loops.dry.unknown import PLAIN
from whyoom.runtime.loops.gauge import Owed, Padding
from whyoom.runtime.loops.novelty import Path
from whyoom.runtime.observe import holders, roles
from whyoom.runtime.process import frames, session

_SAMPLE = 16  # a container's newest items, which give the size of one
_NEWEST = 4096  # among which the blocks of the latest iterations are looked for
_MIXED = 256  # items that are looked at where their sizes differ
_WITNESSES = 64
_MANY, _MOST = 12, 64  # real iterations
_HOST_WORTH_SAYING = 16 * MIB


class Iteration(NamedTuple):
    """A real one."""

    level: int  # held at its end
    rise: int  # of the level
    height: int  # of its peak, above the level
    blocks: range  # the numbers of those that it made
    left: tuple[int, ...] = ()  # the sizes of the last of its blocks that outlived it
    passed: float = 0  # iterations on its path that were skipped just before it


class Leak(NamedTuple):
    """What each iteration on some path leaves, other than in the containers that dry iterations fill."""

    size: float
    witnesses: list[Block]
    swollen: str | None = None  # where it is one tensor that is rebuilt ever larger: its variable
    swollen_size: int = 0
    per_item: float = 0  # where it is the graph of such a container's items


class _Padded(NamedTuple):
    container: int  # its id
    before: int  # its length
    after: int
    added: int  # items, however many have left again
    padding: Padding
    blocks: list[int]


@dataclass
class _Pile:
    """One variable's growth, or that of no known variable."""

    name: str | None
    blocks: list[int]
    length: int  # when the run first skipped
    device: float = 0  # the most bytes by which it has grown
    host: float = 0
    host_each: float = 0
    rates: tuple[float, float] = (0, 0)  # of both, in bytes an iteration, while it grows
    added: tuple[float, float] = (0, 0)
    is_steady: bool = False

    def add(self, device: float, host: float, skipped: int) -> None:
        self.added = self.added[0] + device, self.added[1] + host
        if not self.is_steady:
            self.rates = self.added[0] / skipped, self.added[1] / skipped

    def levels_off(self, skipped: int) -> bool:
        return self.device + self.host < 0.8 * sum(self.rates) * (skipped - 1)


class Growth:
    def __init__(self, where: str, first: list[Iteration], heights: dict[Path, dict[float, int]]) -> None:
        self._where, self._heights = where, heights  # by scale, over all the loop's runs
        self.iterations: defaultdict[Path, list[Iteration]] = defaultdict(list)
        # Those before the first dry one have no known path. Where they are many, they speak for the common paths.
        self._first, self._common = first[1:] if len(first) > _MANY else [], set[Path]()
        self._first_heights = {0.0: max((each.height for each in first[1:]), default=0)}
        self._piles: dict[str | None, _Pile] = {}
        self._names: dict[int, str | None] = {}  # by the id of a container
        self._padded: list[_Padded] = []
        self._fields: dict[int, int] = {}
        self._held: dict[int, bool] = {}  # what was once in a container is no leak if it lingers after leaving it
        self._graph = 0.0  # bytes that an item with a graph holds beside its own
        self._leaked: list[tuple[Leak, float]] = []
        self._sizes: dict[str, float] = {}  # of the variables that hold one tensor
        self._swollen: str | None = None
        self._passed: Counter[Path] = Counter()  # since each was last real
        self._skipped = self._level = 0
        self._start: tuple[int, int, int] | None = None  # when it first skipped: iteration, level, peak
        self._counts: Counter[Path] = Counter()  # of the iterations that are being settled
        self.added = self._told = 0
        self.swells = False  # a tensor that is rebuilt ever larger, and never fits where the last one was
        self.may_pin = False  # it keeps blocks that can land in a large cached one, which is then never freed

    def add(self, path: Path, scale: float, iteration: Iteration, frame: FrameType) -> None:
        heights = self._heights.setdefault(path, {})
        heights[scale] = max(iteration.height, heights.get(scale, 0))
        seen = self.iterations[path]
        left = [each.size for each in meter.blocks()[-_WITNESSES:] if each.number in iteration.blocks]
        seen.append(iteration._replace(left=tuple(left), passed=self._passed.pop(path, 0)))
        del seen[_MOST // 2 : len(seen) - _MOST // 2]
        if 1 < len(seen) <= 4 and all(each.rise > 0 for each in seen):
            sizes = {name: each.device_each for name, each in holders.scan(frame).items() if each.items == 1}
            self._swollen = next((name for name, size in self._sizes.items() if sizes.get(name, 0) > size), None)
            self._sizes = sizes

    def sample(self, path: Path) -> list[Iteration]:
        return self._first if path in self._common else self.iterations[path]

    def leaks(self, scout: Scout, counts: Counter[Path]) -> dict[Path, Leak]:
        if 2 * (self._skipped + counts.total()) <= len(self._first) or (self._first and not self._skipped):
            self._common |= set(counts)
        samples = [seen for path in counts if (seen := self.sample(path))]
        first = min((seen[0].blocks.start for seen in samples), default=math.inf)
        live: list[Any] = [each for each in (*meter.blocks(), *gauge.owed) if each.number >= first]
        live.sort(key=attrgetter("number"))
        numbers = [each.number for each in live]
        found: dict[Path, Leak] = {}
        held: dict[int, bool] | None = None
        self._held = {number: self._held[number] for number in numbers if number in self._held}
        for path in counts:
            seen = self.sample(path)
            left = [live[bisect_left(numbers, it.blocks.start) : bisect_left(numbers, it.blocks.stop)] for it in seen]
            if _recurs(left):
                held = self._held = self._held | _held(scout) if held is None else held
                loose = [[each for each in blocks if each.number not in held] for blocks in left]
                if _recurs(loose):
                    size = sum(contents.rounded(each.size) for blocks in loose[:-1] for each in blocks) / (
                        len(loose) - 1
                    )
                    graphs = sum(held.get(each.number, False) for blocks in left[:-1] for each in blocks)
                    witnesses = [
                        each for blocks in loose[:-1] for each in blocks if not isinstance(each, Owed | Padding)
                    ]
                    found[path] = Leak(
                        size, witnesses[:_WITNESSES], per_item=graphs and size * (len(loose) - 1) / graphs
                    )
            seen = self.iterations[path]
            swollen = {sizes[-1]: gain for sizes in _swelling(seen) if (gain := _own_growth(sizes, seen))}
            most = max((each.rise for each in seen[1:][-8:]), default=0)  # any more was gained on other paths
            if (rise := min(sum(swollen.values()), most)) > 0:
                climb = min(later.height - earlier.height for earlier, later in pairwise(seen[-8:]))
                leak = found.get(path, Leak(0, [], self._swollen, max(swollen)))
                found[path] = leak._replace(size=leak.size + rise + min(max(0, climb), 3 * rise))
        return found

    def lacks(self, path: Path) -> int:
        """Real iterations that it takes to tell why a tensor swells: one after a skip, and then the next."""
        seen = self.iterations[path]
        if not _swelling(seen) or seen[-1].rise <= 0:
            return 0
        return 1 if seen[-1].passed else 0 if any(each.passed for each in seen[1:]) else 2

    def can_settle(self, scout: Scout) -> bool:
        return scout.journal.settling(scout.made, scout.examples, self._pad).has_items()

    def settle(self, scout: Scout, leaks: dict[Path, Leak], counts: Counter[Path], *, insists: bool) -> bool:
        """Make what the dry iterations did last. False if some container has no item to repeat."""
        self._graph = max([self._graph, *(leak.per_item for leak in leaks.values())])
        level, self._counts = gauge.read().level, counts
        settling = scout.journal.settling(scout.made, scout.examples, self._pad)
        if not insists and not settling.has_items():
            return False
        settling.finish()
        self._level = level
        self._passed.update(counts)
        self._skipped += round(counts.total())
        self._leaked = [(leak, leak.size * counts[path]) for path, leak in leaks.items() if not leak.per_item]
        return True

    def carry(self, frame: FrameType, scales: dict[Path, float], index: int) -> None:
        """After `settle`, once the journal has let go of what it kept. `scales` are the largest that were skipped."""
        gauge.restart()
        heights = (_height(self._heights.get(path) or self._first_heights, scale) for path, scale in scales.items())
        height, found, is_first = max(heights, default=0), None, self._start is None
        self._start = self._start or (index, self._level, self._level + height)
        for each in self._padded:
            if each.container not in self._names:
                found = holders.scan(frame) if found is None else found
                self._names[each.container] = next(
                    (x.name for x in found.values() if x.identity == each.container), None
                )
            pile, padding = self._pile(self._names[each.container], each.blocks, each.before), each.padding
            pile.add(each.added * padding.device, each.added * padding.host, self._skipped)
            self.may_pin |= padding.device > MIB
            pile.is_steady |= is_first and each.added >= self._skipped
            pile.device = max(pile.device, (each.after - pile.length) * padding.device)
            pile.host, pile.host_each = max(pile.host, (each.after - pile.length) * padding.host), padding.host
        self._padded.clear()
        self._fields.clear()
        for leak, size in self._leaked:
            found = holders.scan(frame) if found is None else found
            holder = _holder_of(leak, found)
            pile = self._pile(holder.name if holder else None, [each.number for each in leak.witnesses], 0)
            pile.add(size, 0, self._skipped)
            self.swells |= bool(leak.swollen_size)
            self.may_pin |= self.swells or any(each.size > MIB for each in leak.witnesses)
            if holder and holder.capacity and holder.device_each and not holder.nodes:
                size = min(size, max(0, (holder.capacity - holder.items) * holder.device_each - pile.device))
            pile.device += size
            floor = gauge.read().level - gauge.total_owed() - round(leak.size)
            gauge.owed.append(Owed(round(size), leak.witnesses, floor, leak.swollen_size))
        if found:
            holders.record(found)
        level = gauge.read().level
        if gauge.owed:
            gauge.reach(level + height)
        self.added = max(self.added, level - self._start[1])

    def tell(self, left: int | None, *, is_final: bool) -> None:
        """`left` counts the iterations from the first that was skipped, where the loop has an end."""
        out, piles = session.writer(), list(self._piles.values())
        if self._start and piles and self.added > 0 and (is_final or self.added > 2 * self._told):
            self._told, main = self.added, max(piles, key=lambda pile: pile.device)
            rate = round(sum(pile.rates[0] for pile in piles if 10 * pile.device >= main.device)) or 1
            to_full = round(self.added / rate) if main.levels_off(self._skipped) else None
            horizon, (step, _, peak) = self._skipped if left is None else None, self._start
            told = (main.name, main.blocks, self._where, step, left, horizon, to_full, rate, self.added, peak)
            out.write(events.Growth(out.now(), *told))
        for pile in piles if is_final else ():
            if (
                pile.name
                and (now := round(pile.length * pile.host_each)) + pile.host >= _HOST_WORTH_SAYING
                and pile.host
            ):
                files = sorted({source.file_of(key) for key in (*hooks.lengths, *hooks.conditions)})
                files = [each for each in files if frames.owners[each] == frames.USER]
                where = source.line_that_fills(pile.name.rpartition(".")[2].partition("[")[0], files)
                levels_off = pile.levels_off(self._skipped)
                final = now + round(pile.host) if left is not None or levels_off else None
                out.write(events.HostGrowth(out.now(), where, pile.name, now, final, round(pile.rates[1]), levels_off))

    def _pile(self, name: str | None, blocks: list[int], length: int) -> _Pile:
        pile = self._piles.setdefault(name, _Pile(name, blocks, length))
        pile.blocks = blocks or pile.blocks
        return pile

    def _pad(self, container: Any, before: list[Any], count: int, gross: int) -> Any:
        paddings = {id(each.item): each for each in gauge.owed if isinstance(each, Padding)}
        is_blank = isinstance(container, list) or is_array(container)
        kept = (each for each in reversed(before) if each is not None and id(each) not in paddings)
        real = list(islice(kept, _SAMPLE))
        if is_blank and real and type(real[0]) is int and type(before[0]) is not int:  # a ring of zeros
            real = list(islice((each for each in kept if type(each) is not int), _SAMPLE))
        padding = (
            None if real else next((paddings[id(each)] for each in reversed(before) if id(each) in paddings), None)
        )
        if not count or (not real and not padding) or (real and type(real[0]) in PLAIN):
            return real[0] if real else padding.item if padding else ABSENT
        blocks: list[int] = []
        if len(before) == 1 and real:  # a field, which many objects get
            padding = paddings.get(self._fields.get(id(real[0]), 0))
        if padding is None:
            device, host, blocks, has_graph = contents.size_of_one(real, paddings)
            blocks = blocks[-_WITNESSES:]
            if not device and not host:
                return real[0]
            if device and len(real) > 1:
                device = self._mean_of_mixed(before, (*real, *islice(kept, _MIXED)), paddings) or device
            padding = Padding(contents.stand_in(real[0]), device + self._graph * has_graph, host)
            if padding.item is real[0]:
                return real[0]
            gauge.owed.append(padding)
            self._fields[id(real[0])] = id(padding.item)
        padding.count += count
        self._padded.append(_Padded(id(container), filled(before), filled(container), gross, padding, blocks))
        return padding.item

    def _mean_of_mixed(self, before: list[Any], real: tuple[Any, ...], paddings: dict[int, Padding]) -> float | None:
        """The size of an item, where paths add different ones. Real iterations take the rare paths far too often."""
        blocks = [each for item in real if (each := contents.blocks_of(item, paddings))]
        sizes = [sum(each.values()) for each in blocks]
        if not sizes or max(sizes) <= 2 * min(sizes):
            return None
        count = size = 0.0
        for path, times in self._counts.items():
            latest = (self.iterations.get(path) or [])[-4:]
            made = [each for each in blocks if any(max(each) in it.blocks for it in latest)]
            inside = [it for it in latest if it.blocks.stop > min(map(min, blocks))]
            if not inside:
                continue
            own = {
                number: n for each in made for number, n in each.items() if any(number in it.blocks for it in inside)
            }
            count, size = count + times * len(made) / len(inside), size + times * sum(own.values()) / len(inside)
        if 0 < count <= 4 * self._counts.total():  # and not an epoch's many, of which few were real
            return size / count
        if max(sizes[:_SAMPLE]) <= 2 * min(sizes[:_SAMPLE]):
            return None
        newest = [paddings[id(each)].device for each in before[-4 * _MIXED :] if id(each) in paddings]
        reals = sizes[: min(len(before), 4 * _MIXED) - len(newest)]
        return (sum(newest) + sum(reals)) / (len(newest) + len(reals)) if newest else None


def _recurs(left: list[list[Any]]) -> bool:
    """Whether old iterations have left something as well as recent ones. The last always has: its variables."""
    half = max(2, len(left) // 4)
    return sum(map(bool, left[:half])) >= 2 and (len(left) < 8 or sum(map(bool, left[-2 * half : -1])) >= 2)


def _swelling(seen: list[Iteration]) -> list[list[int]]:
    """The recent sizes of each tensor that is rebuilt ever larger, as with `x = torch.cat([x, new])`."""
    recent = list(takewhile(lambda each: len(each.left) == len(seen[-1].left), reversed(seen[-8:])))[::-1]
    histories = zip(*(each.left for each in recent), strict=True) if len(recent) > 1 else ()
    return [list(sizes) for sizes in histories if all(earlier < later for earlier, later in pairwise(sizes))]


def _own_growth(sizes: list[int], seen: list[Iteration]) -> int:
    """In one iteration. None for a batch that grows with its buffer, which shows in its growing through a skip."""
    gains, seen = [later - earlier for earlier, later in pairwise(sizes)], seen[1 - len(sizes) :]
    for at in reversed(range(len(gains) - 1)):
        if seen[at].passed and not seen[at + 1].passed:
            pace, before = gains[at] / (1 + seen[at].passed), gains[at - 1] / (1 + seen[at - 1].passed)
            if 0.75 * min(before if at else math.inf, gains[at + 1]) <= pace <= 1.25 * gains[at + 1]:
                return 0
            break
    return min(gains)


def _height(heights: dict[float, int], scale: float) -> int:
    """Of an iteration with sizes of this scale, between those of the real ones that are nearest."""
    above = min((each for each in heights if each >= scale), default=math.inf)
    below = max((each for each in heights if each < scale), default=-math.inf)
    low, high = (max((height for each, height in heights.items() if each <= top), default=0) for top in (below, above))
    if not 0 < low < high:
        return high
    return round(low * math.pow(high / low, (scale - below) / (above - below)))


def _holder_of(leak: Leak, found: dict[str, holders.Holder]) -> holders.Holder | None:
    latest = meter.blocks()
    sizes = {each.size for each in leak.witnesses}
    alike = {each.number for each in latest if each.size in sizes}
    owners = [each for each in found.values() if each.items > 1 and alike.intersection(each.blocks)]
    if leak.witnesses:
        owners += [each for each in found.values() if each.nodes]
        return max(owners, key=lambda each: (each.items > 3, each.nodes, each.items), default=None)
    return found.get(leak.swollen or "")


def _held(scout: Scout) -> dict[int, bool]:
    """The numbers of what lies in the containers that dry iterations wrote to, and whether each has a graph."""
    paddings = {id(each.item): each for each in gauge.owed if isinstance(each, Padding)}
    held = {}
    for before in scout.journal.real_items():
        newest = (
            islice(reversed({id(each): each for each in before}.values()), _NEWEST)
            if before and type(before[-1]) not in (float, bool, str)
            else ()
        )
        for part in (part for item in newest for part in contents.parts_of(item, paddings)):
            if isinstance(part, Padding):
                held[part.number] = False
            elif isinstance(part, Tensor) and (block := roles.locate(part)) is not None:
                held[block.number] = part.grad_fn is not None
    return held
