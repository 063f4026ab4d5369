// npm run soak -- [--jobs 100000] [--faults 108] [--seed 1] [--minutes 30] [--without-fence]
import { parseArgs } from "node:util";
import { z } from "zod";
import { planFaults } from "./faults.js";
import { soak } from "./soak.js";

const { values } = parseArgs({
  options: {
    jobs: { type: "string", default: "100000" },
    faults: { type: "string", default: "108" },
    seed: { type: "string", default: "1" },
    minutes: { type: "string", default: "30" },
    "without-fence": { type: "boolean", default: false },
  },
});
const count = z.coerce.number().int().positive();
const flags = z.object({ jobs: count, faults: count, minutes: count }).safeParse(values);
if (!flags.success) {
  console.error(z.prettifyError(flags.error));
  process.exit(2);
}

const { jobs, faults, minutes } = flags.data;
const end = new AbortController();
setTimeout(() => end.abort(), minutes * 60_000).unref();
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => end.abort());
const log = (line: string) => console.log(`${process.uptime().toFixed(0).padStart(5)} s  ${line}`);

log(`${jobs} jobs, ${faults} faults, seed ${values.seed}`);
const { figures, failures } = await soak({
  jobs,
  plan: planFaults(faults, values.seed),
  seed: values.seed,
  withoutFence: values["without-fence"],
  keepsEvidence: !values["without-fence"],
  signal: end.signal,
  log,
});
for (const [name, value] of Object.entries(figures)) log(`${name}: ${value}`);
for (const failure of failures) log(`FAILED: ${failure}`);
if (failures.length === 0) log("Passed.");
else process.exitCode = 1;
