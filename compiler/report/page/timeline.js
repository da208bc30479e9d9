// What one device of each stage does during a step.

const SPANS = {
  forward: "forward",
  backward: "backward",
  weights: "weight gradients",
  update: "optimizer",
  communication: "collectives that nothing hides",
  messages: "pipeline messages",
  bubble: "bubble",
};
const MOST_LABELS = 4000;

// Times are shares of the step. A stage takes the micro-batches of a chunk and phase in order.
function readSpans({ ticks: inStep, kinds }, row) {
  const passes = new Map();
  let end = 0;
  return unpack(row.spans).map((kind) => {
    const [index, length, chunk, share] = kinds[kind];
    const name = pool[index] === "gradients" ? "communication" : pool[index];
    const span = { name, chunk, share, begin: end, end: (end += length / inStep) };
    if (["forward", "backward", "weights"].includes(name)) {
      span.micro = passes.get(name + chunk) ?? 0;
      passes.set(name + chunk, span.micro + 1);
    }
    return span;
  });
}

function describeSpan(plan, stage, { name, micro, chunk, share, begin, end }) {
  const time = (end - begin) * plan.seconds;
  const what = name === "communication" ? "reducing gradients and handing round weights" : SPANS[name];
  const which = micro === undefined ? "" : `, micro-batch ${micro}${plan.pins.includes("chunks=") ? `, chunk ${chunk}` : ""}`;
  return `stage ${stage}: ${what}${which}\n${seconds(time)}${share > 0 ? `, ${percent(share)} of it in collectives` : ""}`;
}

function lanes(plan, rows, pitch, width) {
  const paint = painter(Object.keys(SPANS));
  const height = pitch - (pitch > 8 ? 2 : 1);
  const labels = [];
  rows.forEach(({ spans }, row) => {
    const y = row * pitch;
    for (const { name, micro, share, begin, end } of spans) {
      const [x, length] = [begin * width, (end - begin) * width];
      // A hairline parts the passes where there is room for one.
      const drawn = micro !== undefined && length > 4 ? length - 0.75 : length;
      paint.add(name, x, y, drawn, height * (1 - share));
      if (share > 0) paint.add("communication", x, y + height * (1 - share), drawn, height * share);
      if (micro !== undefined && height * (1 - share) >= 11 && length > 4 + 7 * String(micro).length && labels.length < MOST_LABELS)
        labels.push(s(`text.micro.${name}`, { x: x + length / 2, y: y + (height * (1 - share)) / 2 + 3.5 }, micro));
    }
  });
  const bottom = rows.length * pitch;
  const chart = s("svg", {
      width, height: bottom + 20, role: "img", "aria-label": "Each stage's passes, communication and waits over one step",
      ...tip((x, y) => {
        const row = rows[Math.floor(y / pitch)];
        const span = row?.spans.find(({ end }) => end * width > x);
        return span && describeSpan(plan, row.stage, span);
      }),
    },
    paint.draw(), labels,
    columnLabels(ticks(0, plan.seconds * (1 - 24 / width), width / 110), (time) => (time / plan.seconds) * width, bottom + 13, plain(seconds)));
  return { chart, used: Object.entries(SPANS).filter(([name]) => paint.used(name)) };
}

function drawTimeline(plan) {
  const { timeline, memory } = plan.details;
  const rows = timeline.rows.map((row) => ({ stage: row.stage, spans: readSpans(timeline, row) }));
  const pitch = Math.max(6, Math.min(44, Math.floor(340 / rows.length)));
  const pane = h("div.scroll", { tabindex: 0, role: "region", "aria-label": "The timeline" });
  const key = h("div");
  const zoom = h("input", { id: "zoom", type: "range", min: 0, max: 5, value: 0, input: draw });
  function draw() {
    const centre = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
    const { chart, used } = lanes(plan, rows, pitch, pane.clientWidth * 2 ** zoom.valueAsNumber);
    fill(pane, chart);
    fill(key, legend(used));
    pane.scrollLeft = centre * pane.scrollWidth - pane.clientWidth / 2;
  }
  const every = Math.ceil(14 / pitch);
  fill(byId("timeline"),
    h("div.row", h("h2", "The timeline of a step"), h("label.end.quiet", "zoom ", zoom)),
    h("p.quiet",
      "One device of each stage. The band under a pass is the share of it that waits for collectives.",
      rows.length < memory.stages.length && ` ${rows.length} of the ${memory.stages.length} stages are drawn.`),
    h("div.lanes",
      s("svg", { width: 60, height: rows.length * pitch + 8 }, rows.map(({ stage }, row) =>
        row % every === 0 && s("text", { x: 0, y: row * pitch + Math.max(pitch / 2 + 3, 9) }, `stage ${stage}`))),
      pane),
    key);
  draw();
}
