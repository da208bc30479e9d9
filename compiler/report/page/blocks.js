// One block's graph: its ops and collectives in order, with each tensor as a device holds it.

const PHASES = ["forward", "backward"];
const ROW_HEIGHT = 28;

// `prefix` is what the names of the block's parameters all start with.
function tensor(index, prefix) {
  const { shape, splits, partial = [], name, bytes: size } = pool[index];
  const inSpace = (axes) => [...new Set(axes.map(([axis]) => axis))].filter((axis) => AXES.includes(axis));
  const local = (length, axes) => Math.ceil(length / axes.reduce((product, [, parts]) => product * parts, 1));
  const whole = `${name === undefined ? "" : `${pool[name]}\n`}[${shape.join(", ")}] whole; ${bytes(size)} on a device`;
  return h("code.tensor", { title: whole },
    name !== undefined && h("span.name", pool[name].slice(prefix.length).replace(/\.weight$/, "")),
    shape.length === 0 && "scalar",
    shape.map((length, dim) => [
      dim > 0 && h("span.quiet", "×"),
      local(length, splits[dim]),
      inSpace(splits[dim]).map((axis) => h(`sup.${axis}`, axis)),
    ]),
    inSpace(partial).map((axis) => h(`small.${axis}`, `Σ${axis}`)));
}

function commonPrefix(names) {
  let prefix = names[0]?.replace(/[^.]*(\.weight|\.bias)?$/, "") ?? "";
  while (!names.every((name) => name.startsWith(prefix))) prefix = prefix.replace(/[^.]*\.$/, "");
  return prefix;
}

// An edge that skips rows bows out to the left, the more the farther it goes.
function edges(rows) {
  const x = 60;
  const y = new Map(rows.map(({ index }, row) => [index, (row + 0.5) * ROW_HEIGHT]));
  const edge = (from, to) => {
    const out = x - Math.min(76, 19 * Math.log2((to - from) / ROW_HEIGHT));
    return `M${x} ${from}C${out} ${from} ${out} ${to} ${x} ${to}`;
  };
  return s("svg", { width: x + 8, height: rows.length * ROW_HEIGHT, "aria-hidden": "true" },
    s("path.edge", { d: rows.flatMap((node) => node.inputs.map((from) => edge(y.get(from), y.get(node.index)))).join("") }),
    rows.map((node) => s(`circle.${node.ranks ? node.over : "other"}`, { cx: x, cy: y.get(node.index), r: node.ranks ? 6 : 4.5 })));
}

function traffic({ ranks, bytes: size, sent, over, hidden }) {
  if (!ranks) return sent > 0 && ` sends ${bytes(sent)} over ${over}`;
  return `${bytes(size)} among ${count(ranks)}, ${bytes(sent)} sent${hidden > 0 ? `, ${seconds(hidden)} more hidden` : ""}`;
}

const weightNames = (block) => block.nodes.flatMap((node) => pool[node].weights ?? []).map((index) => pool[pool[index].name]);

// The compiler only numbers the blocks that it makes, so those go by their weights.
function blockName(block) {
  const weights = [...new Set(weightNames(block).map((name) => name.replace(/\.(weight|bias)$/, "").split(".").at(-1)))];
  const name = /^block(_\d+)*$/.test(block.name) && weights.length > 0
    ? weights.slice(0, 2).join(", ") + (weights.length > 2 ? ", …" : "")
    : block.name;
  return block.count > 1 ? `${name} × ${block.count}` : name;
}

function graph(block, phase) {
  const nodes = block.nodes.map((node, index) => ({ ...pool[node], index }));
  const rows = nodes.filter((node) => node.phase === phase);
  const prefix = commonPrefix(weightNames(block));
  const longest = Math.max(...rows.map((node) => node.seconds));
  const tensors = (indices = []) => [indices.slice(0, 2).map((index) => tensor(index, prefix)), indices.length > 2 && ` and ${indices.length - 2} more`];
  return h("div.scroll", { tabindex: 0, role: "region", "aria-label": "The block's ops" }, h("div.graph",
    h("table",
      h("tr", h("th", "op"), h("th", prefix ? `weights in ${prefix.slice(0, -1)}, or traffic` : "weights, or traffic"), h("th", "result"), h("th"), h("th.number", "time")),
      rows.map((node) => h(node.ranks ? `tr.collective.${node.over}` : "tr",
        h("td", node.name, node.ranks && ` over ${node.over}`),
        h("td", tensors(node.weights), traffic(node)),
        h("td", tensors(node.results)),
        h("td", bar([[node.ranks ? "communication" : "compute", node.seconds]], longest)),
        h("td.number", node.seconds > 0 && seconds(node.seconds))))),
    edges(rows)));
}

// The ops' times, and what makes the block take longer or shorter than their sum.
function totalTable(block) {
  const nodes = block.nodes.map((node) => pool[node]);
  const parts = [
    ...PHASES.map((words, phase) => [`${words} pass`, sum(nodes.map((node) => (node.phase === phase ? node.seconds : 0)))]),
    ["recomputation", block.recomputed],
  ];
  parts.push([
    block.omitted > 0 ? `${counted(block.omitted, "op")} that are not drawn` : "joining ops, overlap, and reshards at its edges",
    block.seconds - sum(parts.map(([, time]) => time)),
  ]);
  const row = (style, [words, time]) => h(`tr.${style}`, h("td", words), h("td.number", (time < 0 ? "−" : "") + seconds(Math.abs(time))));
  return h("div",
    h("h3", "One micro-batch in this block"),
    h("table.tight", parts.map((part) => Math.abs(part[1]) > 1e-3 * block.seconds && row("", part)), row("total", ["in all", block.seconds])));
}

const bucketTable = (buckets) => h("div", buckets.length > 0 && [
  h("h3", "Its weights travel too, mostly beside the kernels"),
  h("table.tight", buckets.map(({ name, when, sent, seconds: time }) =>
    h("tr", h("td", name), h("td.quiet", when), h("td.number", `${bytes(sent)} sent`), h("td.number", seconds(time))))),
]);

function drawBlocks(plan, chosen, phase = 0) {
  const { shown: longestFirst, distinct } = plan.details.blocks;
  const blocks = longestFirst.toSorted((one, other) => one.index - other.index);
  const block = blocks[chosen] ?? longestFirst[0];
  const phases = range(PHASES.length).filter((each) => each === 0 || block.nodes.some((node) => pool[node].phase === each));
  const current = phases.includes(phase) ? phase : 0;
  fill(byId("blocks"),
    h("h2", "Inside a block"),
    h("p.quiet",
      "Shapes are those on one device. A raised axis splits that dimension, and Σ marks a sum that is still partial over one.",
      distinct > blocks.length && ` These are the ${blocks.length} longest of the model's ${distinct} distinct blocks.`),
    h("div.row",
      tabs("block", blocks.map(blockName), blocks.indexOf(block), (index) => drawBlocks(plan, index, current)),
      h("div.end", tabs("phase", phases.map((each) => PHASES[each]), phases.indexOf(current), (index) => drawBlocks(plan, blocks.indexOf(block), phases[index])))),
    graph(block, current),
    h("div.columns", bucketTable(block.buckets), totalTable(block)));
}
