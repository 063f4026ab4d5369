import { inspect } from "node:util";
import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import * as v from "valibot";
import { expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../examples/shop/schema.js";
import { freePort } from "../support/postgres-server.js";
import { allAttempts, errorOf, refusalOf } from "../support/queue-checks.js";
import { connect, openShop } from "../support/shop.js";

const SECRET = /hunter|4111/i;

/** All that a logger or an error tracker could print. */
const printed = (value: unknown) => inspect(value, { depth: null, showHidden: true });

test.for([
  ["a string", v.number(), "hunter2"],
  ["a number", v.string(), 4111.5],
  ["text with quotes and line breaks", v.number(), 'a "hunter2"\n\\'],
  ["a choice", v.picklist(["a", "b"]), "hunter2"],
  ["a member of a union", v.union([v.object({ a: v.number() }), v.null()]), { a: "hunter2" }],
  ["trimmed text", v.pipe(v.string(), v.trim(), v.email()), " hunter2 "],
  ["lower-cased text", v.pipe(v.string(), v.toLowerCase(), v.email()), "HUNTER2"],
  ["text read as a number", v.pipe(v.string(), v.transform(Number), v.maxValue(9)), "04111"],
  ["text read as a bigint", v.pipe(v.string(), v.transform(BigInt), v.maxValue(9n)), "04111"],
  ["text read as a date", v.pipe(v.string(), v.toDate(), v.maxValue(new Date(0))), "4111-01-01"],
  ["text read as JSON", v.pipe(v.string(), v.parseJson()), "hunter2 is no JSON, and is long"],
] as const)("a schema's message loses the value that it quotes: %s", async ([, field, value]) => {
  const login = createQueue(schema).define("login", { payload: v.object({ field }) });
  const error = await refusalOf((db) => login.enqueue(db, { field: value } as never));
  expect(error.message).toContain("payload.field");
  expect(printed(error)).not.toMatch(SECRET);
});

test("a schema's message keeps what was expected", async () => {
  const login = createQueue(schema).define("login", { payload: v.picklist(["on", "off"]) });
  const error = await refusalOf((db) => login.enqueue(db, "o" as never));
  expect(error.message).toContain('Expected ("on" | "off") but received "…"');
});

test("arguments in the wrong place are not quoted", async () => {
  const queue = createQueue(schema);
  const url = "postgres://app:hunter2@db.invalid/shop" as never;
  const errors = [
    await errorOf(() => queue.define("login").enqueue("hunter2" as never)),
    await errorOf(() => queue.worker(url)),
    await errorOf(() => createQueue(url)),
  ];
  expect(printed(errors)).not.toMatch(SECRET);
});

test("an insert that Postgres refuses quotes neither the payload nor the row", async () => {
  const { db, queue } = await openShop();
  await db.execute(sql`alter table jobs add constraint no_logins check (name <> 'login')`);
  const linked = queue.define("linked", { link: (orderId) => ({ orderId: orderId as number }) });
  const errors = [
    await errorOf(() => queue.define("login").enqueue(db, "hunter2")),
    await errorOf(() => linked.enqueue(db, 4111)),
    await errorOf(() => linked.enqueue(db, 4111e9)),
    await errorOf(() => linked.enqueue(db, "hunter2")),
  ];
  expect(errors[0].cause).toMatchObject({ code: "23514", constraint: "no_logins" });
  expect(printed(errors)).not.toMatch(SECRET);
});

test("a worker's logs and attempts hold no payload or result", async () => {
  const { db, queue, worker } = await openShop();
  const once = { maxAttempts: 1, payload: z.string() };
  const invalid = queue.define("invalid", { payload: v.number() });
  const badResult = queue.define("bad-result", { ...once, result: v.number() });
  const badQuery = queue.define("bad-query", once);
  const badRow = queue.define("bad-row", once);
  const thrownWhole = queue.define("thrown-whole", once);
  const names = [invalid, badResult, badQuery, badRow, thrownWhole].map(({ name }) => name);
  await db.insert(schema.jobs).values(names.map((name) => ({ name, payload: "hunter2" })));

  const logged: unknown[] = [];
  const log = (...line: unknown[]) => void logged.push(line);
  await worker({ logger: { warn: log, error: log } })
    .handle(invalid, () => {})
    .handle(badResult, (job) => job.payload as never)
    .handle(badQuery, (job) => db.execute(sql`select ${job.payload}::int`))
    .handle(badRow, (job) =>
      job.complete((tx) => tx.insert(schema.orders).values({ customer: job.payload } as never)),
    )
    .handle(thrownWhole, (job) => Promise.reject({ body: job.payload }))
    .drain();

  const attempts = await allAttempts(db);
  expect([logged.length, attempts.length]).toEqual([5, 5]);
  expect(printed([logged, attempts])).not.toMatch(SECRET);
});

test("a connection that fails is reported without its password", async () => {
  const db = connect(`postgres://app:hunter2@127.0.0.1:${await freePort()}/shop`);
  const queue = createQueue(schema);
  const login = queue.define("login");
  const worker = queue.worker(db).handle(login, () => {});
  const errors = [
    await errorOf(() => login.enqueue(db, 4111)),
    await errorOf(() => worker.start()),
  ];

  for (const error of errors) expect(error.message).toContain("ECONNREFUSED");
  expect(printed(errors)).not.toMatch(/hunter|\b4111\b/);
});
