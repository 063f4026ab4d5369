import { mkdirSync } from "node:fs";
import { type Flags, readFlags, USAGE } from "./flags.js";
import { Lab } from "./lab/lab.js";
import { leastDisturbed } from "./lab/steal.js";
import { describe, type Result, toRow } from "./report/results.js";
import { PUBLISHED, redraw, SCRATCH, SCRATCH_FOLDER, save } from "./report/save.js";
import type { Contender, Scenario } from "./scenarios/scenario.js";

function elapsed(): string {
  return new Date(performance.now()).toISOString().slice(11, 19);
}

/** Contenders take turns, and each round starts one further on, so that drift favours none. */
async function measure(lab: Lab, scenario: Scenario, contenders: Contender[], rounds: number) {
  const runs: Result["runs"] = {};
  for (let round = 0; round < rounds; round++) {
    const first = round % contenders.length;
    for (const { id, label, run } of [...contenders.slice(first), ...contenders.slice(0, first)]) {
      lab.current = `${scenario.id}.${id}`;
      const metrics = await leastDisturbed(() => run(lab));
      runs[id] = [...(runs[id] ?? []), metrics];
      const text = describe(scenario, (metric) => metrics[metric] ?? Number.NaN);
      console.error(`  ${elapsed()}  ${round + 1}/${rounds}  ${label.padEnd(39)} ${text}`);
    }
  }
  return runs;
}

async function runScenario(lab: Lab, scenario: Scenario, flags: Flags): Promise<void> {
  const contenders = scenario.contenders.filter(({ system }) => flags.systems.includes(system));
  if (contenders.length === 0) return console.error("  None of the chosen systems is in this row.");
  const node = scenario.onNode24 ? flags.node24 : undefined;
  if (scenario.onNode24 && !node) {
    return console.error("  Skipped: this row needs --node24 with the path of a Node 24 binary.");
  }
  const result: Result = {
    date: new Date().toISOString().slice(0, 10),
    machine: await lab.describe(node),
    scale: flags.scale,
    runs: await measure(lab, scenario, contenders, flags.repeats ?? scenario.rounds ?? 3),
  };
  save(flags.publish ? PUBLISHED : SCRATCH, scenario.id, result);

  const { figures, summary } = toRow(scenario, result);
  for (const { label, median } of figures) {
    console.log(`  median  ${label.padEnd(39)} ${describe(scenario, median)}`);
  }
  for (const line of summary) console.log(`  ${line}`);
}

async function main(flags: Flags): Promise<void> {
  mkdirSync(SCRATCH_FOLDER, { recursive: true });
  const profiles = flags.profile ? SCRATCH_FOLDER : undefined;
  const lab = await Lab.start({ scale: flags.scale, profiles, node24: flags.node24 });

  // PostgreSQL runs detached, so every way out has to stop it.
  let stopping: Promise<never> | undefined;
  const exit = (code: number) => {
    stopping ??= lab.stop().then(() => process.exit(code));
    return stopping;
  };
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => exit(130));
  process.on("uncaughtException", (error) => {
    if (!stopping) console.error(error);
    void exit(1);
  });

  const failed: string[] = [];
  for (const [index, scenario] of flags.scenarios.entries()) {
    console.log(`\n[${index + 1}/${flags.scenarios.length}] ${scenario.title}. ${scenario.detail}`);
    try {
      await runScenario(lab, scenario, flags);
    } catch (error) {
      if (stopping) return;
      console.error(`  ${lab.current} failed, so this row is not saved:`, error);
      failed.push(scenario.id);
    }
  }
  console.log(`\nDone in ${elapsed()}. See ${(flags.publish ? PUBLISHED : SCRATCH).page}`);
  if (failed.length > 0) console.error(`Failed: ${failed.join(", ")}`);
  await exit(failed.length > 0 ? 1 : 0);
}

const flags = readFlags();
if (flags.help) console.log(USAGE);
else if (flags.redraw) redraw(PUBLISHED);
else await main(flags);
