// Memory over time: the read-out, and zooming by pointer and by keys.

const NARROWEST = 1e-3;
const KEYS = "Drag to zoom. Keys: \u2190 \u2192 move, + \u2212 zoom, P peak, 0 all";

class CourseChart {
  constructor(root, { course, capacity = 0 }) {
    course.points = course.points.map(([x, event, phase, when, byRole, allocated, reserved, outside]) => ({
      x,
      event,
      phase,
      when,
      byRole,
      allocated,
      reserved,
      outside,
    }));
    Object.assign(this, { root, course, capacity, end: course.forecast ? 1 + FORECAST_WIDTH : 1 });
    this.view = [0, this.end];
    this.index = course.peak;
    this.leastTop = Math.max(1, ...course.points.map((point) => point.outside + point.reserved));
    this.cursor = shape("line.cursor", { visibility: "hidden" });
    this.selection = shape("rect.selection", { width: 0 });
    this.readout = element("div.readout", { "aria-live": "polite" });
    this.svg = shape("svg.plot", {
      tabindex: 0,
      role: "application",
      "aria-label": `Memory over time. ${KEYS}`,
      onpointerdown: (event) => this.press(event),
      onpointermove: (event) => this.move(event),
      onpointerup: (event) => this.release(event),
      onpointercancel: () => this.endDrag(),
      onpointerleave: (event) => event.pointerType === "mouse" && this.point(course.peak, false),
      ondblclick: () => this.show(0, this.end),
      onkeydown: (event) => this.key(event),
    });
    root.append(this.tools(), this.svg, this.readout);
    this.read(course.peak);
    new ResizeObserver(() => this.draw()).observe(this.svg);
  }

  tools() {
    const { peak, failure, forecast } = this.course;
    return element(
      "div.tools",
      {},
      button("+", () => this.zoom(0.5), { "aria-label": "Zoom in" }),
      button("\u2212", () => this.zoom(2), { "aria-label": "Zoom out" }),
      button("Peak", () => this.closeUp(peak)),
      failure !== undefined && button("Failure", () => this.closeUp(failure)),
      forecast && button("What ran", () => this.show(0, 1)),
      button("All", () => this.show(0, this.end)),
      element("span.faint", {}, KEYS),
    );
  }

  draw() {
    const box = this.svg.getBoundingClientRect();
    if (!box.width) return;
    this.plot = new Plot(
      this.course,
      this.capacity,
      this.view,
      box,
      this.view[1] - this.view[0] < this.end ? 1 : this.leastTop,
    );
    this.cursor.setAttribute("visibility", "hidden");
    this.svg.replaceChildren(...this.plot.draw(), this.selection, this.cursor);
    this.root.dataset.view = this.view.join(" ");
  }

  show(from, to) {
    const width = clamp(to - from, NARROWEST, this.end);
    const start = clamp((from + to - width) / 2, 0, this.end - width);
    this.view = [start, start + width];
    this.draw();
  }

  // About the point that is read out, or else about the middle.
  zoom(factor) {
    const [from, to] = this.view;
    const { x } = this.course.points[this.index];
    const centre = x >= from && x <= to ? x : (from + to) / 2;
    this.show(centre - (centre - from) * factor, centre + (to - centre) * factor);
  }

  closeUp(index) {
    const { points } = this.course;
    const reach = Math.min(150, Math.ceil(points.length / 8));
    this.show(points[index - reach]?.x ?? 0, points[index + reach]?.x ?? 1);
    this.point(index);
  }

  point(index, marked = true) {
    this.index = index;
    this.read(index);
    this.mark(marked ? this.plot.x(this.course.points[index].x) : undefined);
  }

  mark(x) {
    const place = x === undefined ? { visibility: "hidden" } : { visibility: "visible", x1: x, x2: x };
    filled(this.cursor, [], { ...place, y1: MARGIN.top, y2: this.plot.bottom }, []);
  }

  offset(event) {
    return clamp(event.clientX - this.svg.getBoundingClientRect().left, this.plot.left, this.plot.right);
  }

  press(event) {
    if (event.button !== 0) return;
    this.move(event);
    this.anchor = this.offset(event);
    this.svg.setPointerCapture(event.pointerId);
  }

  move(event) {
    const x = this.offset(event);
    const column = this.plot.shown.findLast(({ start }) => start <= x);
    if (this.plot.at(x) > 1) this.readForecast(this.plot.at(x));
    else if (column) this.point(column.index);
    this.mark(x);
    if (this.anchor === undefined) return;
    const box = {
      x: Math.min(x, this.anchor),
      width: Math.abs(x - this.anchor),
      height: this.plot.bottom - MARGIN.top,
    };
    filled(this.selection, [], { ...box, y: MARGIN.top }, []);
  }

  release(event) {
    const [from, to] = [this.anchor, this.offset(event)].sort((one, other) => one - other);
    this.endDrag();
    if (to - from > 6) this.show(this.plot.at(from), this.plot.at(to));
  }

  endDrag() {
    this.anchor = undefined;
    this.selection.setAttribute("width", 0);
  }

  key(event) {
    const stride = event.shiftKey ? 25 : 1;
    const action = {
      ArrowLeft: () => this.step(-stride),
      ArrowRight: () => this.step(stride),
      Home: () => this.step(-Infinity),
      End: () => this.step(Infinity),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      p: () => this.closeUp(this.course.peak),
      0: () => this.show(0, this.end),
      escape: () => this.show(0, this.end),
    };
    const chosen = action[event.key] ?? action[event.key.toLowerCase()];
    if (!chosen || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    chosen();
  }

  // The view follows a step that leaves it.
  step(by) {
    const index = clamp(this.index + by, 0, this.course.points.length - 1);
    const [[from, to], { x }] = [this.view, this.course.points[index]];
    if (x < from || x > to) this.show(x - (to - from) / 2, x + (to - from) / 2);
    this.point(index);
  }

  read(index) {
    const { points, roles, peak, failure, events } = this.course;
    const point = points[index];
    const moment = { [failure]: "At the failure", [peak]: "At the peak" }[index];
    const layers = roles.map((role, place) => row(role, roleName(role), point.byRole[place])).reverse();
    this.say(moment ?? `Event ${count(point.event)} of ${count(events)}`, point.when ?? point.phase, [
      row("cache", "cached, free", point.reserved - point.allocated),
      ...layers,
      points[peak].outside > 0 && row("outside", "outside the allocator", point.outside),
      sum("allocated", point.allocated),
      sum("reserved", point.reserved),
      points[peak].outside > 0 && sum("in nvidia-smi (the line)", point.reserved + point.outside),
    ]);
  }

  readForecast(at) {
    const { step, need } = forecastAt(this.course.forecast, at);
    this.say(`Forecast for step ${count(step)}`, this.course.forecast.label, [row("forecast", "needed", need)]);
  }

  say(title, words, rows) {
    this.readout.replaceChildren(
      element("p", {}, element("b", {}, title), element("span.faint", {}, words)),
      element("table", {}, element("tbody", {}, rows)),
    );
  }
}

function row(name, label, bytes) {
  return element("tr", { "data-name": name }, element("th", {}, swatch(name), label), element("td", {}, size(bytes)));
}

function sum(label, bytes) {
  return element("tr.sum", { "data-name": label }, element("th.sum", {}, label), element("td", {}, size(bytes)));
}
