import { createQueue, jobTables } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import * as pg from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import { applySchema } from "../../schema/apply.js";
import { allJobs, errorOf, placeOrder, range } from "../../support/queue-checks.js";
import { connect, openShop, postgresTest, type ShopDb, testDatabase } from "../../support/shop.js";

const plan = pg.pgEnum("plan", ["free", "paid"]);
// It has the name of a geometric type.
const line = pg.pgEnum("line item", ["first", "second"]);

/** A custom type that shows what its decoder was given. */
const custom = (type: string) =>
  pg.customType({ dataType: () => type, fromDriver: (given) => ({ given }) })();

/** For each column, the literals that its jobs have. Further jobs have null. */
type Cases = Record<string, [pg.PgColumnBuilderBase, ...string[]]>;

/** Adds the jobs by SQL, which can store more than `link` lets through. */
async function withColumns(db: ShopDb, cases: Cases) {
  const entries = Object.entries(cases);
  const columns = Object.fromEntries(entries.map(([key, [column]]) => [key, column]));
  const tables = jobTables({ prefix: "app_", columns });
  await applySchema(db, { ...tables, plan, line });
  const names = entries.map(([key]) => `"${key}"`);
  const rows = range(Math.max(...entries.map(([, { length }]) => length))).map((n) => {
    const values = entries.map(([, [, ...all]]) => (n < all.length ? `$$${all[n]}$$` : "null"));
    return `('linked', 'null', ${values})`;
  });
  await db.execute(sql.raw(`insert into app_jobs (name, payload, ${names}) values ${rows}`));

  const queue = createQueue(tables);
  const fields = Object.fromEntries(entries.map(([key]) => [key, tables.jobs[key]]));
  return {
    select: () => db.select(fields).from(tables.jobs).orderBy(tables.jobs.id),
    async links() {
      const links = [];
      await queue
        .worker(db, { concurrency: 1, logger: false })
        .handle(queue.define("linked"), (job) => void links.push(job.link))
        .drain();
      const statuses = await db.select({ status: tables.jobs.status }).from(tables.jobs);
      expect(statuses).toEqual(rows.map(() => ({ status: "completed" })));
      return links;
    },
  };
}

const TIME = "2031-05-06 07:08:09.123999";

const everyKind = (): Cases => ({
  small: [pg.smallint(), "-32768", "0"],
  int: [pg.integer(), "2147483647"],
  bigNumber: [pg.bigint({ mode: "number" }), "9007199254740991"],
  big: [pg.bigint({ mode: "bigint" }), "-9223372036854775808"],
  exact: [pg.numeric({ precision: 30, scale: 4 }), "12345678901234567890.12", "NaN"],
  exactNumber: [pg.numeric({ mode: "number" }), "1.50", "NaN"],
  exactBig: [pg.numeric({ mode: "bigint" }), "123456789012345678901234567890"],
  real: [pg.real(), "0.1", "-Infinity"],
  double: [pg.doublePrecision(), "0.30000000000000004", "NaN", "1e300"],
  uuid: [pg.uuid(), "0B0E7A3C-54C5-4C0B-9D6E-0123456789AB"],
  text: [pg.text(), `it's "odd" \\ \n 🙂`, "", "null"],
  varchar: [pg.varchar({ length: 5 }), "123"],
  char: [pg.char({ length: 5 }), "ab"],
  plan: [plan(), "paid"],
  line: [line(), "second"],
  flag: [pg.boolean(), "true", "false"],
  zoned: [pg.timestamp({ withTimezone: true }), `${TIME}+02`, "infinity"],
  zoneless: [pg.timestamp(), TIME],
  zonedText: [pg.timestamp({ withTimezone: true, mode: "string" }), `${TIME}+02`, "infinity"],
  zonelessText: [pg.timestamp({ mode: "string", precision: 3 }), TIME],
  day: [pg.date({ mode: "date" }), "2031-05-06", "infinity", "5000000-01-01"],
  dayText: [pg.date(), "2031-05-06"],
  time: [pg.time(), "07:08:09.5"],
  span: [pg.interval(), "1 mon 3 days 02:00"],
  inet: [pg.inet(), "192.0.2.1", "192.0.2.1/24"],
  mac: [pg.macaddr(), "08:00:2b:01:02:03"],
  ints: [pg.integer().array(), "{1,null,3}", "{}", "[5:6]={1,2}"],
  grid: [pg.integer().array().array(), "{{1,2},{3,4}}"],
  texts: [pg.text().array(), String.raw`{"a,b","\"","NULL",null,"","{}"}`],
  chars: [pg.char({ length: 3 }).array(), "{a}"],
  bigs: [pg.bigint({ mode: "bigint" }).array(), "{4611686018427387905}"],
  exacts: [pg.numeric().array(), "{1.50}"],
  flags: [pg.boolean().array(), "{t,f,null}"],
  plans: [plan().array(), "{free,paid}"],
  times: [pg.timestamp({ withTimezone: true }).array(), `{"${TIME}+02"}`],
  zonelessTimes: [pg.timestamp().array(), `{"${TIME}"}`],
  timeTexts: [pg.timestamp({ mode: "string" }).array(), `{"${TIME}"}`],
  days: [pg.date({ mode: "date" }).array(), "{2031-05-06}"],
  ownText: [custom("text"), "123"],
  ownChar: [custom("char(4)"), "a"],
  ownInet: [custom("inet"), "192.0.2.1"],
  ownInt: [custom("integer"), "7"],
  ownBig: [custom("bigint"), "7"],
  ownFloat: [custom("double precision"), "1.5", "NaN"],
  ownFlag: [custom("boolean"), "false", "true"],
  ownJson: [custom("jsonb"), '{"a":[1]}', '"123"'],
  ownTime: [custom("timestamp(3) with time zone"), TIME],
  ownBytes: [custom("bytea"), "\\x00ff5c41", ""],
  ownTexts: [custom("text[]"), '{a,"b c"}'],
  ownList: [custom("integer").array(), "{1,2}"],
  ownByteList: [custom("bytea").array(), String.raw`{"\\x00ff"}`],
});

postgresTest.for(["", "-c timezone=Asia/Kolkata -c bytea_output=escape -c intervalstyle=iso_8601"])(
  "job.link is what a select gives, for every kind of column, with the settings '%s'",
  async (options) => {
    const db = connect(await testDatabase(), { options });
    const { select, links } = await withColumns(db, everyKind());
    expect((await links()).map((link) => ({ ...link }))).toEqual(await select());
  },
);

test("no stored value fails a claim, or a job that does not read it", async () => {
  const { db } = await openShop();
  const broken = pg.customType({ dataType: () => "text", fromDriver: () => JSON.parse("{") });
  const { links } = await withColumns(db, {
    fraction: [pg.numeric({ mode: "bigint" }), "1.5", "NaN"],
    fractions: [pg.numeric({ mode: "bigint" }).array(), "{1.5}"],
    deeper: [pg.integer().array(), "{{1,2},{3,4}}"],
    flatter: [pg.integer().array().array(), "{1,2}"],
    deeperTimes: [pg.timestamp().array(), "{{2031-05-06}}", "{infinity}", '{"0044-03-15 BC"}'],
    endless: [pg.timestamp(), "-infinity"],
    broken: [broken(), "a"],
    data: [pg.jsonb(), "{}"],
    dataList: [pg.jsonb().array(), "{1}"],
    place: [pg.point(), "(1,2)"],
    places: [pg.point().array()],
  });

  const [link] = await links();
  expect([link.deeper.flat(), link.flatter]).toEqual([
    [1, 2, 3, 4],
    [1, 2],
  ]);
  expect(() => link.fraction).toThrow(SyntaxError);
  expect(() => link.broken).toThrow(SyntaxError);
  for (const key of ["data", "dataList", "place", "places"]) {
    const error = await errorOf(() => link[key]);
    expect(error).toMatchObject({ code: "UNSUPPORTED", message: expect.stringContaining(key) });
    expect(Object.keys(link)).not.toContain(key);
  }
});

postgresTest("it follows casing, a prefix and a schema, in every kind of claim", async () => {
  const url = await testDatabase();
  const db = drizzle(connect(url).$client, { casing: "snake_case" });
  const schema = pg.pgSchema("queue");
  const columns = { tenantId: pg.bigint({ mode: "bigint" }), dueAt: pg.timestamp("Due At") };
  const tables = jobTables({ schema, prefix: "app_", columns });
  await applySchema(db as never, { schema, ...tables });
  await db.execute(sql`alter table queue.app_jobs rename "tenantId" to tenant_id`);

  const queue = createQueue(tables);
  const link = (n: number) => ({ tenantId: BigInt(n), dueAt: new Date(n) });
  const [inLine, batched] = ["in-line", "batched"].map((name) => queue.define(name, { link }));
  const limited = queue.define("limited", { link, keyLimit: { key: (n: number) => n % 2 } });
  await inLine.enqueueMany(db, range(40), { fifoKey: "line" });
  await batched.enqueueMany(db, range(40));
  await limited.enqueueMany(db, range(40));

  const seen = [];
  const note = (job) => void seen.push([job.link, link(job.payload)]);
  await queue
    .worker(db)
    .handle(inLine, note)
    .handle(limited, note)
    .handleBatch(batched, ({ jobs }) => jobs.forEach(note))
    .drain();
  await testQueue(queue, db).run(inLine, note, 7);

  expect(seen).toHaveLength(121);
  for (const [given, expected] of seen) expect(given).toEqual(expected);
});

test("it has the row's value at the claim, whatever the payload says", async () => {
  const { db, queue, worker } = await openShop();
  const receipt = queue.define<number>("receipt", { link: (orderId) => ({ orderId }) });
  const [deleted, kept] = [await placeOrder(db), await placeOrder(db)];
  await receipt.enqueueMany(db, [deleted, kept]);
  await db.execute(sql`delete from orders where id = ${deleted}`);

  const links = [];
  await worker({ concurrency: 1 })
    .handle(receipt, (job) => void links.push(job.link))
    .drain();
  expect(links).toEqual([{ orderId: null }, { orderId: kept }]);
});

test("a column that the database lacks is named, and costs no job an attempt", async () => {
  const { db, queue, worker } = await openShop();
  const greet = queue.define("greet");
  const greeter = worker().handle(greet, () => {});
  await greet.enqueue(db);

  await db.execute(sql`alter table jobs rename order_id to purchase_id`);
  expect(await errorOf(() => greeter.drain())).toMatchObject({
    code: "MISSING_MIGRATION",
    message: expect.stringContaining("order_id"),
  });
  await db.execute(sql`alter table jobs rename purchase_id to order_id`);
  await greeter.drain();
  expect(await allJobs(db)).toMatchObject([{ status: "completed", attempt: 1 }]);
});
