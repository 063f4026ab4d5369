import { describe, expect } from "vitest";
import { POOLED_DRIVERS } from "../support/app-pool.js";
import { eventually } from "../support/events.js";
import { postgresTest } from "../support/shop.js";
import { expectUnharmed, logs, openScene, proxyTo, RENEWED, SHORT } from "./scene.js";

const TERMINATE_OTHERS = `
  select pg_terminate_backend(pid) from pg_stat_activity
  where datname = current_database() and pid <> pg_backend_pid()`;

const COMPLETION = /set status = 'completed'/;
const CLAIM = /with claimed as/;
/** The command tag of a claim that found one job. */
const CLAIM_REPLY = /UPDATE 1\0/;
const FIRST_RUN = { status: "processing", attempt: 1 };

describe.for(POOLED_DRIVERS)("on %s", (driver) => {
  async function behindProxy(worker: object) {
    const scene = await openScene({ driver });
    const proxy = await proxyTo(scene.url);
    return { ...scene, proxy, worker: await scene.startWorker({ url: proxy.url, worker }) };
  }

  postgresTest.for(["wait", "wait, then credit"] as const)(
    "a job (%s) completes in one run if the database is away as it ends",
    async (name) => {
      const { proxy, worker, enqueue, state } = await behindProxy({});
      const id = await enqueue(name, { maxAttempts: 1 });
      await worker.message("waiting", { id });

      proxy.newcomers = "cut";
      proxy.damageAll("cut");
      worker.send(`go ${id}`);
      await worker.atLeast(worker.messages("error").length + 10, "error");
      proxy.newcomers = undefined;

      await worker.message("completed", { id });
      expect(await state(id)).toMatchObject({ status: "completed", attempt: 1, failures: 0 });
      expect(worker.messages("started")).toHaveLength(1);
      await expectUnharmed(worker);
    },
  );

  postgresTest("a worker that is cut off for a whole lease fires the job's signal", async () => {
    const { proxy, worker, enqueue } = await behindProxy(SHORT);
    const id = await enqueue("wait");
    await worker.message("waiting", { id });
    proxy.newcomers = "stall";
    proxy.damageAll("stall");

    expect(await worker.message("aborted", { id })).toMatchObject({ code: "LEASE_LOST" });
    expect(logs(worker).join()).not.toMatch(/within 10s/); // it did not wait for a connect to fail
  });

  postgresTest("a worker that is refused a connection of its own works on the pool", async () => {
    const { url, startWorker, enqueue, state, outlastLease } = await openScene({ driver });
    const proxy = await proxyTo(url);
    const id = await enqueue("wait");
    const worker = await startWorker({ url: proxy.url, poolSize: 1, worker: RENEWED });
    await worker.message("waiting", { id });
    await startWorker({ worker: RENEWED, waits: false });

    proxy.newcomers = "cut";
    await proxy.next("request", /listen "/, "cut");
    await outlastLease(id);
    worker.send(`go ${id}`);
    await worker.message("completed", { id });
    expect(await state(id)).toMatchObject({ status: "completed", attempt: 1 });
  });

  postgresTest("a stall while one job is stored costs no other job its lease", async () => {
    const { url, startWorker, enqueue, state, outlastLease } = await openScene({ driver });
    const proxy = await proxyTo(url);
    const quick = await enqueue("wait");
    const worker = await startWorker({ url: proxy.url, poolSize: 1, worker: RENEWED });
    await worker.message("waiting", { id: quick });
    const slow = await enqueue("credit, then wait"); // it holds the whole pool
    await worker.message("waiting", { id: slow });
    await startWorker({ worker: RENEWED, waits: false });

    const stalled = proxy.next("request", COMPLETION, "stall");
    worker.send(`go ${quick}`);
    await stalled;
    await worker.message("completed", { id: quick });
    await outlastLease(slow);
    worker.send(`go ${slow}`);
    await worker.message("completed", { id: slow });
    expect(await state(slow)).toMatchObject({ attempt: 1, credits: 1 });
  });

  postgresTest("a job whose claim was never answered runs once the lease is out", async () => {
    const { proxy, worker, enqueue, state } = await behindProxy(RENEWED);
    const lost = proxy.next("reply", CLAIM_REPLY, "cut");
    const id = await enqueue("credit", { maxAttempts: 1 });
    await lost;

    await worker.message("completed", { id });
    expect(await state(id)).toMatchObject({ attempt: 2, failures: 0, lost: 1, credits: 1 });
    expect(worker.messages("started")).toHaveLength(1);
    await expectUnharmed(worker);
  });

  postgresTest("a worker survives the end of its idle connections", async () => {
    const { worker, enqueue, query, allCreditedOnce } = await behindProxy({});
    await allCreditedOnce([await enqueue("credit")]);
    await query(TERMINATE_OTHERS);

    await allCreditedOnce([await enqueue("credit")]);
    await expectUnharmed(worker);
  });

  postgresTest("a backend that is terminated inside job.complete commits nothing", async () => {
    const { worker, enqueue, query, state } = await behindProxy({});
    const id = await enqueue("credit, then wait");
    await worker.message("waiting", { id });
    await query(TERMINATE_OTHERS);
    worker.send(`go ${id}`);

    await worker.atLeast(2, "waiting");
    expect(await state(id)).toMatchObject({ attempt: 2, credits: 0 });
    worker.send(`go ${id}`);
    await worker.message("completed", { id });
    expect(await state(id)).toMatchObject({ attempt: 2, credits: 1 });
    await expectUnharmed(worker);
  });

  // The last write fails on purpose when the row is locked, and the transaction returns to its savepoint.
  postgresTest("a cut just after the fence found the row locked uses no attempt", async () => {
    const { proxy, worker, enqueue, connect, state } = await behindProxy({});
    const id = await enqueue("credit, then wait", { maxAttempts: 1 });
    await worker.message("waiting", { id });
    const app = await connect();
    await app.query("begin; select from jobs for update");
    const cut = proxy.next("request", /rollback to savepoint/, "cut");
    worker.send(`go ${id}`);
    await cut;
    await app.query("commit");

    await eventually(async () => expect(await state(id)).not.toMatchObject(FIRST_RUN));
    expect(await state(id)).toMatchObject({ failures: 0, credits: 0 });
    await worker.atLeast(2, "waiting");
    worker.send(`go ${id}`);
    await worker.message("completed", { id });
    expect(await state(id)).toMatchObject({ attempt: 2, failures: 0, credits: 1 });
    await expectUnharmed(worker);
  });

  const moments = [
    { at: "a claim", direction: "request", pattern: CLAIM, runs: 1 },
    { at: "BEGIN", direction: "request", pattern: /begin/i, runs: 1 },
    { at: "the handler's write", direction: "request", pattern: /update "orders"/, runs: 2 },
    { at: "the fence", direction: "request", pattern: COMPLETION, runs: 2 },
    { at: "COMMIT", direction: "request", pattern: /commit\0/i, runs: 2 },
    { at: "the reply to COMMIT", direction: "reply", pattern: /COMMIT\0/, runs: 1 },
  ] as const;

  for (const damage of ["cut", "stall"] as const) {
    postgresTest.for(moments)(
      `a ${damage} at $at costs no job and no connection`,
      async (moment) => {
        const { proxy, worker, enqueue, state } = await behindProxy(RENEWED);
        const damaged = proxy.next(moment.direction, moment.pattern, damage);
        const id = await enqueue("credit");
        await damaged;

        await worker.message("completed", { id });
        expect(await state(id)).toMatchObject({ status: "completed", credits: 1 });
        expect(worker.messages("started")).toHaveLength(moment.runs);
        // Only the driver could free a slot that waits on a stalled socket, and postgres.js does not.
        if (driver === "postgres.js") proxy.damageAll("cut");
        await worker.message("completed", { id: await enqueue("credit") });
        await expectUnharmed(worker);
      },
    );
  }
});

// postgres.js has Postgres describe a statement, and only then sends its values.
describe("a postgres.js transaction that goes silent in mid-statement, with a row locked", () => {
  async function stallAtTheFence() {
    const scene = await openScene({ driver: "postgres.js" });
    const proxy = await proxyTo(scene.url);
    const id = await scene.enqueue("credit, then wait");
    const worker = await scene.startWorker({ url: proxy.url, worker: RENEWED });
    await worker.message("waiting", { id });
    const stalled = proxy.next("request", COMPLETION, "deliver, then stall");
    worker.send(`go ${id}`);
    await stalled;
    return { ...scene, worker, id };
  }

  postgresTest("is ended by its own worker", async () => {
    const { worker, id, state } = await stallAtTheFence();
    await worker.atLeast(2, "waiting");
    worker.send(`go ${id}`);
    await worker.message("completed", { id });
    expect(await state(id)).toMatchObject({ attempt: 2, credits: 1 });
  });

  postgresTest("is ended by the next worker, if its own is frozen", async () => {
    const { worker, id, state, startWorker } = await stallAtTheFence();
    worker.signal("SIGSTOP");
    const heir = await startWorker({ worker: RENEWED, waits: false });
    await heir.message("completed", { id });
    expect(await state(id)).toMatchObject({ attempt: 2, credits: 1 });
  });
});

postgresTest("a job.complete that waits for an app's lock is left to wait", async () => {
  const { enqueue, connect, startWorker, outlastLease, state } = await openScene();
  const id = await enqueue("credit");
  const app = await connect();
  await app.query("begin; update orders set paid = true");
  const worker = await startWorker({ worker: RENEWED });
  await worker.message("started", { id });

  await outlastLease(id);
  await app.query("commit");
  await worker.message("completed", { id });
  expect(await state(id)).toMatchObject({ attempt: 1, credits: 1 });
});
