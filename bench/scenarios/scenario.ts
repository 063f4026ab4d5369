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

export interface Target {
  text: string;
  /** NaN if a contender that it needs did not run. */
  value: number;
  unit: string;
  met: boolean;
}

export interface Scenario {
  id: string;
  title: string;
  /** Sizes and caps, at full scale. */
  detail: string;
  /** The metrics to show, with their units. The chart draws the first. */
  units: Record<string, string>;
  /** How many runs it takes if not three: one that is long enough, or more that are short and noisy. */
  rounds?: number;
  contenders: Contender[];
  targets(median: Median): Target[];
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

/** Our rate over the best of the others'. */
export function lead(median: Median, others: string[]): number {
  return median("ours") / Math.max(...others.map((other) => median(other)));
}

export function atLeast(limit: number, of: string, value: number): Target {
  return { text: `at least ${limit} × ${of}`, value, unit: "×", met: value >= limit };
}

export function ahead(of: string, value: number): Target {
  return { text: `ahead of ${of}`, value, unit: "×", met: value > 1 };
}

export function atMost(what: string, limit: number, unit: string, value: number): Target {
  return { text: `${what} at most ${limit} ${unit}`, value, unit, met: value <= limit };
}

/** "Level" allows a tenth more, where less is better. */
export function level(what: string, of: string, value: number): Target {
  return { text: `${what} at most 1.1 × ${of}`, value, unit: "×", met: value <= 1.1 };
}
