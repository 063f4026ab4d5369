import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import fc from "fast-check";
import * as v from "valibot";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import * as schema from "../../examples/shop/schema.js";
import { allAttempts, allJobs, range, refusalOf, statuses } from "../support/queue-checks.js";
import { openShop } from "../support/shop.js";

const cycle: Record<string, unknown> = {};
cycle.self = cycle;

const UNSTORABLE: [string, unknown, RegExp][] = [
  ["NUL", { a: ["x\0"] }, /\.a\[0\] has a NUL/],
  ["NUL in a key", { "k\0": 1 }, /\["k\\u0000"\] has a NUL/],
  ["a lone surrogate", { a: "\ud800" }, /\.a has a lone surrogate/],
  ["NaN", { "odd key": Number.NaN }, /\["odd key"\] is not a finite number/],
  ["Infinity", [1 / 0], /\[0\] is not a finite number/],
  ["a bigint", { a: 1n }, /\.a is a bigint/],
  ["a function", { a() {} }, /\.a is a function/],
  ["a Map", { a: new Map() }, /\.a is a Map/],
  ["a Buffer", { a: Buffer.from("a") }, /\.a is a Buffer/],
  ["a forgotten await", { a: Promise.resolve(1) }, /\.a is a Promise/],
  ["an invalid Date", { a: new Date("") }, /\.a is an invalid Date/],
  ["an undefined element", [1, undefined], /\[1\] is undefined/],
  ["a cycle", cycle, /\.self is a cycle/],
  ["10,000 levels", range(10_000).reduce<unknown>((inner) => [inner], 0), /limit of 200 levels/],
  ["2 MiB", { a: "x".repeat(2 ** 21) }, /limit of 1048576 bytes/],
  ["2 MiB of numbers", range(2 ** 17).map(() => Math.PI), /limit of 1048576 bytes/],
];

test("payloads and results come back unchanged, in the handler and in a select", async () => {
  const { db, queue, worker } = await openShop();
  const chosen = [
    "10.5",
    '{"a":1}',
    [],
    {},
    null,
    "",
    "null",
    false,
    0,
    "👩‍👩‍👧",
    "a\nb\\u0000",
    1e308,
  ];
  const generated = fc.sample(fc.jsonValue({ stringUnit: "grapheme" }), { seed: 1, numRuns: 200 });
  const payloads = [
    JSON.parse('{"__proto__":{"admin":true}}'),
    ...chosen,
    ...JSON.parse(JSON.stringify(generated)), // JSON has no -0
  ];
  const echo = queue.define("echo", { result: z.unknown() });
  await echo.enqueueMany(db, payloads);

  const seen: unknown[] = [];
  await worker()
    .handle(echo, ({ id, payload }) => {
      seen[id - 1] = payload;
      return payload;
    })
    .drain();

  const rows = await allJobs(db);
  for (const values of [seen, rows.map((row) => row.payload), rows.map((row) => row.result)]) {
    expect(values).toEqual(payloads);
    expect(Object.keys(values[0] as object)).toEqual(["__proto__"]);
  }
});

test.for(UNSTORABLE)("a payload with %s is refused before any SQL", async ([, payload, reason]) => {
  const error = await refusalOf((db) => createQueue(schema).define("echo").enqueue(db, payload));
  expect(error.code).toBe("INVALID_PAYLOAD");
  expect(error.message).toMatch(reason);
});

test("a result that cannot be stored fails its job at once, and no other", async () => {
  const { db, queue, worker } = await openShop();
  const results = [...UNSTORABLE.map(([, value]) => value), "fine"];
  const report = queue.define("report", { payload: z.number(), result: z.unknown() });
  await report.enqueueMany(db, range(results.length));
  await worker()
    .handle(report, (job) => results[job.payload])
    .drain();

  expect(await statuses(db)).toEqual([...UNSTORABLE.map(() => "failed"), "completed"]);
  expect((await allAttempts(db)).map(({ error }) => error)).toMatchObject(
    UNSTORABLE.map(([, , reason]) => ({
      code: "INVALID_RESULT",
      message: expect.stringMatching(reason),
    })),
  );
});

test("a result is stored only if the definition has one, and must fit its schema", async () => {
  const { db, queue, worker } = await openShop();
  const plain = queue.define("plain");
  const typed = queue.define("typed", { result: z.number() });
  await plain.enqueue(db);
  await typed.enqueueMany(db, [1, "one"]);
  await worker()
    .handle(plain, () => new Map())
    .handle(typed, (job) => job.payload as number)
    .drain();

  expect(await allJobs(db)).toMatchObject([
    { status: "completed", result: null },
    { status: "completed", result: 1 },
    { status: "failed", result: null },
  ]);
});

test("a schema that allows undefined accepts no payload, and no result", async () => {
  const { db, queue, worker } = await openShop();
  const sweep = queue.define("sweep", { payload: z.void(), result: z.string().optional() });
  const list = queue.define("list", { payload: v.optional(v.number(), 25) });
  const count = queue.define("count", { payload: z.number() });
  await sweep.enqueue(db);
  await list.enqueue(db);
  const seen: Record<string, unknown> = {};
  const note = (job: { name: string; payload: unknown }) => {
    seen[job.name] = job.payload;
    return undefined;
  };
  await worker().handle(sweep, note).handle(list, note).drain();

  expect(seen).toStrictEqual({ sweep: undefined, list: 25 });
  expect(await statuses(db)).toEqual(["completed", "completed"]);
  expect((await refusalOf((tx) => count.enqueue(tx, null as never))).message).toContain("null");
});

test("the size limit is settable, and counts bytes", async () => {
  const { db } = await openShop();
  const { enqueue } = createQueue(schema, { maxPayloadBytes: 10 }).define("note");
  await enqueue(db, "éééé");
  expect((await refusalOf((tx) => enqueue(tx, "ééééa"))).message).toContain("limit of 10 bytes");
});

test("a large payload among many small ones arrives whole, at no cost in attempts", async () => {
  const { db, queue, worker } = await openShop();
  const note = queue.define<string>("note");
  const sizes = range(1_500).map((n) => (n % 500 === 499 ? 300_000 : 1));
  await note.enqueueMany(
    db,
    sizes.map((size) => "é".repeat(size)),
  );
  const seen: number[] = [];
  await worker()
    .handle(note, (job) => {
      seen[job.id - 1] = job.payload.length;
    })
    .drain();
  expect(seen).toEqual(sizes);
  expect(await db.$count(schema.jobs, sql`status = 'completed' and attempt = 1`)).toBe(1_500);
});

test("a Date is ISO text unless the schema turns it back", async () => {
  const { db, queue, worker } = await openShop();
  const at = new Date("2030-01-31T09:00:00Z");
  const asText = queue.define<{ at: Date; absent?: string }>("as-text");
  const asDate = queue.define("as-date", { payload: z.object({ at: z.coerce.date() }) });
  const doomed = queue.define("doomed", { payload: z.object({ at: z.date() }) });
  await asText.enqueue(db, { at, absent: undefined });
  await asDate.enqueue(db, { at });

  expect((await asText.claim(db))[0].payload).toStrictEqual({ at: at.toISOString() });
  const handler = vi.fn();
  await worker().handle(asDate, handler).drain();
  expect(handler.mock.calls[0][0].payload).toEqual({ at });
  const refusal = await refusalOf((tx) => doomed.enqueue(tx, { at }));
  expect(refusal.message).toMatch(/payload\.at: .*ISO string/);
});

test("a schema's transform, even an async one, is applied once", async () => {
  const { db, queue, worker } = await openShop();
  const toCents = z.number().transform(async (euros) => euros * 100);
  const charge = queue.define("charge", { payload: toCents, result: toCents });
  await charge.enqueue(db, 2);
  await worker()
    .handle(charge, (job) => job.payload)
    .drain();

  expect(await allJobs(db)).toMatchObject([{ payload: 2, result: 200 }]);
  expect((await refusalOf((tx) => charge.enqueue(tx, "2" as never))).code).toBe("INVALID_PAYLOAD");
});

test("a row from plain SQL runs, and one that fails its schema fails with the reason", async () => {
  const { db, queue, worker } = await openShop();
  const charge = queue.define("charge", { payload: z.object({ cents: z.number() }) });
  await db.execute(sql`
    insert into jobs (name, payload) values
      ('charge', '{"cents": 1}'),
      ('charge', '{"cents": "two"}'),
      ('charge', (repeat('[', 1000) || repeat(']', 1000))::jsonb),
      ('charge', '{"cents": 3}')`);
  const handler = vi.fn();
  await worker().handle(charge, handler).drain();

  expect(handler.mock.calls.map(([job]) => job.payload.cents)).toEqual([1, 3]);
  expect(await statuses(db)).toEqual(["completed", "failed", "failed", "completed"]);
  expect(await allAttempts(db)).toMatchObject([
    { error: { code: "INVALID_PAYLOAD", message: expect.stringContaining("payload.cents") } },
    { error: { code: "INVALID_PAYLOAD" } },
  ]);
});
