import { parseArgs } from "node:util";
import { nodeBinary } from "./lab/node-binary.js";
import { SCENARIOS } from "./scenarios/index.js";
import { SYSTEMS } from "./systems/index.js";

const SCENARIO_IDS = SCENARIOS.map((scenario) => scenario.id);
const SYSTEM_IDS = Object.keys(SYSTEMS);

export const USAGE = `npm run bench -- [flags]

  --scenarios a,b  ${SCENARIO_IDS.join(", ")}
  --systems a,b    ${SYSTEM_IDS.join(", ")}
  --repeats n      Runs of each contender. Default 3, or the scenario's own number.
  --scale x        Multiplies job counts and durations. Default 1.
  --node24 path    A Node 24 binary for the workers of drain-node24, which is skipped without one.
  --profile        Writes CPU profiles of drizzle-jobs, and prints PostgreSQL's statement totals.
  --redraw         Measures nothing, and rewrites the tables and the chart from results.json.

Only runs with no other flag than --scenarios and --node24 are published. Others go to bench/scratch/.`;

function pick(flag: string, given: string | undefined, known: string[]): string[] {
  const picked = given?.split(",") ?? known;
  const unknown = picked.find((id) => !known.includes(id));
  if (unknown === undefined) return picked;
  throw new Error(`--${flag} has no "${unknown}". It takes ${known.join(", ")}.`);
}

export function readFlags() {
  const { values } = parseArgs({
    options: {
      scenarios: { type: "string" },
      systems: { type: "string" },
      repeats: { type: "string" },
      scale: { type: "string", default: "1" },
      node24: { type: "string" },
      profile: { type: "boolean", default: false },
      redraw: { type: "boolean", default: false },
      help: { type: "boolean", default: false },
    },
  });
  const repeats = values.repeats === undefined ? undefined : Number(values.repeats);
  const scale = Number(values.scale);
  if (repeats !== undefined && !(Number.isInteger(repeats) && repeats >= 1)) {
    throw new Error(`--repeats takes a whole number from 1, not "${values.repeats}".`);
  }
  if (!Number.isFinite(scale) || scale <= 0) {
    throw new Error(`--scale takes a number above 0, not "${values.scale}".`);
  }
  const ids = pick("scenarios", values.scenarios, SCENARIO_IDS);
  return {
    scenarios: SCENARIOS.filter((scenario) => ids.includes(scenario.id)),
    systems: pick("systems", values.systems, SYSTEM_IDS),
    repeats,
    scale,
    node24: values.node24 === undefined ? undefined : nodeBinary(values.node24, 24),
    profile: values.profile,
    redraw: values.redraw,
    help: values.help,
    publish: scale === 1 && !repeats && !values.systems && !values.profile,
  };
}

export type Flags = ReturnType<typeof readFlags>;
