// One model on clusters of several sizes.

const devicesOf = (plan) => clusterOf(plan).devices;

function sizeChart(width, title, measure, format) {
  const { plans } = report;
  const fitting = plans.filter(fits);
  const [height, left, top, bottom] = [200, 62, 26, 166];
  const [least, most] = [plans[0], plans.at(-1)].map((plan) => Math.log(devicesOf(plan)));
  const x = (devices) => left + 14 + (width - left - 36) * (most > least ? (Math.log(devices) - least) / (most - least) : 0.5);
  const high = 1.1 * Math.max(...fitting.map(measure));
  const y = (value) => bottom - ((bottom - top) * value) / high;
  const labelled = plans.filter((_, index) => index % Math.ceil((plans.length * 42) / (width - left)) === 0);
  return s("svg", { width, height, role: "img", "aria-label": `${title} by number of devices` },
    s("text", { x: 0, y: 12 }, title),
    rowLines(ticks(0, high, 4), y, left, width, format),
    columnLabels(labelled.map(devicesOf), x, bottom + 16, count),
    s("text", { x: (left + width) / 2, y: height - 2, "text-anchor": "middle" }, "devices"),
    s("path.curve", { d: fitting.map((plan, index) => `${index ? "L" : "M"}${x(devicesOf(plan))} ${y(measure(plan))}`).join("") }),
    plans.map((plan) => fits(plan)
      ? s("circle.dot.size", {
          cx: x(devicesOf(plan)), cy: y(measure(plan)), r: 5, click: () => show(plan),
          ...tip(() => `${clusterOf(plan).name}: ${format(measure(plan))}`),
        })
      : s("text.bad", { x: x(devicesOf(plan)), y: bottom - 4, "text-anchor": "middle" }, "×")));
}

// Returns what marks a plan as the one that is shown.
function drawSizes() {
  const { plans, sweep } = report;
  const hours = `${report.deviceWord}-hours`;
  const columns = [
    ["step", (plan) => seconds(plan.seconds)],
    ["efficiency", (plan) => percent(plan.efficiency)],
    [hours, (plan) => amount(plan.hours)],
    ["time", (plan) => plan.duration],
    ...(plans.some((plan) => "cost" in plan) ? [["cost", (plan) => amount(plan.cost)]] : []),
  ];
  const remark = (text) => h("td.bad", { colspan: columns.length + 1 }, text);
  const rows = [
    ...plans.map((plan) => [devicesOf(plan), planRow(plan,
      h("td", planButton(plan, "size", h("b", count(devicesOf(plan))))),
      fits(plan)
        ? [columns.map(([, cell]) => h("td.number", cell(plan))), h("td", pins(plan.pins))]
        : remark(`does not fit: ${bytes(bytesOf(plan) - clusterOf(plan).memory)} over`))]),
    ...sweep.refusals.map(([devices, reason]) => [devices, h("tr", h("td", count(devices)), remark(reason))]),
  ].sort(([one], [other]) => one - other);

  const holders = range(3).map(() => h("div"));
  byId("sizes").hidden = false;
  fill(byId("sizes"),
    h("h2", "By the size of the cluster"),
    h("p", sweep.verdict, h("span.quiet", ` Efficiency is speed for each device, against that smallest size. Hours and time are for ${counted(sweep.steps, "step")}.`)),
    h("div.columns.thirds", holders),
    h("div.scroll", h("table.list",
      h("tr", h("th", "devices"), columns.map(([head]) => h("th.number", head)), h("th", "layout")),
      rows.map(([, row]) => row))));
  const charts = [
    ["step time", (plan) => plan.seconds, plain(seconds)],
    ["efficiency", (plan) => plan.efficiency, percent],
    [hours, (plan) => plan.hours, amount],
  ];
  if (plans.some(fits)) holders.forEach((holder, index) => holder.append(sizeChart(holder.clientWidth, ...charts[index])));
  return drawSummary;
}
