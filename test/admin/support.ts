import { PermanentError } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { jobs } from "../../examples/shop/schema.js";
import { openShop } from "../support/shop.js";

export async function openAdmin() {
  const shop = await openShop();
  const { db, queue } = shop;
  const admin = createAdmin(queue, db);
  return {
    ...shop,
    admin,
    greet: queue.define("greet"),
    statuses: async () =>
      (await db.select().from(jobs).orderBy(jobs.id)).map((job) => `${job.id} ${job.status}`),
    statsOf: async (name) => (await admin.stats()).names.find((entry) => entry.name === name),
    /** Fails the definition's next job for good. */
    failNext: async (definition, message = "No") =>
      queue.fail(db, (await definition.claim(db))[0], new PermanentError(message)),
  };
}
