import { createQueue, jobTables } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import * as pg from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../examples/shop/schema.js";
import { allJobs, placeOrder, refusalOf } from "../support/queue-checks.js";
import { openShop } from "../support/shop.js";
import { applySchema } from "./apply.js";

const plan = pg.pgEnum("plan", ["free", "paid"]);
const UUID = "0b0e7a3c-54c5-4c0b-9d6e-0123456789ab";

type Columns = Record<string, pg.PgColumnBuilderBase>;

/** A job for each of `links`, on a jobs table that has these columns. */
function linking(columns: Columns, links: unknown[]) {
  const tables = jobTables({ prefix: "app_", columns });
  const queue = createQueue(tables);
  const job = queue.define("linked", { payload: z.number(), link: (n) => links[n] as never });
  return { tables, queue, job, payloads: [...links.keys()] };
}

// One job's values travel as parameters, and those of several as JSON.
const WAYS = ["enqueue", "enqueueMany"];

async function rowsAfterLinking(way: string, columns: Columns, links: object[]) {
  const { db } = await openShop();
  const { tables, job, payloads } = linking(columns, links);
  await applySchema(db, { ...tables, plan });
  if (way === "enqueueMany") await job.enqueueMany(db, payloads);
  else for (const payload of payloads) await job.enqueue(db, payload);
  return db.select().from(tables.jobs).orderBy(tables.jobs.id);
}

test("link gets the schema's output, and its foreign key acts as the app declared", async () => {
  const { db, queue } = await openShop();
  const orderId = await placeOrder(db);
  const receipt = queue.define("receipt", {
    payload: z.string().transform(Number),
    link: (orderId) => ({ orderId }),
  });
  await receipt.enqueue(db, String(orderId));
  await db.insert(jobs).values({ name: "receipt", payload: String(orderId) });
  expect(await allJobs(db)).toMatchObject([{ orderId }, { orderId: null }]);

  await db.delete(orders);
  expect(await allJobs(db)).toMatchObject([{ orderId: null }, { orderId: null }]);
});

test.for(WAYS)("%s: a linked value of any column type reads back as it was given", async (way) => {
  const codes = pg.customType({ dataType: () => "varchar(3)[]", toDriver: (all) => `{${all}}` });
  const bytes = pg.customType<{ data: Uint8Array }>({
    dataType: () => "bytea",
    fromDriver: (value) => Buffer.from(value as Uint8Array),
  });
  const at = new Date("2030-01-31T09:00:00.123Z");
  const cases: Record<string, [pg.PgColumnBuilderBase, unknown]> = {
    uuid: [pg.uuid(), UUID],
    plan: [plan(), "paid"],
    zoned: [pg.timestamp({ withTimezone: true }), at],
    zoneless: [pg.timestamp(), at],
    day: [pg.date(), "2030-01-31"],
    span: [pg.interval(), "3 days"],
    big: [pg.bigint({ mode: "bigint" }), 2n ** 63n - 1n],
    safe: [pg.bigint({ mode: "number" }), Number.MAX_SAFE_INTEGER],
    small: [pg.smallint(), -32_768],
    money: [pg.numeric(), "12345678901234567890.10"],
    ratio: [pg.doublePrecision(), 0.1],
    flag: [pg.boolean(), false],
    raised: [pg.boolean(), true],
    codes: [codes(), ["a", "b"]],
    code: [pg.varchar({ length: 3 }), "📦📦📦"],
    empty: [pg.text(), ""],
    quoted: [pg.text("Odd name"), `'"\\\n`],
    tags: [pg.text().array(), ["a,b", '"', "\\", "", "{}"]],
    none: [pg.text().array(), []],
    grid: [pg.integer().array().array(), [[1], [2]]],
    plans: [plan().array(), ["free", "paid"]],
    times: [pg.timestamp({ withTimezone: true }).array(), [at]],
    meta: [pg.jsonb(), { a: [1, null] }],
    word: [pg.jsonb(), "word"],
    loose: [pg.json(), [{ a: 1 }]],
    spot: [pg.point(), [1.5, 2]],
    hash: [bytes(), Buffer.from([0, 255])],
  };
  const pick = (place: number) =>
    Object.fromEntries(Object.entries(cases).map(([key, pair]) => [key, pair[place]]));
  const nulls = Object.fromEntries(Object.keys(cases).map((key) => [key, null]));

  const rows = await rowsAfterLinking(way, pick(0) as Columns, [pick(1), nulls, {}]);
  expect(rows).toMatchObject([pick(1), nulls, nulls]);
});

test.for(WAYS)(
  "%s: a column that link leaves out gets its default, whatever other jobs give",
  async (way) => {
    let counter = 0;
    const columns = {
      region: pg.text().notNull().default("eu"),
      plan: plan().default("free"),
      meta: pg.jsonb().default({ a: 1 }),
      tags: pg.text().array().default(["a"]),
      since: pg.timestamp().default(new Date(0)),
      trace: pg.uuid().defaultRandom(),
      counted: pg.integer().$defaultFn(() => ++counter),
      computed: pg.integer().$defaultFn(() => sql`1 + 1`),
      touched: pg.text().$onUpdate(() => "yes"),
      serial: pg.serial(),
      identity: pg.integer().generatedByDefaultAsIdentity(),
      shout: pg.text().generatedAlwaysAs(sql`upper(name)`),
    };
    const given = {
      ...{ region: "us", plan: null, meta: [], tags: [], since: new Date(1), trace: UUID },
      ...{ counted: 0, computed: 0, touched: "no", serial: 100, identity: 100 },
    };
    const defaults = {
      ...{ region: "eu", plan: "free", meta: { a: 1 }, tags: ["a"], since: new Date(0) },
      ...{ trace: expect.any(String), computed: 2, touched: "yes", shout: "LINKED" },
    };

    expect(await rowsAfterLinking(way, columns, [{}, given, { region: undefined }])).toMatchObject([
      { ...defaults, counted: 1, serial: 1, identity: 1 },
      given,
      { ...defaults, counted: 2, serial: 2, identity: 2 },
    ]);
  },
);

test("the app's columns may have the names that the queue's statements use", async () => {
  const { db } = await openShop();
  const names = [
    "n",
    "columns",
    "error",
    "delay",
    "token",
    "due",
    "at",
    "topic",
    "json",
    "job",
    "held",
    "size",
  ];
  const link = Object.fromEntries(names.map((name) => [name, name]));
  const columns = Object.fromEntries(names.map((name) => [name, pg.text()]));
  const { tables, queue, job } = linking(columns, [link]);
  await applySchema(db, tables);

  const { id } = await job.enqueue(db, 0);
  await queue.fail(db, (await job.claim(db))[0], "Once more");
  await queue.cancel(db, id);
  await queue.retry(db, id);
  await queue.complete(db, (await job.claim(db))[0]);
  expect(await db.select().from(tables.jobs)).toMatchObject([{ ...link, status: "completed" }]);
});

test("a text column that a migration has made a uuid still takes its link", async () => {
  const { db } = await openShop();
  const { tables, job } = linking({ tenant: pg.text() }, [{ tenant: UUID }]);
  await applySchema(db, tables);
  await db.execute(sql`alter table ${tables.jobs} alter tenant type uuid using null`);

  for (const options of [{}, { uniqueKey: "k" }, { uniqueKey: "d", debounce: "1s" }]) {
    await job.enqueue(db, 0, options);
  }
  expect(await db.select().from(tables.jobs)).toMatchObject(Array(3).fill({ tenant: UUID }));
});

test("a required column needs a link", () => {
  const queue = createQueue(jobTables({ columns: { tenant: pg.text().notNull() } }));
  expect(() => queue.define("unlinked", {} as never)).toThrow(/`link` .* required column tenant/);
});

test.for<[string, unknown, RegExp]>([
  ["a misspelt column", { tenant: "a", tennant: "a" }, /"tennant", which is not among .*\(tenant/],
  ["one of the queue's columns", { tenant: "a", status: "failed" }, /"status", which is not/],
  ["no required value", {}, /no value for the required column tenant/],
  ["a null required value", { tenant: null }, /no value for the required column tenant/],
  ["nothing", undefined, /must return an object/],
  ["a promise", Promise.resolve({ tenant: "a" }), /cannot be async/],
  ["NUL", { tenant: "\0" }, /tenant has a NUL/],
  ["an object for text", { tenant: { id: 1 } }, /tenant that does not fit its type, varchar\(3\)/],
  ["text that is too long", { tenant: "abcd" }, /tenant that does not fit its type, varchar\(3\)/],
  ["NaN", { tenant: "a", count: Number.NaN }, /count/],
  ["a fraction", { tenant: "a", count: 1.5 }, /count that does not fit its type, integer/],
  ["too large a number", { tenant: "a", count: 2 ** 31 }, /count that does not fit/],
  ["a word for a number", { tenant: "a", count: "one" }, /count that does not fit/],
  ["a malformed uuid", { tenant: "a", trace: "123" }, /trace that does not fit its type, uuid/],
  ["an unknown enum value", { tenant: "a", plan: "gold" }, /plan that does not fit/],
  ["text for a Date", { tenant: "a", at: "2030-01-31" }, /at that does not fit/],
  ["a generated column", { tenant: "a", shout: "A" }, /shout, which Postgres generates/],
])("a link that gives %s is refused before any SQL", async ([, link, message]) => {
  const columns = {
    tenant: pg.varchar({ length: 3 }).notNull(),
    count: pg.integer(),
    trace: pg.uuid(),
    plan: plan(),
    at: pg.timestamp(),
    shout: pg.text().generatedAlwaysAs(sql`upper(name)`),
  };
  const error = await refusalOf((db) => linking(columns, [link]).job.enqueue(db, 0));
  expect(error).toMatchObject({ code: "INVALID_LINK", message: expect.stringMatching(message) });
});
