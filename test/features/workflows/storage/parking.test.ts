import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect } from "vitest";
import { withClient } from "../../../support/databases.js";
import { eventually, gate } from "../../../support/events.js";
import { openShop, postgresTest } from "../../../support/shop.js";

postgresTest("a parked job that goes on is woken outside the app's only connection", async () => {
  const { url, db, queue, worker } = await openShop();
  const flow = queue.define("flow");
  await flow.enqueue(db, null);
  const parked = async () => (await db.execute(sql`select dj_parked from jobs`)).rows[0].dj_parked;

  await withClient(url, async (client) => {
    const work = gate();
    await worker({}, drizzle(client))
      .handle(flow, (job) => Promise.race([job.sleep("nap", "1d"), work.opened]))
      .drain();
    expect(await parked()).not.toBeNull();

    await client.query("begin");
    work.open();
    await eventually(async () => expect(await parked()).toBeNull(), 10_000);
  });
});
