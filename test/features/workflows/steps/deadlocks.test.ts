import { expect } from "vitest";
import { eventually } from "../../../support/events.js";
import { AT_FIRST_TRY, rows, states } from "../../../support/rows.js";
import { openShop, postgresTest } from "../../../support/shop.js";
import { begin } from "../../../support/transactions.js";

postgresTest("a step inside a transactional step that rolls back runs once", async () => {
  const { url, db, queue, worker } = await openShop();
  const job = queue.define("job", { maxAttempts: 1 });
  await job.enqueue(db);
  const app = await begin(url);
  const calls = [];
  await worker()
    .handle(job, ({ step }) =>
      step(
        "outer",
        async (tx) => {
          calls.push("outer");
          await step("inner", () => calls.push("inner"));
          if (calls.length > 2) return;
          await rows(app.tx, "select from jobs for update");
          await rows(tx, "select pg_advisory_xact_lock(1)");
          const [{ pid }] = await rows(tx, "select pg_backend_pid() as pid");
          const open = `select from pg_locks where pid = ${pid} and locktype = 'advisory'`;
          void eventually(async () => expect(await rows(db, open)).toEqual([])).then(app.commit);
        },
        { transaction: true },
      ),
    )
    .drain();
  expect(calls).toEqual(["outer", "inner", "outer"]);
  expect(await states(db)).toEqual([AT_FIRST_TRY]);
});
