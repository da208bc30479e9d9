// Memory by kind: over a step on the fullest device, and at its peak on each stage.

// The frame of a chart of bytes, with the limit if it is near enough to leave the rest readable.
function byteChart(plan, width, title, draw) {
  const [height, left, top, bottom] = [250, 58, 26, 228];
  const limit = clusterOf(plan).memory;
  const isNear = limit < 2.5 * bytesOf(plan);
  const high = 1.04 * Math.max(bytesOf(plan), isNear ? limit : 0);
  const y = (value) => bottom - ((bottom - top) * value) / high;
  return s("svg", { width, height, role: "img", "aria-label": title },
    s("text", { x: 0, y: 11 }, title),
    rowLines(byteTicks(high, 5), y, left, width, plain(bytes)),
    draw({ left, bottom, y }),
    isNear && s("line.limit", { x1: left, x2: width, y1: y(limit), y2: y(limit) }),
    s("text.bad", { x: width, y: isNear ? y(limit) - 5 : 11, "text-anchor": "end" }, `limit, ${bytes(limit)}${isNear ? "" : " ↑"}`));
}

function overStep(plan, width) {
  const { stage, stages, unit, ...packed } = plan.details.memory;
  const [saved, temporary] = [packed.saved, packed.temporary].map(unpack);
  const bands = [
    ...MEMORY_KINDS.slice(0, -1).map((kind, index) => [kind, () => plan.memory[index]]),
    ["saved", (sample) => unit * saved[sample]],
    ["temporary", (sample) => unit * temporary[sample]],
    ["spare", (sample) => plan.memory.at(-1) - unit * (saved[sample] + temporary[sample])],
  ];
  return byteChart(plan, width, stages.length > 1 ? `over a step, on stage ${stage}` : "over a step", ({ left, bottom, y }) => {
    const x = (share) => left + (width - left) * share;
    const tops = saved.map(() => 0);
    // Each band is drawn down to the floor, behind the one before it, so no seam shows.
    const areas = bands.map(([name, bytesAt]) => s(`path.${name}`, {
      d: `M${left} ${bottom}${tops.map((_, sample) =>
        `V${y((tops[sample] += bytesAt(sample))).toFixed(1)}H${x((sample + 1) / tops.length).toFixed(1)}`).join("")}V${bottom}z`,
    }));
    return [areas.reverse(), columnLabels(ticks(0, plan.seconds * 0.96, width / 110), (time) => x(time / plan.seconds), bottom + 15, plain(seconds))];
  });
}

function byStage(plan, width) {
  const { stages } = plan.details.memory;
  return byteChart(plan, width, "held by each stage", ({ left, bottom, y }) => {
    const pitch = (width - left) / stages.length;
    const thick = Math.min(pitch * 0.8, 56);
    const middle = (stage) => left + (stage + 0.5) * pitch;
    const columns = stages.map((memory, stage) => {
      const words = MEMORY_KINDS.map((kind, index) => `${kind} ${bytes(memory[index])}`).reverse().join("\n");
      return s("g", tip(() => `stage ${stage}: ${bytes(sum(memory))}\n${words}`), MEMORY_KINDS.map((kind, index) => {
        const top = y(sum(memory.slice(0, index + 1)));
        return s(`rect.${kind}`, { x: middle(stage) - thick / 2, y: top, width: thick, height: bottom - top });
      }).reverse());
    });
    return [columns, columnLabels(range(stages.length).filter((stage) => stage % Math.ceil(26 / pitch) === 0), middle, bottom + 15, count)];
  });
}

function drawMemory(plan) {
  const hasStages = plan.details.memory.stages.length > 1;
  const [first, second] = [h("div"), h("div")];
  const kinds = MEMORY_KINDS.map((kind, index) => [kind, `${kind} ${bytes(plan.memory[index])}`]).filter((_, index) => plan.memory[index] > 0);
  fill(byId("memory"),
    h("h2", "Memory"),
    h("p.quiet", `The fullest device holds ${bytes(bytesOf(plan))} for the whole step. Only the use of its room for activations changes.`),
    hasStages ? h("div.columns", first, second) : first,
    legend([...kinds.slice(0, -1), ["none", `${kinds.at(-1)[1]}:`], ["saved", "saved"], ["temporary", "temporary"], ["spare", "inputs, messages or free"]]));
  first.append(overStep(plan, first.clientWidth));
  if (hasStages) second.append(byStage(plan, second.clientWidth));
}
