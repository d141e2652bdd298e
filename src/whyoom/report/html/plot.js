// Draws a stretch of a course. x runs from 0 to 1 over what ran, and on from there over a forecast.

const FORECAST_WIDTH = 0.45;
const MARGIN = { left: 58, right: 6, top: 22, bottom: 44 };
const TRAINING = { update: "forward", backward: "backward", optimizer: "optimizer", advantages: "advantages" };
const MIXED = "mixed phases: zoom in";
const NARROW_PHASE = [16, 5]; // in pixels, for each lane
const LETTER_WIDTH = 6.6;

class Plot {
  constructor(course, capacity, [from, to], { width, height }, leastTop) {
    Object.assign(this, { course, capacity, from, to });
    Object.assign(this, { left: MARGIN.left, right: width - MARGIN.right, bottom: height - MARGIN.bottom });
    this.ramp = to > 1 ? course.forecast : undefined;
    this.shown = this.columns();
    const highest = Math.max(leastTop, ...this.shown.map((column) => column.whole), this.rampTop());
    // A card that is far larger than the job would flatten it.
    this.top = 1.05 * (capacity > highest && capacity < 3 * highest ? capacity : highest);
    this.taken = []; // by labels
  }

  x(at) {
    return this.left + ((clamp(at, this.from, this.to) - this.from) / (this.to - this.from)) * (this.right - this.left);
  }

  at(x) {
    return this.from + clamp((x - this.left) / (this.right - this.left), 0, 1) * (this.to - this.from);
  }

  y(bytes) {
    return this.bottom - (bytes / this.top) * (this.bottom - MARGIN.top);
  }

  rampTop() {
    return this.ramp ? forecastAt(this.ramp, this.to).need : 0;
  }

  // Columns of two pixels or more. Each shows its highest point, so that no peak is lost.
  columns() {
    const { points, peak } = this.course;
    const columns = [];
    const open = (start, point, index) =>
      columns.push({ start, point, index, whole: point.outside + point.reserved, phases: new Set([point.phase]) });
    points.forEach((point, index) => {
      const end = points[index + 1]?.x ?? 1;
      if (end < this.from || point.x > this.to) return;
      const start = this.left + 2 * Math.floor((this.x(point.x) - this.left) / 2);
      const last = columns.at(-1);
      if (last?.start !== start) return open(start, point, index);
      last.phases.add(point.phase);
      last.whole = Math.max(last.whole, point.outside + point.reserved);
      if (index === peak || (last.index !== peak && point.allocated > last.point.allocated)) {
        Object.assign(last, { point, index });
      }
      // One that lasts beyond the column is drawn from the next on, whatever won this one.
      if (this.x(end) >= start + 4) open(start + 2, point, index);
    });
    columns.forEach((column, index) => {
      column.end = columns[index + 1]?.start ?? Math.max(this.x(1), column.start + 2);
    });
    return columns;
  }

  draw() {
    const marks = this.marks();
    return [...this.axis(), ...this.stack(), ...this.forecast(), ...this.phases(), ...marks];
  }

  axis() {
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(this.top / 7)));
    return Array.from({ length: Math.floor(this.top / step) + 1 }, (_, index) => {
      const y = this.y(index * step);
      const text = index
        ? formatSize(index * step)
            .replace(/(\.\d*?)0+ /, "$1 ")
            .replace(". ", " ")
        : "0";
      return [
        shape("line.grid", { x1: this.left, x2: this.right, y1: y, y2: y }),
        shape("text", { x: this.left - 8, y: y + 4, "text-anchor": "end" }, text),
      ];
    }).flat();
  }

  // The highest layer first, each down to the axis, so that no seams show between them.
  stack() {
    if (!this.shown.length) return [];
    const edge = (level) => this.shown.map((column) => `V${this.y(level(column)).toFixed(1)}H${column.end}`).join("");
    const [{ start, whole }] = this.shown;
    const area = (name, level) =>
      shape("path", { d: `M${start} ${this.bottom}${edge(level)}V${this.bottom}Z`, fill: paint(name) });
    const lowest =
      (roles) =>
      ({ point }) =>
        point.byRole.slice(0, roles).reduce((sum, each) => sum + each, point.outside);
    return [
      area("cache", (column) => column.whole),
      ...this.course.roles.map((role, index) => area(role, lowest(index + 1))).reverse(),
      area("outside", lowest(0)),
      shape("path.reserved", { d: `M${start} ${this.y(whole)}${edge((column) => column.whole)}` }),
    ];
  }

  forecast() {
    if (!this.ramp) return [];
    const [from, to] = [Math.max(1, this.from), this.to].map((at) => ({ x: this.x(at), ...forecastAt(this.ramp, at) }));
    const line = `M${from.x} ${this.y(from.need)}L${to.x} ${this.y(to.need)}`;
    return [
      shape("path", { d: `${line}V${this.bottom}H${from.x}Z`, fill: paint("forecast") }),
      shape("path.ramp", { d: line }),
      ...this.phase(0, `forecast to step ${count(to.step)}`, from.x, to.x, false),
    ];
  }

  // Two lanes: what the job is doing, and which part of an update.
  phases() {
    const lanes = [(phase) => (phase in TRAINING ? "update" : phase), (phase) => TRAINING[phase]];
    return lanes.flatMap((nameOf, lane) => {
      const columns = this.shown.map(({ phases, start, end }) => {
        const [name, ...others] = new Set([...phases].map(nameOf));
        return { name: others.length ? MIXED : name, start, end };
      });
      const isNarrow = (run) => run && (run.name === MIXED || run.end - run.start < NARROW_PHASE[lane]);
      const blurred = joinRuns(columns).map((run, index, runs) =>
        isNarrow(run) && isNarrow(runs[index - 1]) && isNarrow(runs[index + 1]) ? { ...run, name: MIXED } : run,
      );
      return joinRuns(blurred)
        .filter(({ name }) => name && !(lane && name === MIXED))
        .flatMap(({ name, start, end }) =>
          this.phase(lane, name, start, end, name === "update" || name === "backward"),
        );
    });
  }

  phase(lane, name, start, end, dark) {
    const y = this.bottom + 5 + 19 * lane;
    const tone = dark ? ".training" : "";
    const box = shape(`rect.phase${tone}`, { x: start, y, width: Math.max(1, end - start - 1), height: 17, rx: 2 });
    const text = [name, name.split(" ")[0]].find((words) => words.length * 5.8 + 6 < end - start);
    if (!text) return [box];
    return [box, shape(`text.phase-name${tone}`, { x: (start + end) / 2, y: y + 12.5, "text-anchor": "middle" }, text)];
  }

  marks() {
    const { points, peak, failure } = this.course;
    const inView = (at) => at >= this.from && at <= this.to;
    const lines = [];
    const labels = [];
    if (this.capacity) {
      const y = this.y(this.capacity);
      const within = this.capacity <= this.top;
      if (within) lines.push(shape("line.limit", { x1: this.left, x2: this.right, y1: y, y2: y }));
      const text = `card ${formatSize(this.capacity)}${within ? "" : " \u2191"}`;
      labels.push(this.label(text, this.left, within ? y - 6 : 12, ".bad"));
    }
    if (failure !== undefined && inView(points[failure].x)) {
      const x = this.x(points[failure].x);
      lines.push(shape("line.failure", { x1: x, x2: x, y1: 2, y2: this.bottom }));
      labels.push(this.label("\u2715 fails here", x, 12, ".bad"));
    }
    const failing = this.ramp?.failing_step;
    const crossing =
      failing && 1 + (FORECAST_WIDTH * (failing - this.ramp.first_step)) / (this.ramp.last_step - this.ramp.first_step);
    if (crossing && inView(crossing)) {
      const [x, y] = [this.x(crossing), this.y(forecastAt(this.ramp, crossing).need)];
      lines.push(shape("circle.dot.bad", { cx: x, cy: y, r: 4 }));
      labels.push(this.label(`\u2715 fails near step ${count(failing)}`, x, y - 8, ".bad"));
    }
    if (inView(points[peak].x)) {
      const [x, y] = [this.x(points[peak].x), this.y(points[peak].outside + points[peak].allocated)];
      lines.push(shape("circle.dot", { cx: x, cy: y, r: 4 }));
      labels.push(this.label(`tensors peak at ${formatSize(points[peak].allocated)}`, x, y - 6, ""));
    }
    return [...lines, ...labels];
  }

  // Beside x, on the side that has room, and moved down until it is clear of the others.
  label(text, x, y, tone) {
    const width = text.length * LETTER_WIDTH + 8;
    const sides = [x - width - 6, x + 7].filter((left) => left >= this.left && left + width <= this.right);
    if (!sides.length) sides.push(this.left + 4);
    const free = (left) =>
      !this.taken.some((box) => Math.abs(box.y - y) < 14 && left < box.right && left + width > box.left);
    while (!sides.some(free)) y += 15;
    const left = sides.find(free);
    this.taken.push({ left, right: left + width, y });
    const before = left + width < x;
    return shape(
      `text.label${tone}`,
      { x: before ? left + width : left, y, "text-anchor": before ? "end" : "start" },
      text,
    );
  }
}

function forecastAt(ramp, at) {
  const part = clamp((at - 1) / FORECAST_WIDTH, 0, 1);
  return {
    step: Math.round(ramp.first_step + part * (ramp.last_step - ramp.first_step)),
    need: Math.round(ramp.start + part * (ramp.end - ramp.start)),
  };
}

function joinRuns(stretches) {
  const runs = [];
  for (const stretch of stretches) {
    if (runs.length && runs.at(-1).name === stretch.name) runs.at(-1).end = stretch.end;
    else runs.push({ ...stretch });
  }
  return runs;
}
