import type { Spec } from "../../../core/seams.js";
import { eachHas } from "../../../each-has.js";
import type { Entry, Log } from "../engine/log.js";

/** How many steps are remembered: of one job, and by their names for a definition. */
const OF_JOB = 10;
const OF_DEFINITION = 100;

const byName = eachHas((_spec: Spec) => new Map<string, number>());

/** How long a step is likely to take, for a drain whose time is limited. Times are milliseconds. */
export class StepLengths {
  readonly #spec: Spec;
  readonly #latest: number[];

  constructor(spec: Spec, { entries }: Log) {
    this.#spec = spec;
    this.#latest = entries
      .filter(({ took }) => typeof took === "number")
      .sort((a, b) => (a.outcomeOrder ?? 0) - (b.outcomeOrder ?? 0))
      .slice(-OF_JOB)
      .map(({ took }) => took as number);
  }

  note({ name, startedAt = 0 }: Entry): void {
    const took = performance.now() - startedAt;
    if (this.#latest.push(took) > OF_JOB) this.#latest.shift();
    const seen = byName(this.#spec);
    seen.delete(name);
    seen.set(name, took);
    if (seen.size > OF_DEFINITION) seen.delete(seen.keys().next().value as string);
  }

  /** What a step of this name took in another job, or else the longest of this job's latest steps. */
  expected(name: string): number {
    return byName(this.#spec).get(name) ?? Math.max(0, ...this.#latest);
  }
}
