// States of a server that hosted databases bring about.
import { sql } from "drizzle-orm";
import { expect } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { claim } from "../../src/core/claim/claim.js";
import { specOf } from "../../src/core/define/registry.js";
import { poll } from "../../src/worker/polling/poll.js";
import { aborted, eventually, nextEvents } from "../support/events.js";
import { connect, openShop, postgresTest } from "../support/shop.js";

const { jobs } = schema;

postgresTest("with floats cut to 15 digits, a claim resumes at the job polled", async () => {
  const { db, queue } = await openShop({ options: "-c extra_float_digits=0" });
  const spec = specOf("test", queue.define("exact"));
  const runAt = sql`'2020-01-01 00:00:00.123456Z'::timestamptz`;
  await db.insert(jobs).values(["a", "b"].map((payload) => ({ name: "exact", payload, runAt })));

  const claimFrom = (resume) =>
    claim(db, spec, 1, { token: crypto.randomUUID(), lease: 60_000 }, resume);
  const first = await claimFrom((await poll(db, spec.tables, ["exact"])).names[0].heads);
  expect(first).toMatchObject([{ payload: '"a"' }]);
  expect(await claimFrom(first)).toMatchObject([{ payload: '"b"' }]);
});

// After a failover, a host name can lead to the demoted server for a while.
postgresTest("a worker lets go of a connection that has turned out read-only", async () => {
  const { db, url, queue, worker } = await openShop();
  let connections = 0;
  const onConnect = async (client) => {
    const ownConnection = ++connections === 2;
    if (ownConnection) await client.query("set default_transaction_read_only = on");
  };
  const job = queue.define("long");
  const holder = worker({ lease: "1s" }, connect(url, { max: 1, onConnect }));
  const started = nextEvents(holder, "started");
  const refused = nextEvents(holder, "error");
  await holder.handle(job, ({ signal }) => aborted(signal)).start();
  await job.enqueue(db);
  await started;
  expect(await refused).toMatchObject([{ error: { cause: { code: "25006" } } }]);

  const renewed = sql`${jobs.lockedUntil} > ${jobs.lockedAt} + interval '1 s'`;
  await eventually(async () => expect(await db.$count(jobs, renewed)).toBe(1));
});
