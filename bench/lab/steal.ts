import { existsSync, readFileSync } from "node:fs";
import type { Metrics } from "../scenarios/scenario.js";

const STAT = "/proc/stat";
/** A rate falls by about the share that is stolen, and more for a system that uses both cores. */
const MOST_STOLEN = 0.05;
const TRIES = 3;

/** CPU time that this machine used, and that it wanted while the host ran other guests. */
function ticks(): { used: number; stolen: number } {
  const line = existsSync(STAT) ? readFileSync(STAT, "utf8").split("\n", 1).join() : "";
  const [, user = 0, nice = 0, system = 0, , , irq = 0, softirq = 0, stolen = 0] = line
    .split(/ +/)
    .map(Number);
  return { used: user + nice + system + irq + softirq, stolen };
}

/**
 * Repeats a run that the host disturbed, and keeps the try with the least `stolen`. The run's own
 * result has no say in that.
 */
export async function leastDisturbed(run: () => Promise<Metrics>): Promise<Metrics> {
  let best: (Metrics & { stolen: number }) | undefined;
  for (let tries = 1; ; tries++) {
    const before = ticks();
    const metrics = await run();
    const after = ticks();
    const lost = after.stolen - before.stolen;
    const stolen = lost && lost / (lost + after.used - before.used);
    if (!best || stolen < best.stolen) best = { ...metrics, stolen };
    if (stolen <= MOST_STOLEN || tries === TRIES) return best;
    console.error(`  the host took ${Math.round(100 * stolen)}% of the CPU time, so once more`);
  }
}
