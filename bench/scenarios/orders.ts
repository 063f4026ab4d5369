import { orders } from "../../examples/shop/schema.js";
import { NAME } from "../lab/fixtures.js";
import type { Lab } from "../lab/lab.js";
import { enqueueRate, repeat } from "../lab/repeat.js";
import { type Run, type RunOptions, withRun } from "../lab/run.js";
import type { AppDatabase } from "../systems/database.js";
import type { SystemId } from "../systems/index.js";
import { DRIVERS, each, ofDrivers, ratio, type Scenario, versus } from "./scenario.js";

// pg-boss enqueues fastest on its defaults, on which it sends no NOTIFY.
const PEERS: SystemId[] = ["graphile", "pg-boss"];

/** Places orders from every connection for a time. */
function placeOrders(
  { db, client }: { db: Run["db"]; client: Pick<Run["client"], "addIn" | "db"> },
  milliseconds: number,
) {
  const app: AppDatabase = client.db ?? db;
  return repeat(milliseconds, () =>
    app.transaction(async (tx) => {
      const cart = { customer: "customer", totalCents: 1999 };
      const rows = await tx.insert(orders).values(cart).returning({ id: orders.id });
      for (const { id } of rows) await client.addIn?.(tx, NAME, { n: id, orderId: id });
    }),
  );
}

export const measureOrders = (options: RunOptions) => (lab: Lab, system: SystemId) =>
  withRun(lab, system, options, (run) =>
    enqueueRate(run, (milliseconds) => placeOrders(run, milliseconds)),
  );

/** The same transactions with no job in them, which no queue can beat. */
const ceiling = (lab: Lab) =>
  withRun(lab, "ours", {}, async (run) => {
    const bare = { db: run.db, client: {} };
    await placeOrders(bare, lab.scaled(1000));
    await run.level();
    return { rate: (await placeOrders(bare, lab.scaled(3000))).rate };
  });

export const orderTransactions: Scenario = {
  id: "orders",
  title: "Order transactions with one job each",
  detail: "16 connections for 3 s, all through Drizzle. No worker runs.",
  units: { rate: "orders/s" },
  rounds: 7,
  contenders: [
    ...each(["ours", ...DRIVERS, ...PEERS], measureOrders({})),
    { id: "no-job", system: "one-row", label: "No job at all", run: ceiling },
  ],
  summary: (median) => [
    ...versus(median, ...PEERS),
    ...ratio(median("ours") / median("no-job"), "the rate with no job"),
    ...ofDrivers(median),
  ],
};

export const slowCommits: Scenario = {
  id: "slow-commits",
  title: "Order transactions when a commit takes 2 ms",
  detail:
    "With `commit_delay=2000` and `commit_siblings=0`, which show the lock that NOTIFY takes.",
  units: { rate: "orders/s" },
  contenders: each(
    ["ours", "ours-silent", "graphile"],
    measureOrders({ settings: { commit_delay: 2000, commit_siblings: 0 } }),
  ),
  summary: (median) => [
    ...versus(median, "graphile"),
    ...ratio(median("ours") / median("ours-silent"), "the rate with no NOTIFY"),
  ],
};
