import { createQueue, jobTables } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { sql } from "drizzle-orm";
import { bigint, numeric, text } from "drizzle-orm/pg-core";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import * as schema from "../../examples/shop/schema.js";
import { parsePayload } from "../../src/cli/input/payloads.js";
import { fromJson, fromJsonToShow } from "../../src/payloads/json.js";
import { allAttempts, allJobs, errorOf, refusalOf, statuses } from "../support/queue-checks.js";
import { openShop } from "../support/shop.js";

const LONG = "1234567890123456789";
const withLong = sql.raw(`'{"id": ${LONG}}'`);
const define = (options = {}) => createQueue(schema).define("sync", options);

test.for([LONG, "-9007199254740993", "0.12345678901234567891", "1e400", "1E-400"])(
  "%s is refused with its place, and shown with all its digits",
  (number) => {
    const json = `{"a\\\\": ["\\" ${number}", {"b":${number}}]}`;
    expect(() => fromJson(json)).toThrow(expect.objectContaining({ path: ["a\\", 1, "b"] }));
    expect(() => fromJson(number)).toThrow("lose digits");
    expect(() => parsePayload("It", json)).toThrow('at "b" that would lose digits');
    expect(fromJsonToShow(json)).toEqual({ "a\\": [`" ${number}`, { b: number }] });
  },
);

test.for(["9007199254740992", "1.50000000000000000000", "0.00000000000000000000", "1.5E+3"])(
  "%s is exact",
  (number) => expect(fromJson(`[${number}]`)).toEqual([Number(number)]),
);

test("every number that JavaScript stores comes back from Postgres", async () => {
  const { db, queue } = await openShop();
  const finite = fc.double({ noNaN: true, noDefaultInfinity: true }).filter((n) => n !== 0);
  const numbers = [5e-324, 1e23, 2 ** 63, ...fc.sample(finite, { seed: 1, numRuns: 2_000 })];
  const echo = queue.define("echo");
  await echo.enqueue(db, [...numbers, -0]);
  expect((await echo.claim(db))[0].payload).toEqual([...numbers, 0]);
});

test("a payload from SQL with a number that would lose digits fails, and does not run", async () => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync");
  await db.execute(sql`insert into jobs (name, payload) values ('sync', ${withLong})`);
  for (const id of [`${LONG}::bigint`, "1::numeric / 3", `${LONG}::text`, "2.50::numeric"]) {
    await sync.enqueueFrom(db, db.select({ payload: { id: sql.raw(id) } }).from(sql`now()`));
  }
  const handler = vi.fn();
  await worker().handle(sync, handler).drain();

  expect(handler.mock.calls.map(([job]) => job.payload.id)).toEqual([LONG, 2.5]);
  expect(await statuses(db)).toEqual(["failed", "failed", "failed", "completed", "completed"]);
  const [{ error }] = await allAttempts(db);
  expect(error.code).toBe("INVALID_PAYLOAD");
  expect(error.message).toMatch(/payload\.id .* lose digits\D*$/);
});

test.for([
  [{ payload: { score: sql`'NaN'::float8` } }, "INVALID_PAYLOAD", "payload.score is not a finite"],
  [{ payload: sql`'Infinity'::real` }, "INVALID_PAYLOAD", "payload is not a finite"],
  [{ payload: sql`'a'`, priority: sql`1.5` }, "INVALID_OPTION", "priority is not a whole"],
])("enqueueFrom refuses what Postgres would change: $2", async ([fields, code, message]) => {
  const { db, queue } = await openShop();
  const query = db.select(fields).from(sql`now()`);
  const error = await errorOf(() => queue.define("sync").enqueueFrom(db, query));
  expect(error).toMatchObject({ code, message: expect.stringContaining(message) });
  expect(await allJobs(db)).toEqual([]);
});

test("a result, progress or step that would lose digits is refused to code, and shown to people", async () => {
  const { db, queue, worker } = await openShop();
  const parent = queue.define("parent", { result: z.unknown() });
  const child = queue.define("child", { maxAttempts: 1 });
  const { id } = await parent.enqueue(db);
  await db.execute(sql`
    update jobs set status = 'completed', finished_at = now(),
      payload = ${withLong}, result = ${withLong}, progress = ${withLong}`);
  await child.enqueueMany(db, [0, 1, 2], { dependsOn: [id] });
  await db.execute(sql`
    update jobs set steps = jsonb_build_object(
      'fetch', jsonb_build_object('value', ${withLong}::jsonb, 'finishedAt', now()))`);
  const reads = [(j) => j.parents(), (j) => j.parents(parent), (j) => j.step("fetch", () => 1)];
  await worker()
    .handle(child, (job) => reads[job.payload](job))
    .drain();

  const errors = [
    ...(await allAttempts(db)).map(({ error }) => error),
    await errorOf(() => parent.waitFor(db, id)),
    await errorOf(() => parent.waitFor(db, id, { onProgress() {} })),
  ];
  expect(
    errors.map(({ message }) => /(\S+) is a number that would lose/.exec(message)?.[1]),
  ).toEqual(["result.id", "result.id", 'step("fetch").id', "result.id", "progress.id"]);
  const shown = { id: LONG };
  expect(await createAdmin(queue, db).get(id)).toMatchObject({
    ...{ payload: shown, result: shown, progress: shown },
    steps: [{ value: shown }],
  });
});

test("a schedule whose payload would lose digits makes no job, and stops no other", async () => {
  const { db, queue, worker, logs } = await openShop();
  await db.execute(sql`
    insert into job_schedules (name, key, cron, time_zone, catch_up, payload, next_tick_at)
    values ('sync', 'a', '@yearly', 'UTC', 'latest', ${withLong}, now()),
      ('sync', 'b', '@yearly', 'UTC', 'latest', '1', now())`);
  await worker()
    .handle(queue.define("sync"), () => {})
    .drain();
  expect(await allJobs(db)).toMatchObject([{ payload: 1 }]);
  expect(logs.join()).toContain("lose digits");
  const { schedules } = await createAdmin(queue, db).schedules();
  expect(schedules.map(({ payload }) => payload)).toEqual([{ id: LONG }, 1]);
});

test.for(["uniqueKey", "fifoKey"])("a %s that may have lost digits is refused", async (option) => {
  const error = await refusalOf((db) => define().enqueue(db, null, { [option]: Number(LONG) }));
  expect(error.message).toMatch(/lost digits. Pass it as text/);
});

test.for([
  [bigint({ mode: "number" }), Number(LONG)],
  [bigint({ mode: "number" }).array(), [1, Number(LONG)]],
  [numeric({ mode: "number" }), Number(LONG)],
  [text(), Number(LONG)],
])("a link that may have lost digits is refused (%#)", async ([ref, value]) => {
  const queue = createQueue(jobTables({ columns: { ref } }));
  const error = await refusalOf(queue.define("sync", { link: () => ({ ref: value }) }).enqueue);
  expect(error.code).toBe("INVALID_LINK");
  expect(error.message).toMatch(/ref .* lost digits/);
});

function setBigIntToJson(convert) {
  BigInt.prototype.toJSON = function () {
    return convert(this);
  };
  onTestFinished(() => void delete BigInt.prototype.toJSON);
}

test("the app's BigInt.prototype.toJSON is honoured", async () => {
  const { db, queue } = await openShop();
  setBigIntToJson(String);
  const sync = queue.define("sync", { payload: z.object({ id: z.coerce.bigint() }) });
  await sync.enqueue(db, { id: BigInt(LONG) });
  expect((await sync.claim(db))[0].payload).toEqual({ id: BigInt(LONG) });
});

test("a toJSON that loses its value is refused", async () => {
  setBigIntToJson(Number);
  const reasonFor = async (payload) =>
    (await refusalOf((db) => define().enqueue(db, payload))).message;
  expect(await reasonFor([1n, BigInt(LONG)])).toMatch(/payload\[1\] .* toJSON loses digits/);
  expect(await reasonFor([{ toJSON() {} }])).toMatch(/payload\[0\] is undefined/);
  expect(await reasonFor({ at: { toJSON: () => new Date() } })).toMatch(/payload\.at is a Date/);
});
