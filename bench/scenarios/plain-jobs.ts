import { featureIndexes } from "../lab/feature-indexes.js";
import type { Lab } from "../lab/lab.js";
import type { RunOptions } from "../lab/run.js";
import { enqueueInBulk } from "./bulk-enqueue.js";
import { drainEmpty } from "./drain.js";
import { measureOrders } from "./orders.js";
import { ours, ratio, type Scenario } from "./scenario.js";

// Without the indexes, Postgres takes some statements that find nothing for dear ones, and compiles each for a second.
const NO_JIT: RunOptions = { settings: { jit: "off" } };

const measure = async (lab: Lab, drained: RunOptions, enqueued: RunOptions) => ({
  rate: (await drainEmpty(100_000, { ...drained, ...NO_JIT })(lab, "ours")).rate,
  bulk: (await enqueueInBulk(enqueued)(lab, "ours")).rate,
  orders: (await measureOrders(enqueued)(lab, "ours")).rate,
});

const without = (indexes: string[]): RunOptions => ({
  setup: indexes.map((name) => `drop index ${name};`).join(""),
});

let found: ReturnType<typeof featureIndexes> | undefined;

async function measureWithout(lab: Lab) {
  found ??= featureIndexes(lab);
  const { all, unread } = await found;
  // Without an index that it reads, a worker would scan the whole table.
  return measure(lab, without(unread), without(all));
}

export const plainJobs: Scenario = {
  id: "plain-jobs",
  title: "What keys, limits and dependencies cost jobs that use none",
  detail:
    "The `drain`, `bulk-enqueue` and `orders` scenarios, with and without those features' indexes. " +
    "The drain keeps the ones that every worker needs, and runs with `jit` off.",
  units: { rate: "drained/s", bulk: "enqueued/s", orders: "orders/s" },
  rounds: 7,
  contenders: [
    ours("all", "All indexes", (lab) => measure(lab, {}, {})),
    ours("bare", "Without them", measureWithout),
  ],
  summary: (median) =>
    Object.entries({ rate: "drain", bulk: "bulk", orders: "order" }).flatMap(([metric, label]) =>
      ratio(median("all", metric) / median("bare", metric), `the ${label} rate without them`),
    ),
};
