// Compares any two nights on a published site, from what runner/history/summaries.py wrote of each.
// The arithmetic is that of compare.py, costs.py and imported.py there, and the marks are those of tables/marks.py.
function fusewatchCompare(rules, oldNight, newNight, laterNight) {
  const { metrics, marks, quantiles } = rules;
  const matters = (metric, old, value, threshold) => Math.abs(value - old) > Math.max((threshold * old) / 100, metric.least_change);
  const isWorse = (metric, diff) => (metric.higher_is_better ? diff < 0 : diff > 0);
  // As the server keeps a cost, so that the last digit shown is the same.
  const rounded = (value) => Number(value.toPrecision(6));

  function join() {
    const name = (result) => JSON.stringify(result.name);
    const nights = [oldNight, newNight];
    const shared = new Set(
      nights.flatMap(({ results }) => [...Map.groupBy(results, name)].filter(([, own]) => own.some((each) => each.workload !== own[0].workload)).map(([key]) => key)),
    );
    const [before, after] = nights.map(({ results }) => new Map(results.map((each) => [name(each) + (shared.has(name(each)) ? each.workload : ""), each])));
    return [...new Set([...after.keys(), ...before.keys()])].map((key) => [before.get(key), after.get(key)]);
  }

  const pairs = join();

  // `runs` is the number that the error was learnt from, or 0.
  function judge(metric, old, value, error, runs, threshold) {
    const quantile = quantiles[metric.name === "rate" ? "rate" : "costs"][runs];
    const ends = (times) => [-1, 1].map((sign) => 100 * Math.expm1(Math.log(value / old) + sign * Math.min(times * error, rules.mostMargin)));
    const beyond = (diff) => matters(metric, old, old * (1 + diff / 100), threshold);
    const [diff, narrow, wide] = [100 * (value / old - 1), ends(quantile.interval), ends(quantile[pairs.length])];
    const isSure = wide[0] > 0 || wide[1] < 0;
    if (!isSure && !beyond(diff) && narrow.some(beyond) && 200 * error <= threshold) {
      threshold = Math.floor(10 * Math.max(...narrow.map(Math.abs)) + 1) / 10;
    }
    const verdict = isSure && beyond(diff) ? (isWorse(metric, diff) ? "worse" : "better") : narrow.some(beyond) ? "unsure" : "same";
    const isClear = narrow[0] * narrow[1] > 0 && narrow.every(beyond);
    return { old, value, diff, threshold, verdict, interval: (verdict === "unsure" && isClear ? wide : narrow).map(metric.name === "rate" ? Number : rounded) };
  }

  // How much faster the machine was on the new night, by the yardsticks, and the doubt about that.
  function scaling(old, now) {
    if (!(old.yardstick && now.yardstick && old.track && now.track)) return null;
    const across = (ties, others) => ties.map(([series, root, level]) => [level, others.find((tie) => tie[0] === series && tie[1] === root)?.[2]]).find(([, other]) => other);
    const levels = old.yardstick === now.yardstick ? [1, 1] : (across(old.ties, now.ties) ?? across(now.ties, old.ties)?.reverse());
    if (!levels) return null;
    const scale = levels[0] / levels[1];
    const factor = (now.anchorRate / old.anchorRate) * scale;
    return factor > 1e-3 && factor < 1e3 ? { factor, doubt: old.track === now.track ? 0 : Math.abs(Math.log(scale)) / 2 } : null;
  }

  function changedCode(old, now) {
    const earlier = new Map(Object.entries(old.installed ?? {}));
    const replaced = Object.entries(now.installed ?? {}).filter(([stem, entries]) => earlier.get(stem)?.some((entry) => !entries.includes(entry)));
    const names = replaced.flatMap(([stem, entries]) => entries.filter((entry) => !earlier.get(stem).includes(entry))).map((entry) => entry.replace(/ \w+$/, ""));
    const single = names.filter((name) => name !== rules.otherLibraries);
    return single.length ? single : names;
  }

  function judgeRate(row, old, now) {
    if (old.isRefuted || now.isRefuted || (old.series !== now.series && (old.workload !== now.workload || old.model !== now.model))) {
      const why = old.isRefuted || now.isRefuted ? "One side's rate is a drop that a second measurement did not find again." : "The model, its input shapes or their pinning differ between the runs.";
      return Object.assign(row, { speed: "skipped", rateOld: null, isUnmeasured: true, reasons: [why] });
    }
    const learntDrift = (ofRatios) => [old, now].map((each) => laterNight.drifts[each.track]).filter(Boolean).map(([ratios, rates, runs]) => [ofRatios ? ratios : rates, runs]).filter(([sd]) => sd).sort((a, b) => b[0] - a[0] || b[1] - a[1])[0];
    const byYardstick = scaling(old, now);
    const least = Math.max(Math.log1p(row.threshold / 100), rules.deviations * (learntDrift(false)?.[0] ?? rules.rateDrift));
    const moved = byYardstick && -Math.log(byYardstick.factor) > least ? changedCode(old, now) : [];
    if (moved.length) row.reasons.push(rules.notes.moved.replace("{}", () => moved.join(", ")));
    const scaled = moved.length ? null : byYardstick;
    const variances = [old, now].map((each) => (scaled ? each.ratioVariance : each.rateVariance));
    const learnt = learntDrift(Boolean(scaled));
    row.rateOld = old.rate * (scaled?.factor ?? 1);
    row.diff = 100 * (now.rate / row.rateOld - 1);
    if (variances.includes(null) && !learnt && !scaled?.doubt) {
      row.speed = Math.abs(row.diff) <= row.threshold ? "same" : row.diff < 0 ? "slower" : "faster";
      return;
    }
    const [[drift, runs], doubt] = [learnt ?? [scaled ? rules.ratioDrift : rules.rateDrift, 0], scaled?.doubt ?? 0];
    const error = Math.hypot(Math.max(drift, Math.sqrt(variances[0] + variances[1])), doubt);
    setRate(row, judge(metrics.rate, row.rateOld, now.rate, error, doubt > drift ? 0 : runs, row.threshold));
  }

  function setRate(row, { verdict, diff, interval, threshold }) {
    Object.assign(row, { speed: { worse: "slower", better: "faster" }[verdict] ?? verdict, diff, interval, threshold });
  }

  function judgeCost(metric, old, now) {
    const [[oldAnchor, oldValue, , oldVariance], [anchor, value, threshold, variance, wasJudged]] = [old, now].map((each) => each.costs[metric.name]);
    const floored = (number) => Math.max(number, metric.floor);
    let [before, error] = [floored(oldValue), rules.costDrift * metric.bias_sd];
    if (oldValue === null || value === null || Math.min(oldValue, value) < 0) return null;
    if (!wasJudged && metric.result_key && !matters(metric, before, floored(value), threshold)) return null;
    const anchorsLoss = Math.log(floored(anchor) / floored(oldAnchor)) * (metric.higher_is_better ? -1 : 1);
    if ((["s", "ms"].includes(metric.unit) || !metrics[metric.name]) && old.anchor && old.anchor === now.anchor && oldAnchor && anchor && !(anchorsLoss > Math.log1p(threshold / 100) && changedCode(old, now).length)) {
      before *= floored(anchor) / floored(oldAnchor);
      error = Math.max(error, Math.sqrt(oldVariance + variance));
    } else if (metric.rate_power || metric.is_own_timing) {
      error = Math.max(error, rules.callDrift);
    }
    if (!(before > 0 && value + metric.floor > 0)) return null;
    const change = judge(metric, before, floored(value), metric.is_exact ? 0 : error, 0, threshold);
    return { ...change, old: rounded(change.old), value: rounded(change.value), diff: rounded(change.diff) };
  }

  // Lists the change if it is more than the rate's brings with it, and holds it against the row if it gates.
  function addCost(row, metric, change, gate) {
    const follows = metric.rate_power && ["slower", "faster"].includes(row.speed) && gate.includes("rate");
    const expected = change.old * (follows ? (row.now.rate / row.rateOld) ** metric.rate_power : 1);
    const standsOut = (value) => value > expected === value > change.old && matters(metric, expected, value, change.threshold);
    const worstEnd = change.interval?.[metric.higher_is_better ? 0 : 1] ?? change.diff;
    const counts = change.verdict === "unsure" ? isWorse(metric, worstEnd) && standsOut(change.old * (1 + worstEnd / 100)) : !follows || standsOut(change.value);
    if (change.verdict === "same" || !counts) return;
    row.costs.push({ metric, ...change });
    if (gate.includes(metric.name)) row[change.verdict]?.push(metric);
  }

  // What a row without a rate shows in its place.
  function setMain(row, changes) {
    const own = [...Object.values(metrics).flatMap((known) => changes.filter(([metric]) => metric === known)), ...changes];
    const [metric, change] = own.find(([{ label }]) => label === rules.mainValue) ?? own[0] ?? [];
    if (metric && !(row.old.rate || row.now.rate)) row.main = { metric, ...change };
  }

  function addGone(row, metric, gates) {
    row.reasons.push(`The ${metric.label} is no longer reported.`);
    if (gates && !row.isUnmeasured) row.unsure.push(metric);
  }

  function judgeCosts(row, old, now) {
    const known = Object.values({ ...metrics, ...now.custom, ...old.custom });
    const has = (side, { name }) => (side.costs[name]?.[1] ?? null) !== null;
    const changes = known.filter(({ name }) => old.costs[name] && now.costs[name]).map((metric) => [metric, judgeCost(metric, old, now)]).filter(([, change]) => change);
    const gone = now.isSelfTimed && !now.failedStep ? known.filter((metric) => has(old, metric) && !has(now, metric)) : [];
    const isJudged = [...changes.map(([metric]) => metric), ...gone].some(({ name }) => !metrics[name]);
    // A benchmark that gives no time is judged by the values that it does give.
    if (!now.rate && isJudged && known.some((metric) => has(now, metric))) Object.assign(row, { speed: "same", isUnmeasured: false });
    for (const [metric, change] of changes) {
      const isSuspect = isWorse(metric, change.diff) && matters(metric, change.old, change.value, change.threshold);
      if (change.verdict !== "unsure" || isSuspect) addCost(row, metric, change, now.gate);
    }
    for (const metric of gone) addGone(row, metric, [...old.gate, ...now.gate].includes(metric.name));
    setMain(row, [...changes, ...gone.map((metric) => [metric, { old: old.costs[metric.name][1] }])]);
  }

  function judgePoint(row, metric, old, now) {
    const floored = (number) => Math.max(number, metric.floor);
    function changeFrom(before) {
      const change = judge(metric, floored(before), floored(now.value), now.drift, now.runs, now.threshold);
      if (now.runs) return change;
      return { ...change, interval: null, threshold: now.threshold, verdict: matters(metric, change.old, change.value, now.threshold) ? change.verdict : "same" };
    }
    const change = changeFrom(old.value);
    const isHop = Math.abs(Math.log(change.value / change.old)) < rules.hopMargin * now.hop;
    if (!["worse", "better"].includes(change.verdict) || (changeFrom(old.level || old.value).verdict === change.verdict && !isHop)) return change;
    row.reasons = [rules.notes.hops];
    return { ...change, verdict: "unsure", interval: null };
  }

  function judgeImported(row, old, now) {
    const known = { ...metrics, ...old.custom, ...now.custom };
    const named = (side) => Object.keys(side.points).map((name) => known[name]).filter(Boolean);
    const gone = now.failedStep ? [] : named(old).filter(({ name }) => !now.points[name]);
    const compared = named(now).filter(({ name }) => [old, now].every((side) => (side.points[name]?.value ?? -1) >= 0));
    const changes = new Map(compared.map((metric) => [metric, judgePoint(row, metric, old.points[metric.name], now.points[metric.name])]));
    row.gate = ["rate", ...[...compared, ...gone].filter(({ gates }) => gates).map(({ name }) => name)];
    if (changes.has(metrics.rate)) setRate(row, changes.get(metrics.rate));
    else if (gone.includes(metrics.rate) || (row.gate.length > 1 && !changes.size)) Object.assign(row, { speed: "unsure", isUnmeasured: false, reasons: [rules.notes.gone] });
    else if (changes.size) Object.assign(row, { speed: "same", isUnmeasured: false });
    else if (!now.failedStep) Object.assign(row, { speed: "skipped", isUnmeasured: true });
    const alone = ({ name }) => ({ old: old.points[name]?.value, value: now.points[name]?.value });
    setMain(row, [...named(now), ...gone].map((metric) => [metric, changes.get(metric) ?? alone(metric)]));
    changes.delete(metrics.rate);
    for (const [metric, change] of changes) addCost(row, metric, change, row.gate);
    for (const metric of gone.filter((each) => each !== metrics.rate)) addGone(row, metric, metric.gates);
  }

  function accuracyOf(old, now) {
    if (!now) return "skipped";
    const [fresh, again] = now.accuracy;
    if (now.failedStep) return old?.failedStep === now.failedStep ? again : fresh;
    if (fresh === "passed") return old && (old.failedStep || Object.keys(old.wrong).length) ? "fixed" : fresh;
    const wrong = Object.entries(now.wrong);
    const isAlike = ([name, { fault, detail, error, valuesAreOut }]) => {
      const before = old.wrong[name];
      if (!before || (fault !== "values" && (fault !== before.fault || (fault !== "error" && detail !== before.detail)))) return false;
      return fault === "error" || !valuesAreOut || !((error ?? Infinity) > rules.worseFactor * (before.error ?? Infinity));
    };
    return old && (wrong.length ? wrong.every(isAlike) : ["failed", "known"].includes(old.stored[0])) ? again : fresh;
  }

  function speedStatus({ old, now, speed, accuracy, gate, main, isAbsent }) {
    if (isAbsent) return marks.absent;
    if (speed === "skipped" && accuracy === "skipped" && !(old?.failedStep || now?.failedStep || now?.rate)) return marks.speed.skipped.with(0, marks.accuracy.skipped[0]);
    if (main?.verdict === "better") return marks.speed.faster.with(1, "better");
    return speed === "slower" && !gate.includes("rate") ? marks.ungated : marks.speed[speed];
  }

  function compareStatus(row) {
    if (row.accuracy === "error") return marks.speed.error;
    if (row.accuracy === "failed" && row.speed !== "error") return marks.accuracy.failed.with(1, row.speed === "slower" ? "slower, failed" : "failed");
    if (row.isUndownloaded && !row.isAbsent) return marks.undownloaded;
    const speed = speedStatus(row);
    const labels = (list) => list.slice(0, marks.named).map(({ label }) => label).join(" and ") + (list.length > marks.named ? " and more" : "");
    const isUnsure = row.unsure.length && !["slower", "unsure"].includes(row.speed);
    const cost = row.worse.length ? marks.speed.slower.with(1, `worse ${labels(row.worse)}`) : isUnsure && marks.speed.unsure.with(1, `unsure of ${labels(row.unsure)}`);
    const flags = [cost, marks.doubt[row.doubt]].filter(Boolean);
    if (!flags.length) return speed;
    const parts = ["same", "skipped", "added"].includes(row.speed) ? flags : [speed, ...flags];
    return (parts.find((each) => each[2] === "bad") ?? flags[0]).with(1, parts.map((each) => each[1]).join(", "));
  }

  function rowOf([old, now]) {
    const [known, accuracy] = [now ?? old, accuracyOf(old, now)];
    const speed = !now ? "removed" : !old ? "added" : old.rate ? "error" : "skipped";
    const row = { old, now, speed, accuracy, rateOld: old?.rate, threshold: known.threshold, gate: known.gate, isUnmeasured: !now?.rate };
    Object.assign(row, { doubt: now?.stored[0] === accuracy ? now.stored[1] : null, reasons: [], costs: [], worse: [], unsure: [] });
    if (now && (now.rate ? old?.undownloaded && accuracy === "fixed" : now.undownloaded)) {
      Object.assign(row, { speed: "skipped", accuracy: "skipped", doubt: "unchecked", isUndownloaded: true, isUnmeasured: true });
    }
    const [lacking, other] = now ? [oldNight, newNight] : [newNight, oldNight];
    const isAlike = old && now && old.model === now.model;
    const isImported = isAlike && oldNight.standsAlone && newNight.standsAlone;
    if (isImported) judgeImported(row, old, now);
    else if (old?.rate && now?.rate) judgeRate(row, old, now);
    else if (!(old && now) && (!lacking.complete || ![null, other.filter].includes(lacking.filter))) Object.assign(row, { speed: "skipped", isAbsent: true, isUnmeasured: true });
    if (!isImported && (row.diff !== undefined || (isAlike && now.isSelfTimed && !old.rate && !now.rate))) judgeCosts(row, old, now);
    row.fails = row.speed === "error" || ["failed", "error"].includes(row.accuracy);
    const isRed = row.fails || row.worse.length || (row.speed === "slower" && row.gate.includes("rate"));
    const isOpen = row.doubt || row.unsure.length || ["slower", "unsure", "removed", "faster"].includes(row.speed);
    row.verdict = isRed ? "regressed" : isOpen ? "check" : "ok";
    row.compare = compareStatus(row);
    row.tolerance = row.doubt ? [marks.doubt[row.doubt][0], marks.accuracy[row.accuracy][1], "doubt"] : marks.accuracy[row.accuracy];
    return row;
  }

  const rows = pairs.map(rowOf);
  const isComplete = oldNight.complete && newNight.complete && !rows.some((row) => row.isAbsent);
  const worst = ["regressed", "check"].find((verdict) => rows.some((row) => row.verdict === verdict));
  return { rows, isComplete, verdict: worst ?? (isComplete && rows.some((row) => !row.isUnmeasured) ? "ok" : "check") };
}

// Fills in the templates of nights.html for the two nights that the address names.
async function fusewatchNights(page, readData) {
  const { one, withKeys, go } = fusewatch;
  const form = one("#nights");
  const [oldBox, newBox] = [form.elements.old, form.elements.new];
  const [linear, left, right] = JSON.parse(form.dataset.stretch);
  const place = (percent) => `${(100 * Math.min(Math.max((Math.asinh(percent / linear) - left) / (right - left), 0), 1)).toFixed(1)}%`;
  // As in Python, only an exact tie goes to the even digit. toFixed would take it away from zero.
  const digits = (value, count, signDisplay) => (Number.isInteger(value * 2 ** (count + 1)) ? value : Number(value.toFixed(count))).toLocaleString("en", { minimumFractionDigits: count, maximumFractionDigits: count, signDisplay, roundingMode: "halfEven" });
  const signed = (value, count) => digits(value, count, "exceptZero").replace(/^0/, "+0");
  const rate = (value) => (value ? digits(value, value >= 1e5 ? 0 : Math.min(20, Math.max(2, 3 - Math.floor(Math.log10(value))))) : "-");
  const copyOf = (id) => one(id).content.firstElementChild.cloneNode(true);
  const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  let shown = null;
  // The options of the later night and of the earlier.
  let range = [];

  function interval(ends, threshold) {
    if (!ends) return "-";
    const isClose = threshold < 1 || ends.some((end) => Math.abs(Math.abs(end) - threshold) < 0.05);
    const [low, high] = isClose ? [Math.floor(100 * ends[0]) / 100, Math.ceil(100 * ends[1]) / 100] : ends;
    return `${signed(low, 1 + isClose)} to ${signed(high, 1 + isClose)}%`;
  }

  function spell(metric, value) {
    if ((value ?? null) === null) return "-";
    const least = value >= Math.max(metric.floor, 1e-9) ? 1 - Math.floor(Math.log10(value)) : 0;
    return `${digits(value, Math.max(metric.decimals, least))} ${metric.unit}`.trim();
  }

  function figuresOf(row) {
    const { main } = row;
    const values = main ? [spell(main.metric, main.value), spell(main.metric, main.old)] : [rate(row.now?.rate), rate(row.rateOld)];
    const change = !main ? row : main.old > main.metric.floor ? main : {};
    return [...values, change.diff === undefined ? "-" : `${signed(change.diff, 2)}%`, interval(change.interval, change.threshold)];
  }

  function mark(cell, [sign, word, tone]) {
    cell.textContent = `${sign} ${word}`;
    cell.classList.add(tone);
  }

  function lineOf(row, test, hasPairs) {
    const [line, known] = [copyOf("#row"), row.now ?? row.old];
    const [[name, , variant], batch] = [known.name, known.batch ?? ""];
    const [head, ...cells] = line.rows[0].cells;
    const isOnlySpeedSame = row.speed === "same" && (row.worse.length || row.unsure.length);
    const filters = [!isOnlySpeedSame && row.speed, row.verdict !== "ok" && "flagged", (row.doubt || !["passed", "skipped"].includes(row.accuracy)) && "tolerance"];
    const figures = { new: row.now?.rate ?? "", old: row.rateOld ?? "", diff: row.diff ?? "" };
    Object.assign(line.dataset, { key: known.row, case: name, batch, variant, pair: variant, filters: filters.filter(Boolean).join(" "), ...figures });
    head.firstChild.id = `row-${known.row}`;
    head.firstChild.prepend(test);
    head.querySelector("span").textContent = hasPairs ? variant : "";
    const texts = [known.batch ?? "-", ...figuresOf(row)];
    texts.forEach((words, index) => (cells[index].textContent = words));
    const places = { from: -row.threshold, zero: 0, to: row.threshold, diff: row.diff, low: row.interval?.[0] ?? row.diff, high: row.interval?.[1] ?? row.diff };
    for (const [key, percent] of Object.entries(places)) cells[5].style.setProperty(`--${key}`, place(percent ?? 0));
    cells[5].classList.add(row.speed === "same" && row.worse.length ? "good" : row.compare[2]);
    cells[5].firstChild.hidden = row.diff === undefined;
    mark(cells[6], row.compare);
    mark(cells[7], row.tolerance);
    return line;
  }

  function explain({ old, now, fails, speed, worse, unsure }) {
    const [cost] = [...worse, ...unsure];
    if (!(old?.explain && now?.explain && (fails || cost || ["slower", "unsure"].includes(speed)))) return "";
    const byCommit = old.explain[1] === now.explain[1] && old.explain[2] && now.explain[2];
    const [before, after] = [old, now].map((each) => each.explain[byCommit ? 2 : 1]);
    if (before === after || before === "current") return "";
    return `${now.explain[0]} --old ${before} --new ${after}${cost && !fails && speed !== "slower" ? ` --metric ${cost.name}` : ""}`;
  }

  async function detail(row, oldOption, newOption) {
    const opened = copyOf("#opened");
    const costs = row.costs.map(({ metric, old, value, diff, verdict }) => `The ${metric.label} went from ${rate(old)} to ${rate(value)} ${metric.unit}, ${signed(diff, 2)}%: ${verdict}.`);
    opened.querySelector("ul").append(...[...row.reasons, ...costs].map((words) => element("li", words)));
    opened.querySelector(".cause").hidden = !(opened.querySelector("pre").textContent = explain(row));
    Object.assign(opened.querySelector("a"), { hidden: !row.old, href: withKeys(oldOption.dataset.page, { row: row.old?.row }) });
    opened.querySelector("span").hidden = !row.now;
    return opened.innerHTML + (row.now ? (await readData(newOption.dataset.rows)).row[row.now.row] : "");
  }

  function tableOf({ rows, verdict, isComplete }, rules, oldNight, newNight) {
    const table = copyOf("#table");
    const variants = [...new Set(rows.map((row) => (row.now ?? row.old).name[2]))].sort();
    const rank = (row) => [["regressed", "check", "ok"].indexOf(row.verdict), row.verdict === "ok" ? 0 : row.fails ? -100 : (row.diff ?? 0)];
    const ordered = rows.toSorted((a, b) => rank(a)[0] - rank(b)[0] || rank(a)[1] - rank(b)[1]);
    const namesakes = Map.groupBy(rows, (row) => JSON.stringify((row.now ?? row.old).name));
    const testOf = (known, night) => (namesakes.get(JSON.stringify(known.name)).length > 1 ? `${known.name[0]} ${known.spelt}` : night.tests[known.row]);
    const lines = ordered.map((row) => lineOf(row, testOf(row.now ?? row.old, row.now ? newNight : oldNight), variants.length > 1));
    table.querySelector("table").append(...lines);
    for (const button of table.querySelectorAll("[data-show]")) {
      const count = lines.filter((line) => !button.dataset.show || line.dataset.filters.split(" ").includes(button.dataset.show)).length;
      [button.lastChild.textContent, button.hidden] = [count, !count];
    }
    const pair = table.querySelector("select");
    pair.replaceChildren(pair.options[0], ...variants.map((name) => new Option(name, name)));
    pair.hidden = variants.length < 2;
    const flagged = rows.filter((row) => row.verdict !== "ok").length;
    const [status, reason] = table.querySelectorAll(".headline span");
    mark(status, rules.marks.verdict[verdict]);
    table.querySelector(".verdict").classList.add(rules.marks.verdict[verdict][2]);
    const reasons = [flagged && `${flagged} of ${rows.length} rows flagged`, !isComplete && "one night lacks cases", rows.every((row) => row.isUnmeasured) && "no row could be compared"];
    reason.textContent = reasons.filter(Boolean).join(", and ") || "no row is flagged";
    const unlike = rows.find(({ old, now }) => old && now && old.machine[0] !== now.machine[0]);
    const cautions = [
      unlike && `Their machines differ: ${unlike.old.machine[1] ?? "unknown"} and ${unlike.now.machine[1] ?? "unknown"}.`,
      oldNight.threads !== newNight.threads && `Their thread counts are ${oldNight.threads} and ${newNight.threads}.`,
    ];
    table.querySelector(".caution").append(...cautions.filter(Boolean).map((words) => element("p", words)));
    return table;
  }

  async function listCommits({ target }) {
    if (!target.open) return;
    const nights = await readData(target.dataset.commits);
    const [first, last] = range.map((option) => nights.findIndex(({ run }) => run === option.value));
    const [later, earlier] = [nights[first], nights[last]];
    const [repository, hash] = range[0].dataset.commit.split("/commit/");
    const titles = new Map();
    let isCut = false;
    for (const night of nights.slice(first, last).filter(({ zoo, kind }) => zoo === later.zoo && kind === later.kind)) {
      const end = night.titles.findIndex(([commit]) => commit === earlier.commit);
      for (const [commit, title] of end < 0 ? night.titles : night.titles.slice(0, end)) titles.set(commit, title);
      isCut ||= end < 0 && night.isCut;
    }
    one("#commits-cut").hidden = !isCut;
    const lines = [...titles].map(([commit, title]) => {
      const [line, link] = [element("li", ` ${title}`), element(hash ? "a" : "span")];
      link.append(element("code", commit.slice(0, 10)));
      line.prepend(Object.assign(link, { href: `${repository}/commit/${encodeURIComponent(commit)}`, rel: "external noreferrer" }));
      return line;
    });
    target.querySelector("ol").replaceChildren(...lines);
    Object.assign(one("#range"), { hidden: !hash, href: `${repository}/compare/${encodeURIComponent(earlier.commit)}...${hash}` });
  }

  async function compare() {
    const params = new URLSearchParams(location.search);
    if (shown === `${params.get("old")} ${params.get("new")}`) return;
    const options = [...newBox.options];
    const named = (side) => options.find((each) => each.value === params.get(side));
    const newOption = params.has("new") ? named("new") : options[0];
    const earlier = options.slice(newOption?.index + 1);
    const oldOption = params.has("old") ? named("old") : (earlier.find((each) => each.dataset.setting === newOption?.dataset.setting) ?? newOption);
    one("#compared").replaceChildren();
    shown = null;
    if (!oldOption || !newOption) throw new Error("The address names a run that is no night of this site. Choose two above.");
    const pinned = { old: (oldBox.value = oldOption.value), new: (newBox.value = newOption.value) };
    if (oldOption === newOption) throw new Error(params.has("old") ? "Both sides are the same night. Choose another above." : "No earlier night is like this one. Choose one above.");
    const asked = (shown = `${pinned.old} ${pinned.new}`);
    const [rules, oldNight, newNight] = await Promise.all([form.dataset.rules, oldOption.dataset.summary, newOption.dataset.summary].map(readData));
    if (shown !== asked) return;
    const isForward = oldOption.index > newOption.index;
    const compared = fusewatchCompare(rules, oldNight, newNight, isForward ? newNight : oldNight);
    const title = oldNight.commit && newNight.commit && oldNight.commit !== newNight.commit ? `${newNight.commit} against ${oldNight.commit}` : `${pinned.new} against ${pinned.old}`;
    range = isForward ? [newOption, oldOption] : [oldOption, newOption];
    Object.assign(one("#commits"), { hidden: !(oldNight.commit && newNight.commit) || oldNight.commit === newNight.commit, open: false });
    [one("h1").textContent, one("#see-old").href, one("#see-new").href] = [title, oldOption.dataset.page, newOption.dataset.page];
    one("#compared").replaceChildren(tableOf(compared, rules, oldNight, newNight));
    const readPart = (address, part, key) => detail(compared.rows.find((row) => (row.now ?? row.old).row === key), oldOption, newOption);
    fusewatch.show({ ...page, title, pinned }, { readPart });
  }

  async function follow() {
    const problem = await compare().catch((error) => (error.name === "Error" ? error.message : "The nights did not load. Reload the page."));
    Object.assign(one("#problem"), { textContent: problem ?? "", hidden: !problem });
  }

  const choose = (old, newer) => go(withKeys(location.href, { old: old.value, new: newer.value }));
  oldBox.append(...[...newBox.options].map((each) => new Option(each.text, each.value)));
  form.addEventListener("change", () => choose(oldBox, newBox));
  form.addEventListener("submit", (event) => (event.preventDefault(), choose(newBox, oldBox)));
  one("#commits").addEventListener("toggle", listCommits);
  addEventListener("popstate", follow);
  await follow();
}
