import type { Lab } from "../lab/lab.js";
import { SYSTEMS, type SystemId } from "../systems/index.js";

export type Metrics = Record<string, number>;

export interface Contender {
  id: string;
  system: SystemId;
  label: string;
  run(lab: Lab): Promise<Metrics>;
}

/** The median of a contender's metric, by default `rate`. NaN if it was not measured. */
export type Median = (contender: string, metric?: string) => number;

export interface Scenario {
  id: string;
  title: string;
  /** Sizes and caps, at full scale. */
  detail: string;
  /** The metrics to show, with their units. The chart draws the first. */
  units: Record<string, string>;
  /** How many runs it takes if not three: one that is long enough, or more that are short and noisy. */
  rounds?: number;
  /** Its workers run on the binary that `--node24` names. */
  onNode24?: boolean;
  contenders: Contender[];
  /** A few lines that say what the figures come to, mostly ratios. */
  summary?(median: Median): string[];
}

export const JOBS_A_SECOND = { rate: "jobs/s" };

/** One contender for each system, all doing the same. */
export function each(
  systems: SystemId[],
  run: (lab: Lab, system: SystemId) => Promise<Metrics>,
): Contender[] {
  return systems.map((system) => {
    return { id: system, system, label: SYSTEMS[system].label, run: (lab) => run(lab, system) };
  });
}

/** drizzle-jobs in one of several settings. */
export function ours(id: string, label: string, run: Contender["run"]): Contender {
  return { id, system: "ours", label, run };
}

/** "1.4 × something", or no line if one of the two was not measured. */
export function ratio(value: number, of: string): string[] {
  if (Number.isNaN(value)) return [];
  return [`${value < 10 ? value.toPrecision(2) : Math.round(value)} × ${of}`];
}

/** Our rate as a multiple of the fastest peer's. */
export function versus(median: Median, ...peers: SystemId[]): string[] {
  const measured = peers.filter((peer) => !Number.isNaN(median(peer)));
  const [best] = measured.sort((a, b) => median(b) - median(a));
  return best ? ratio(median("ours") / median(best), SYSTEMS[best].label) : [];
}

/** drizzle-jobs as apps run it, with a linked column and a payload schema, on each driver. */
export const DRIVERS: SystemId[] = ["ours-validated", "ours-postgres-js"];

/** The figure on postgres.js as a multiple of that on pg. */
export function ofDrivers(median: Median, metric = "rate"): string[] {
  const share = median("ours-postgres-js", metric) / median("ours-validated", metric);
  return ratio(share, `pg's ${metric}, on postgres.js`);
}
