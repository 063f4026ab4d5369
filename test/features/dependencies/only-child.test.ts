// The statement that completes a parent frees its only child. In any doubt it leaves a mark instead.
import { expect, test } from "vitest";
import { registryOf } from "../../../src/core/define/registry.js";
import { reviewAll } from "../../../src/core/review/backlog.js";
import { jobRow } from "../../support/jobs.js";
import { allJobs, range, statuses } from "../../support/queue-checks.js";
import { rows } from "../../support/rows.js";
import { openShop, postgresTest } from "../../support/shop.js";
import { completeAndFreeChild } from "../../support/successors.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";

/** Job 1 is running, and job 2 watches it. */
async function family(childOptions = {}, parentOptions = {}) {
  const shop = await openShop();
  const { db, queue } = shop;
  const { tables } = registryOf("test", queue).settings;
  const [parent, child] = [queue.define("parent"), queue.define("child")];
  await parent.enqueue(db, null, parentOptions);
  const addChild = (on = db, options = {}) =>
    child.enqueue(on, null, { dependsOn: [1], ...options });
  await addChild(db, childOptions);
  const review = () => reviewAll(db, tables);
  await review();
  await parent.claim(db);
  const lease = { id: 1, token: (await jobRow(db, 1)).leaseToken as string, result: undefined };
  const complete = (on = db) => completeAndFreeChild(on, tables, [lease]);
  return { ...shop, parent, child, addChild, review, complete };
}

const FREED = { accepted: [true], toReview: [], toClaim: ["child"], rows: [] };
const MARKED = { accepted: [true], toReview: [1], toClaim: [], rows: [] };

test("an only child is pending at once, with its priority", async () => {
  const { db, child, complete } = await family({ priority: 5 });
  expect(await complete()).toEqual(FREED);
  expect(await jobRow(db, 2)).toMatchObject({ status: "pending", blockedBy: null, toReview: null });
  expect(await child.claim(db)).toHaveLength(1);
});

test("an only child keeps its delay", async () => {
  const { db, child, complete } = await family({ delay: "1h" });
  expect(await complete()).toEqual(FREED);
  expect(await child.claim(db)).toEqual([]);
});

test("a parent with a fifoKey frees its child, and its line moves on", async () => {
  const { db, parent, review, complete } = await family({}, { fifoKey: "k" });
  await parent.enqueue(db, null, { fifoKey: "k" });
  await review();
  expect(await complete()).toEqual({ ...FREED, toReview: [1] });
  await review();
  expect(await statuses(db)).toEqual(["completed", "pending", "pending"]);
});

test("a child with a fifoKey, and twins, are left to the reviews", async () => {
  const keyed = await family({ fifoKey: "k" });
  const twins = await family();
  await twins.addChild();
  for (const { db, review, complete } of [keyed, twins]) {
    await review();
    expect(await complete()).toEqual(MARKED);
    await review();
    expect(new Set((await statuses(db)).slice(1))).toEqual(new Set(["pending"]));
  }
});

test("a child goes on waiting for its other parent", async () => {
  const { db, queue, parent, addChild, review, complete } = await family();
  await queue.cancel(db, 2);
  const other = await parent.enqueue(db);
  await addChild(db, { dependsOn: [1, other.id] });
  await rows(db, "update jobs set blocked_by = 1, to_review = null where id = 4");
  expect(await complete()).toEqual(MARKED);
  await review();
  expect(await statuses(db)).toEqual(["completed", "cancelled", "pending", "waiting"]);
});

test("a lost lease frees no child", async () => {
  const { db, queue, complete } = await family();
  await queue.cancel(db, 1);
  expect(await complete()).toMatchObject({ accepted: [false], toReview: [], toClaim: [] });
  expect(await statuses(db)).toEqual(["cancelled", "waiting"]);
});

postgresTest.for([
  ["locks the child", ["pending"], (tx) => rows(tx, "select from jobs where id = 2 for update")],
  ["cancels the child", ["cancelled"], (tx, { queue }) => queue.cancel(tx, 2)],
  [
    "cancels and retries the child",
    ["pending"],
    (tx, { queue }) => queue.cancel(tx, 2).then(() => queue.retry(tx, 2)),
  ],
  ["adds a second child", ["pending", "pending"], (tx, { addChild }) => addChild(tx)],
] as const)("the completion does not wait for a transaction that %s", async ([, ends, change]) => {
  const scene = await family();
  const app = await begin(scene.url);
  await change(app.tx, scene);
  expect(await scene.complete()).toMatchObject({ accepted: [true] });
  await app.commit();
  await scene.review();
  expect(await statuses(scene.db)).toEqual(["completed", ...ends]);
});

postgresTest("a child that is reviewed while the completion runs is not stranded", async () => {
  const { url, db, addChild, review, complete } = await family();
  await addChild();
  // This holds the statement between its snapshot and its first lock.
  await rows(
    db,
    `create function hold() returns trigger language plpgsql as $$ begin
       if current_setting('test.held', true) = 'on' then perform pg_advisory_xact_lock(7); end if;
       return null; end $$;
     create trigger hold before update on jobs for each statement execute function hold()`,
  );
  const [app, held] = [await begin(url), await begin(url)];
  await rows(app.tx, "select pg_advisory_xact_lock(7)");
  await rows(held.tx, "set local test.held = 'on'");
  const completing = complete(held.tx);
  await someoneWaitsForLock(db);
  await review();
  await app.commit();
  expect(await completing).toMatchObject({ accepted: [false], toReview: [], toClaim: [] });
  await held.commit();

  expect(await complete()).toEqual(MARKED);
  await review();
  expect(await statuses(db)).toEqual(["completed", "pending", "pending"]);
});

postgresTest(
  "chains and FIFO lines that complete in the same batches keep their order",
  async () => {
    const { db, queue, worker, logs } = await openShop();
    const link = queue.define<[number, number]>("link");
    for (const line of range(8)) {
      let dependsOn: number[] | undefined;
      for (const place of range(10)) {
        const options = line % 2 ? { fifoKey: line } : { dependsOn };
        dependsOn = [(await link.enqueue(db, [line, place], options)).id];
      }
    }
    const ran = range(8).map((): number[] => []);
    await worker({ concurrency: 8 })
      .handle(link, (job) => {
        const [line, place] = job.payload;
        ran[line].push(place);
        return place % 3 === 0 ? job.complete(() => {}) : undefined;
      })
      .drain();
    expect(ran).toEqual(Array(8).fill(range(10)));
    expect((await allJobs(db)).filter((job) => job.toReview)).toEqual([]);
    expect(logs).toEqual([]);
  },
);

postgresTest(
  "quick links of a chain are claimed by their parents' completions, beside lines",
  async () => {
    const { db, queue, worker } = await openShop();
    const link = queue.define("link");
    let parent = await link.enqueue(db, 0);
    for (let n = 1; n < 100; n++) parent = await link.enqueue(db, n, { dependsOn: [parent.id] });
    await link.enqueueMany(db, Array(100).fill(-1), { fifoKey: "line" });

    const ran = [];
    await worker()
      .handle(link, (job) => void ran.push(job.payload))
      .drain();
    expect(ran.filter((n) => n >= 0)).toEqual(Array.from({ length: 100 }, (_, n) => n));
    expect(ran).toHaveLength(200);
    const { rows } = await db.execute(`
    select from jobs as child join jobs as parent on parent.id = child.depends_on[1]
    where child.locked_at = parent.finished_at`);
    expect(rows.length).toBeGreaterThan(0);
  },
);
