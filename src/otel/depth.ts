// OpenTelemetry gauges for the size and the age of each backlog, read through the admin API.

import { type BatchObservableCallback, type MeterProvider, metrics } from "@opentelemetry/api";
import { createAdmin } from "../admin/index.js";
import type { Queue } from "../create-queue.js";
import type { Handle } from "../db/handle.js";
import { checkKeys } from "../options.js";
import { untraced } from "../worker/reporting/untraced.js";
import { destination, SCOPE } from "./instruments.js";

const STATES = ["due", "scheduled", "awaiting", "waiting", "processing", "failed"] as const;

/**
 * Reports, for each job name, how many jobs are in each state and how long the oldest due job has
 * waited, whenever metrics are collected. Call it in only one process, after the SDK has started.
 * Returns a function that stops the reports.
 */
export function observeDepth<Link>(
  queue: Queue<Link>,
  db: Handle,
  options: { meterProvider?: MeterProvider | undefined } = {},
): () => void {
  checkKeys("observeDepth", options, ["meterProvider"]);
  const admin = createAdmin(queue, db);
  const meter = (options.meterProvider ?? metrics).getMeter(SCOPE);
  const depth = meter.createObservableGauge("drizzle_jobs.depth", {
    unit: "{job}",
    description: "Jobs, by state.",
  });
  const oldest = meter.createObservableGauge("drizzle_jobs.oldest_wait", {
    unit: "s",
    description: "How long the oldest due job has waited.",
  });

  // The SDK repeats a series' last value, so a name that has gone must be reported as empty.
  const seen = new Set<string>();
  const observe: BatchObservableCallback = async (result) => {
    const current = new Map(
      (await untraced(() => admin.stats())).names.map((entry) => [entry.name, entry]),
    );
    for (const name of current.keys()) seen.add(name);
    for (const name of seen) {
      const entry = current.get(name);
      result.observe(oldest, (entry?.oldestWait ?? 0) / 1_000, destination(name));
      for (const state of STATES) {
        const attributes = { ...destination(name), "messaging.drizzle_jobs.state": state };
        result.observe(depth, entry?.counts[state].value ?? 0, attributes);
      }
    }
  };
  meter.addBatchObservableCallback(observe, [depth, oldest]);
  return () => meter.removeBatchObservableCallback(observe, [depth, oldest]);
}
