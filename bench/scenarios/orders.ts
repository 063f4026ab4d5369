import { orders } from "../../examples/shop/schema.js";
import { NAME } from "../lab/fixtures.js";
import type { Lab } from "../lab/lab.js";
import { enqueueRate, repeat } from "../lab/repeat.js";
import { type Run, type RunOptions, withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { each, ratio, type Scenario, versus } from "./scenario.js";

// pg-boss sends no NOTIFY on its defaults, and one for each job when tuned.
const PEERS: SystemId[] = ["graphile", "pg-boss", "pg-boss-tuned"];

/** Places orders from every connection for a time. */
function placeOrders(
  { db, client }: { db: Run["db"]; client: Pick<Run["client"], "addIn"> },
  milliseconds: number,
) {
  return repeat(milliseconds, () =>
    db.transaction(async (tx) => {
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
    ...each(["ours", "ours-linked", ...PEERS], measureOrders({})),
    { id: "no-job", system: "one-row", label: "No job at all", run: ceiling },
  ],
  summary: (median) => [
    ...versus(median, ...PEERS),
    ...ratio(median("ours") / median("no-job"), "the rate with no job"),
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
