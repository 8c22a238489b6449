// Two kernels' counts, above a stepper for each.

function showComparison(el, { sides, counts, estimates: [heading, rates] }, kept, signal) {
  const root = add(el, "div", "labkit labkit-comparison"), table = add(root, "table");
  const head = add(table, "tr");
  add(head, "td");
  for (const [name] of [...counts, ...(rates.length ? [[heading]] : [])]) described(add(head, "th", "", name), { scope: "col" });
  sides.forEach((side, i) => {
    const row = add(table, "tr");
    described(add(row, "th", "", `${i ? "right" : "left"}: ${side.kernel}`), { scope: "row" });
    for (const [, both] of counts) {
      // A bar behind each count shows at a glance which kernel does less.
      const cell = add(row, "td", both[i] < both[1 - i] ? "better" : "", both[i].toLocaleString("en"));
      if (both[0] !== both[1]) cell.style.setProperty("--share", `${(100 * both[i]) / Math.max(...both)}%`);
    }
    if (rates.length) add(row, "td", rates[i] > rates[1 - i] ? "estimate better" : "estimate", `about ${rates[i].toLocaleString("en")}`);
  });
  const halves = add(root, "div", "halves"), boxes = sides.map(() => add(halves, "div"));
  sides.forEach((side, i) => new Stepper(boxes[i], side, kept, signal));
}
