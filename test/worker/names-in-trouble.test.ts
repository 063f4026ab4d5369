import { describe, expect } from "vitest";
import { range } from "../support/queue-checks.js";
import { count, onJobUpdate, rows, untilCount } from "../support/rows.js";
import { openShop, postgresTest } from "../support/shop.js";
import { begin, someoneWaitsForLock } from "../support/transactions.js";

/** Ends the wait for something that takes milliseconds, or else never comes. */
const SOON = 5_000;

describe("one name's trouble holds up no other", () => {
  postgresTest.for([
    ["claim", "processing"],
    ["completion", "completed"],
  ])("a %s that hangs", async ([, status]) => {
    const { url, db, queue, worker } = await openShop();
    const [slow, mail] = ["slow", "mail"].map((name) => queue.define(name));
    await onJobUpdate(
      db,
      `new.name = 'slow' and new.status = '${status}'`,
      "perform pg_advisory_xact_lock(1)",
    );
    const app = await begin(url);
    await rows(app.tx, "select pg_advisory_xact_lock(1)");
    await slow.enqueue(db);
    await worker({ lease: "10m" })
      .handle(slow, () => {})
      .handle(mail, () => {})
      .start();
    await someoneWaitsForLock(db);

    await mail.enqueueMany(db, range(50));
    try {
      await untilCount(db, "name = 'mail' and status = 'completed'", 50, SOON);
      expect(await count(db, "name = 'slow' and status = 'completed'")).toBe(0);
    } finally {
      await app.commit();
    }
    await untilCount(db, "status = 'completed'", 51);
  });

  async function family(children) {
    const shop = await openShop({ statement_timeout: 500 });
    const { db, queue, worker } = shop;
    const [parent, child, ledger] = ["parent", "child", "ledger"].map((name) => queue.define(name));
    const { id } = await parent.enqueue(db);
    for (const _ of range(children / 500))
      await child.enqueueMany(db, range(500), { dependsOn: [id] });
    const running = worker({ pollInterval: 50 })
      .handle(parent, () => {})
      .handle(ledger, () => {});
    return { ...shop, running, ledger };
  }

  postgresTest("many children are freed in bounded batches", async () => {
    const { db, running, ledger } = await family(4_000);
    await rows(
      db,
      `create table batches (size int);
       create function note_batch() returns trigger language plpgsql as $$ begin
         insert into batches select count(*) from changed; return null;
       end $$;
       create trigger note_batch after update on jobs referencing new table as changed
       execute function note_batch()`,
    );
    await ledger.enqueueMany(db, range(2), { fifoKey: "account" });
    await running.start();

    await untilCount(db, "name = 'child' and status = 'pending'", 4_000);
    await untilCount(db, "name = 'ledger' and status = 'completed'", 2);
    const [{ max }] = await rows(db, "select max(size) from batches");
    expect(max).toBeLessThanOrEqual(2_000);
  });

  postgresTest("a child that cannot be freed keeps no other waiting", async () => {
    const { db, running, ledger, logs } = await family(1_500);
    await onJobUpdate(db, "new.id = 10 and new.status = 'pending'", "raise 'against app_rule'");
    await running.start();
    await untilCount(db, "name = 'child' and status = 'pending'", 1_499);
    await ledger.enqueueMany(db, range(2), { fifoKey: "account" });
    await untilCount(db, "name = 'ledger' and status = 'completed'", 2);
    expect(logs).toContainEqual(expect.stringContaining("app_rule"));

    await rows(db, "drop trigger app_rule on jobs");
    await untilCount(db, "name = 'child' and status = 'pending'", 1_500);
  });
});
