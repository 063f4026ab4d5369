import { expect, onTestFinished, test } from "vitest";
import { pgbouncerProgram, startPgbouncer } from "../../support/pgbouncer.js";
import type { Cases } from "../suite.js";

/** What a driver needs for the app's own transactions, with or without a queue. */
const NEEDS = {
  // It prepares its COMMIT, and rolls back in silence if another server gets that.
  "postgres.js 3": "?prepare=false",
  // It cannot log in otherwise.
  "drizzle-orm/postgres": "?pooler=true",
};

async function throughPgbouncer(given: string) {
  const url = new URL(given);
  const pgbouncer = await startPgbouncer({ port: Number(url.port) });
  onTestFinished(() => pgbouncer.remove());
  return Object.assign(url, { port: new URL(pgbouncer.url).port }).href;
}

export default ((setup, open) => {
  if (!setup.pooled) return;
  // PgBouncer logs in as the test server's own user.
  const pgbouncerTest = test.skipIf(!pgbouncerProgram() || process.env.TEST_DATABASE_URL);

  const via = async (url: string) => (await throughPgbouncer(url)) + (NEEDS[setup.name] ?? "");

  pgbouncerTest.for([1, 4])(
    "a burst on a pool of %i with the driver's defaults passes a pooler in transaction mode",
    async (max) => {
      const { db, orm, schema, queue, worker } = await open({ max, via });
      const job = queue.define("pooled");
      const burst = Array.from({ length: 100 }, async (_, place) => {
        // A statement with no parameter is the one that others hang behind.
        if (place % 4 === 0) await queue.retry(db, orm.sql`false`);
        if (place % 4 === 1) return db.transaction((tx) => job.enqueue(tx, place));
        if (place % 4 === 2) return job.enqueue(db, place, { uniqueKey: `key ${place}` });
        return job.enqueue(db, place);
      });
      const [first] = await Promise.all(burst);
      expect(await queue.cancel(db, orm.eq(schema.jobs.id, first.id))).toBe(1);

      const seen = [];
      await worker()
        .handle(job, ({ payload, complete }) => complete(() => void seen.push(payload)))
        .drain();
      expect(seen).toHaveLength(99);
    },
  );
}) satisfies Cases;
