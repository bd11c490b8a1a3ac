
"use strict";
(() => {
  const keepSamples = 300, chartHeight = 180;
  const levels = ["low", "normal", "high", "critical"];
  const [blue, green, red, amber, purple, teal, grey, pink] =
    ["#2f7ed8", "#22a06b", "#e0483e", "#e39410", "#9a63d4", "#17a2b8", "#8a94a3", "#d6569f"];
  const reasonColors = [red, purple, amber, blue, teal, grey, green, "#8c6239"];

  const byId = (id) => document.getElementById(id);
  const number = (v) => v.toLocaleString("en", { maximumFractionDigits: v < 10 ? 2 : 0 });
  const compact = (v) => v.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
  const percent = (v) => (v > 0 && v < 0.005 ? "<1%" : `${Math.round(100 * v)}%`);
  const millis = (v) => `${number(v)} ms`;
  const groupLabel = (name) => name || "(unnamed)";
  const pickedGroup = (sample) => sample.groups.find((g) => g.name === byId("group").value);

  // Names come from requests, so everything reaches the page as text.
  function element(tag, text, className = "") {
    return Object.assign(document.createElement(tag), { textContent: text, className });
  }

  // A column has a label, a function that gives a row's text, and optionally one
  // that says whether to mark it as bad.
  function fillTable(id, columns, rows) {
    const line = (cell) => {
      const tr = document.createElement("tr");
      tr.append(...columns.map(cell));
      return tr;
    };
    const head = line((c) => element("th", c.label, c.prose ? "prose" : ""));
    byId(id).replaceChildren(...(rows.length ? [head] : []), ...rows.map((row) => line((c) => {
      const td = element("td", c.of(row), c.prose ? "prose" : c.bad?.(row) ? "bad" : "");
      td.dataset.label = c.label;
      return td;
    })));
  }

  // chart mounts a plot of lines, and returns the function that gives it samples.
  function chart(id, format, lines) {
    const box = byId(id);
    const axis = { stroke: grey, grid: { stroke: `${grey}30`, width: 1 }, ticks: { show: false } };
    const fromZero = { range: (_, __, max) => [0, Math.max(1, max ?? 0) * 1.08] };
    const ticks = (format) => (_, values) => values.map(format === number ? compact : format);
    const right = lines.find((line) => line.right);
    const plot = new uPlot({
      width: box.clientWidth,
      height: chartHeight,
      cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
      scales: { x: { range: (_, min, max) => [Math.min(min, max - 60), max] }, y: fromZero, right: fromZero },
      axes: [
        { ...axis, size: 28, space: 65, values: "{HH}:{mm}:{ss}" },
        { ...axis, values: ticks(format) },
        { ...axis, show: !!right, scale: "right", side: 1, size: 62, grid: { show: false }, values: ticks(right?.right ?? format) },
      ],
      series: [{}, ...lines.map((line, i) => ({
        label: line.label,
        stroke: line.color,
        width: 1.5,
        dash: line.dashed ? [6, 4] : undefined,
        scale: line.right ? "right" : "y",
        points: { show: false },
        // Away from the cursor the legend shows the newest value.
        value: (self, value, _, index) => {
          value = index == null ? self.data[i + 1]?.at(-1) : value;
          return value == null ? "none" : (line.right ?? format)(value);
        },
      }))],
    }, [[], ...lines.map(() => [])], box);
    new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height: chartHeight })).observe(box);
    return (samples) => {
      plot.setData([
        samples.map((s) => Date.parse(s.time) / 1000),
        ...lines.map((line) => samples.map((s) => line.of(s) ?? null)),
      ]);
      plot.setLegend({ idx: plot.cursor.idx ?? null });
    };
  }

  const mountCharts = (reasons) => [
    chart("load", percent, [
      { label: "load", color: blue, of: (s) => s.load },
      { label: "capacity", color: grey, dashed: true, of: () => 1 },
    ]),
    chart("requests", number, [
      { label: "offered", color: blue, of: (s) => s.offered_per_s },
      { label: "admitted", color: green, of: (s) => s.admitted_per_s },
      { label: "retries", color: amber, of: (s) => s.retries_per_s },
    ]),
    chart("outcomes", number, Object.entries({ succeeded: green, declined: grey, failed: red, abandoned: amber })
      .map(([outcome, color]) => ({ label: outcome, color, of: (s) => s.finished_per_s[outcome] }))),
    chart("refusals", number, [
      ...reasons.map((reason, i) => ({ label: reason, color: reasonColors[i % reasonColors.length], of: (s) => s.refused_per_s[reason] ?? 0 })),
      { label: "would refuse", color: pink, dashed: true, of: (s) => s.would_refuse_per_s },
    ]),
    chart("limit", number, [
      { label: "in flight", color: blue, of: (s) => pickedGroup(s)?.in_flight },
      { label: "limit", color: red, dashed: true, of: (s) => pickedGroup(s)?.limit || null },
      { label: "streams", color: teal, of: (s) => s.streams },
    ]),
    chart("queue", number, [
      { label: "waiting", color: blue, of: (s) => pickedGroup(s)?.queued },
      { label: "mean wait", color: purple, right: millis, of: (s) => s.mean_wait_ms },
    ]),
    chart("cpu", percent, [
      { label: "use", color: blue, of: (s) => (s.cpu.error ? null : s.cpu.use) },
      { label: "threshold", color: grey, dashed: true, of: (s) => s.cpu.threshold },
      { label: "low refused", color: amber, of: (s) => s.cpu.shed_share },
    ]),
    chart("memory", number, [
      { label: "in use", color: blue, of: (s) => (s.memory.error ? null : s.memory.live_bytes / 2 ** 20) },
      { label: "requests", color: amber, of: (s) => s.memory.request_bytes / 2 ** 20 },
      { label: "allowance", color: grey, dashed: true, of: (s) => s.memory.allowance_bytes / 2 ** 20 || null },
    ]),
  ];

  const shareColumn = (label, key) => ({ label, of: (row) => percent(row[key]), bad: (row) => row[key] >= 0.02 });
  const rateColumn = (label, key) => ({ label, of: (row) => number(row[key]) });
  const latencyColumn = (label, key) => ({ label, of: (row) => (row[key] ? millis(row[key]) : "unknown") });

  const routeColumns = [
    { label: "Route", of: (r) => groupLabel(r.name) + (r.group ? ` (group ${r.group})` : "") },
    rateColumn("Requests/s", "requests_per_s"),
    shareColumn("Refused", "refused_share"),
    shareColumn("Failed", "failed_share"),
    shareColumn("Timed out", "abandoned_share"),
    { label: "Share of time", of: (r) => percent(r.time_share) },
    latencyColumn("Latency", "latency_ms"),
    latencyColumn("Without load", "baseline_ms"),
    { label: "Limited", of: (r) => (r.limited ? "yes" : "no") },
  ];
  const dependencyColumns = [
    { label: "Dependency", of: (d) => d.name + (d.observing ? " (observing)" : "") },
    rateColumn("Calls/s", "calls_per_s"),
    shareColumn("Failed", "failed_share"),
    { label: "Main reason", of: (d) => d.reason ?? "none" },
    { label: "Breaker", of: (d) => d.breaker, bad: (d) => d.breaker !== "closed" },
    shareColumn("Throttled", "throttled_share"),
    { label: "Retry budget", of: (d) => number(Math.floor(d.retry_budget)), bad: (d) => d.retry_budget < 1 },
    rateColumn("Retries/s", "retries_per_s"),
    rateColumn("Hedges/s", "hedges_per_s"),
    rateColumn("Fallbacks/s", "degraded_per_s"),
    latencyColumn("Median", "median_ms"),
    latencyColumn("p99", "p99_ms"),
    { label: "In flight", of: (d) => `${d.in_flight} of ${d.max_concurrency}`, bad: (d) => d.in_flight >= d.max_concurrency },
  ];
  const groupColumns = [
    { label: "Group", of: (g) => groupLabel(g.name) },
    { label: "Limit", of: (g) => g.limit || "none" },
    { label: "In flight", of: (g) => g.in_flight },
    { label: "Waiting", of: (g) => g.queued },
    { label: "Order", of: (g) => (g.lifo ? "newest first" : "oldest first"), bad: (g) => g.lifo },
    latencyColumn("Latency", "latency_ms"),
    { label: "State", of: (g) => g.state },
    { label: "Why", prose: true, of: (g) => g.why ?? "" },
  ];
  const totalColumns = [
    { label: "Requests", of: ([name]) => name },
    { label: "Meaning", prose: true, of: ([, meaning]) => meaning },
    ...levels.map((level) => ({ label: level, of: ([, , counts]) => number(counts[level]) })),
  ];
  const outcomeMeanings = {
    succeeded: "answered",
    declined: "answered with the caller's error, such as a 4xx",
    failed: "ended in a server error or a panic",
    abandoned: "timed out, or the caller left, while running",
  };

  function showTables(report) {
    const span = `Over the last ${Math.round(report.window_s)} s`;
    byId("routes-note").textContent = report.routes.length
      ? `${span}. Failed and timed out are shares of the admitted requests.` : `${span} no request has ended.`;
    fillTable("routes", routeColumns, report.routes);
    byId("dependencies-note").textContent = report.dependencies.length ? `${span}.` : "No outbound policy was given to status.New.";
    fillTable("dependencies", dependencyColumns, report.dependencies);
    fillTable("groups", groupColumns, report.groups);
    byId("totals").textContent = `${number(report.retries)} requests were retries; ` +
      `${number(report.ignored_headers)} had headers ignored because the caller is not trusted`;
    fillTable("reasons", totalColumns, [
      ["admitted", "", report.admitted],
      ...Object.entries(outcomeMeanings).map(([outcome, meaning]) => [outcome, meaning, report.finished[outcome]]),
      ...report.refusals.map((r) => [`refused: ${r.reason}`, r.meaning, r.refused]),
      ...report.refusals.map((r) => [`would refuse: ${r.reason}`, "admitted in observe mode", r.would_refuse]),
    ].filter(([, , counts]) => levels.some((level) => counts[level])));
  }

  function showState(report) {
    const { cpu } = report;
    document.title = `${report.trouble ? "⚠ " : ""}${report.service}: Headgate status`;
    byId("service").textContent = report.service;
    byId("host").textContent = report.host;
    byId("summary").className = report.trouble ? "trouble" : "";
    byId("summary").replaceChildren(...report.findings.map((text) => element("p", text)));
    byId("badges").replaceChildren(...[report.mode, ...["overloaded", "pacing", "draining"].filter((flag) => report[flag])]
      .map((word) => element("span", word, word)));
    byId("cpu-source").textContent = cpu.error ?? (cpu.source
      ? `Time of the ${cpu.source} against ${number(cpu.allowance)} CPU${cpu.allowance === 1 ? "" : "s"} (${cpu.allowance_source})`
      : "Not measured yet");
    const { memory } = report;
    byId("memory-source").textContent = memory.error ?? (memory.allowance_bytes
      ? `MiB, against ${number(memory.allowance_bytes / 2 ** 20)} (${memory.allowance_source})`
      : "MiB; there is no limit");
    const picker = byId("group");
    for (const { name } of report.groups) {
      if (![...picker.options].some((option) => option.value === name)) picker.add(new Option(groupLabel(name), name));
    }
    byId("group-picker").hidden = picker.length < 2;
  }

  let charts, history = [], answeredAt = 0;
  const draw = () => charts.forEach((show) => show(history));
  byId("group").onchange = draw;

  // refresh asks only for the samples that it may have missed.
  async function refresh() {
    const askedAt = Date.now();
    const query = new URLSearchParams(location.search);
    query.set("format", "json");
    query.set("last", Math.min(keepSamples, Math.ceil(Math.abs(askedAt - answeredAt) / 1000) + 2));
    try {
      const response = await fetch(`${location.origin}${location.pathname}?${query}`, { signal: AbortSignal.timeout(10000) });
      if (!response.ok) throw new Error(`status ${response.status}`);
      const report = await response.json();
      const from = Date.parse(report.history[0]?.time);
      history = [...history.filter((s) => !(Date.parse(s.time) >= from)), ...report.history].slice(-keepSamples);
      showState(report);
      showTables(report);
      charts ??= mountCharts(report.refusals.map((r) => r.reason));
      draw();
      answeredAt = askedAt;
      byId("stale").hidden = true;
    } catch (error) {
      const since = answeredAt ? ` This is the state at ${new Date(answeredAt).toLocaleTimeString()}.` : "";
      Object.assign(byId("stale"), { hidden: false, textContent: `The server is not answering (${error.message}).${since}` });
    }
    setTimeout(refresh, 1000);
  }
  refresh();
})();
