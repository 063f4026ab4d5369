import type { Lab } from "../lab/lab.js";
import type { RunOptions } from "../lab/run.js";
import { enqueueInBulk } from "./bulk-enqueue.js";
import { drainEmpty } from "./drain.js";
import { measureOrders } from "./orders.js";
import { atLeast, ours, type Scenario } from "./scenario.js";

const INDEXES = [
  "unique_key",
  "limit_pending",
  "limit_running",
  "fifo_holder",
  "fifo_waiting",
  "blocked_by",
  "depends_on",
  "to_review",
].map((purpose) => `jobs_${purpose}_idx`);

// Any worker looks for marks and for stranded jobs, and would read the whole table without these.
const DRAIN_INDEXES = INDEXES.filter((index) => !/to_review|fifo_waiting|blocked_by/.test(index));

const measure = (drained: RunOptions, enqueued: RunOptions) => async (lab: Lab) => ({
  rate: (await drainEmpty(100_000, drained)(lab, "ours")).rate,
  bulk: (await enqueueInBulk(enqueued)(lab, "ours")).rate,
  orders: (await measureOrders(enqueued)(lab, "ours")).rate,
});

const without = (indexes: string[]): RunOptions => ({ setup: `drop index ${indexes.join(", ")}` });

export const plainJobs: Scenario = {
  id: "plain-jobs",
  title: "What keys, limits and dependencies cost jobs that use none",
  detail:
    "The drain, bulk and order rows, with and without those features' eight indexes. " +
    "The drain keeps the three that any worker reads.",
  units: { rate: "drained/s", bulk: "enqueued/s", orders: "orders/s" },
  rounds: 7,
  contenders: [
    ours("all", "All indexes", measure({}, {})),
    ours("bare", "Without them", measure(without(DRAIN_INDEXES), without(INDEXES))),
  ],
  targets: (median) =>
    Object.entries({ rate: "drain", bulk: "bulk", orders: "order" }).map(([metric, label]) =>
      atLeast(
        0.9,
        `the ${label} rate without them`,
        median("all", metric) / median("bare", metric),
      ),
    ),
};
