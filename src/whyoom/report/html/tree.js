// What is live at the peak, as an icicle chart: each row divides the one above it, and a click zooms in.

const ROW_HEIGHT = 31;
const ROWS = 6;
const THINNEST = 0.004;
const LEAVES_LISTED = 6;

class TreeChart {
  constructor(root, trees) {
    this.switches = Object.entries(trees).map(([name, tree]) =>
      button(name, (event) => this.choose(event.target, tree)),
    );
    this.crumbs = element("nav.tools.crumbs", { "aria-label": "Zoom" });
    this.icicle = element("div.icicle", { onkeydown: (event) => event.key === "Escape" && this.leave() });
    this.detail = element("p.detail", { "aria-live": "polite" });
    this.leaves = element("tbody");
    const hint = element("span.faint", {}, "Click a part to zoom in, and the top row or Esc to go back");
    const tools = element("div.tools", {}, this.switches, hint);
    root.append(tools, this.crumbs, this.icicle, this.detail, element("table.leaves", {}, this.leaves));
    // Where most belongs to no module, the lines say more.
    this.switches.at(Object.values(trees)[0].children[0]?.name === "(no module)" ? -1 : 0).click();
    // Labels are cut to the width, which a notebook's frame may not have yet. `tools` keeps its size when we redraw.
    new ResizeObserver(() => this.icicle.clientWidth === this.width || this.show(this.path)).observe(tools);
  }

  choose(pressed, tree) {
    for (const each of this.switches) each.setAttribute("aria-pressed", each === pressed);
    this.show([tree]);
  }

  // `path` leads from the root to the node that fills the width.
  show(path, focus = false) {
    const node = path.at(-1);
    this.path = path;
    this.width = this.icicle.clientWidth;
    this.crumbs.hidden = path.length === 1;
    this.crumbs.replaceChildren(
      ...path
        .slice(0, -1)
        .flatMap((each, depth) => [button(each.name, () => this.show(path.slice(0, depth + 1), true)), "\u203a"]),
    );
    const cells = this.cells(path, 0, 1, 0);
    this.icicle.replaceChildren(...cells);
    this.icicle.style.height = `${ROW_HEIGHT * (1 + Math.max(...cells.map((cell) => cell.dataset.row)))}px`;
    const largest = leavesOf(node)
      .sort((one, other) => other.bytes - one.bytes)
      .slice(0, LEAVES_LISTED);
    this.leaves.replaceChildren(...largest.filter((leaf) => leaf.bytes >= largest[0].bytes * THINNEST).map(leafRow));
    this.describe(node);
    if (focus) cells[0].focus({ preventScroll: true });
  }

  leave() {
    if (this.path.length > 1) this.show(this.path.slice(0, -1), true);
  }

  cells(path, left, width, row) {
    const node = path.at(-1);
    const attributes = {
      type: "button",
      "data-row": row,
      "data-bytes": node.bytes,
      "aria-label": `${node.name}, ${formatSize(node.bytes)}`,
      onclick: () => (row ? this.show(path, true) : this.leave()),
      onpointerenter: () => this.describe(node),
      onfocus: () => this.describe(node),
    };
    const pixels = width * this.width;
    const name = node.name.replace(/^.*\/(?=[^/]+\.py(:\d+)?$)/, pixels > 500 ? "$&" : "");
    const label = [pixels > 130 && element("b", {}, `${formatSize(node.bytes)} `), pixels > 32 && name];
    const cell = element(`button.cell.${node.role}`, attributes, label);
    Object.assign(cell.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${ROW_HEIGHT * row}px` });
    const cells = [cell];
    for (const child of row + 1 < ROWS ? node.children : []) {
      const part = (width * child.bytes) / node.bytes;
      if (part >= THINNEST) cells.push(...this.cells([...path, child], left, part, row + 1));
      left += part;
    }
    return cells;
  }

  describe(node) {
    const share = `${((100 * node.bytes) / this.path[0].bytes).toFixed(1)}% of all`;
    const exact = node.role === "mixed" || leavesOf(node).every((leaf) => leaf.role === node.role);
    const role = `${exact ? "" : "mostly "}${roleName(node.role)}`;
    const facts = [formatSize(node.bytes), share, tensors(node), role];
    this.detail.replaceChildren(
      element("b", {}, node.name),
      `: ${facts.join(", ")}`,
      element("code.faint", {}, place(node)),
    );
  }
}

const leavesOf = (node) => (node.children.length ? node.children.flatMap(leavesOf) : [node]);
const place = (node) => [node.where, node.source].filter(Boolean).join("  ");

function tensors(node) {
  return node.shape
    ? `${count(node.count)} \u00d7 ${node.shape}`
    : `${count(node.count)} block${node.count > 1 ? "s" : ""}`;
}

function leafRow(node) {
  const kind = element("small.key", {}, swatch(node.role), `${roleName(node.role)}, ${tensors(node)}`);
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, node.name, kind),
    element("td", {}, size(node.bytes)),
    element("td", {}, element("small", {}, node.where), element("code", {}, node.source)),
  );
}
