import { expect, test } from "vitest";
import { eventually } from "../../support/events.js";
import type { Cases } from "../suite.js";

const time = new Date("2031-05-06T07:08:09.123Z");

// Each column: its SQL name, a value to link, and that value as a literal if it differs.
const COLUMNS = {
  tenantId: ["tenant_id", "0b0e2f4e-7c55-4a3c-9f0d-5d2f7a1c3e11"],
  oddName: ["Odd Name", `it's "odd" \\ \n`],
  shortText: ["short_text", "123"],
  bigNumber: ["big_number", 2n ** 63n - 1n, "9223372036854775807"],
  exactAmount: ["exact_amount", "12345678901234567890.1234"],
  roughAmount: ["rough_amount", 0.1 + 0.2],
  isUrgent: ["is_urgent", false],
  zonedTime: ["zoned_time", time, time.toISOString()],
  plainTime: ["plain_time", time, "2031-05-06 07:08:09.123"],
  dueDay: ["due_day", time, "2031-05-06"],
  timeSpan: ["time_span", "1 day 02:00:00"],
  clientAddress: ["client_address", "192.0.2.1"],
  customerMood: ["customer_mood", "on edge"],
  tagList: ["tag_list", ["a,b", '"', "NULL", ""], '{"a,b","\\"","NULL",""}'],
  bigList: ["big_list", [2n ** 62n], "{4611686018427387904}"],
  timeList: ["time_list", [time], `{${time.toISOString()}}`],
  numberGrid: ["number_grid", [["1.50"], [null]], "{{1.50},{null}}"],
  extraData: ["extra_data", "123", '"123"'],
  dataList: ["data_list", [[1, 2], "3", { a: 4 }], '{"[1,2]","\\"3\\"","{\\"a\\":4}"}'],
  lowerText: ["lower_text", "LOUD", "loud"],
  wrappedData: ["wrapped_data", { a: 1 }, '{"wrapped":{"a":1}}'],
};

const mapColumns = (map) =>
  Object.fromEntries(Object.entries(COLUMNS).map(([key, column]) => [key, map(column, key)]));

const VALUES = mapColumns(([, value]) => value);

export default ((_setup, open) => {
  async function openWide(options = {}) {
    const app = await open();
    const { wideJobs } = app.schema;
    const others = Object.entries(app.schema)
      .filter(([key]) => /^wide(?!Jobs)./.test(key))
      .map(([key, table]) => [key.replace("wide", "job"), table]);
    const tables = { jobs: wideJobs, ...Object.fromEntries(others) };
    const queue = app.library.createQueue(tables, options);
    return { ...app, queue, wideJobs };
  }

  /** Postgres reads each literal as its column's type, so no driver's decoding is involved. */
  async function expectLinked({ db, orm, wideJobs }, jobName: string) {
    const checks = mapColumns(([name, value, literal = value]) =>
      orm.sql.raw(`"${name}" = '${String(literal).replaceAll("'", "''")}'`),
    );
    const found = await db.select(checks).from(wideJobs).where(orm.eq(wideJobs.name, jobName));
    expect(found).toEqual([mapColumns(() => true)]);
  }

  test("link fills columns of every kind, under their cased names", async () => {
    const app = await openWide();
    await app.queue.define("linked", { link: () => VALUES }).enqueue(app.db);
    await expectLinked(app, "linked");
  });

  test("after a pause for a time, a job has its context and its links", async () => {
    const context = { user: `it's "odd"`, ids: ["123", 4] };
    const { db, queue } = await openWide({ context: () => context });
    const link = { ...VALUES, shortList: ["A", "B"], rawBytes: Buffer.from([0, 255]) };
    const job = queue.define("linked", { link: () => link });
    const seen = [];
    const worker = queue
      .worker(db)
      .handle(job, (job) => void seen.push([job.context, { ...job.link }]));
    await job.enqueue(db);
    await job.pause(db, { for: "1h" });
    await worker.drain();
    expect(seen).toEqual([]);

    await job.resume(db);
    await job.pause(db, { for: 20 });
    await eventually(async () => {
      await worker.drain();
      expect(seen).toHaveLength(1);
    });
    const { extraData, dataList, ...small } = link;
    const selected = {
      ...small,
      dueDay: new Date("2031-05-06"),
      lowerText: "loud",
      shortList: ["<a>", "<b>"],
      wrappedData: { wrapped: { a: 1 } },
      ...{ sqlDefault: "from Postgres", codeDefault: "from code", mixedDefault: 42 },
    };
    expect(seen).toEqual([[context, selected]]);
  });

  test("enqueueFrom copies columns of every kind into links and payloads", async () => {
    const app = await openWide();
    const { db, queue, orm, wideJobs } = app;
    await queue.define("source", { link: () => VALUES }).enqueue(db);

    const { codeDefault, mixedDefault, zonedTime, tenantId } = wideJobs;
    const columns = mapColumns((_, key) => wideJobs[key]);
    const query = db
      .select({
        payload: columns,
        link: { ...columns, codeDefault, mixedDefault },
        runAt: zonedTime,
        uniqueKey: tenantId,
        priority: mixedDefault,
      })
      .from(wideJobs)
      .where(orm.eq(wideJobs.name, "source"));
    const copy = queue.define("copy");
    expect([await copy.enqueueFrom(db, query), await copy.enqueueFrom(db, query)]).toEqual([1, 0]);

    await expectLinked(app, "copy");
    const { payload, runAt, uniqueKey, priority, name } = wideJobs;
    const stored = db.select({ payload, runAt, uniqueKey, priority }).from(wideJobs);
    const asText = (_key, value) => (typeof value === "bigint" ? String(value) : value);
    expect(await stored.where(orm.eq(name, "copy"))).toEqual([
      {
        payload: {
          ...JSON.parse(JSON.stringify(VALUES, asText)),
          dueDay: "2031-05-06T00:00:00.000Z",
          lowerText: "loud",
          wrappedData: { wrapped: { a: 1 } },
        },
        ...{ runAt: time, uniqueKey: VALUES.tenantId, priority: 42 },
      },
    ]);
  });

  test("enqueueFrom refuses a payload column that JSON cannot hold as Drizzle reads it", async () => {
    const { db, queue, wideJobs } = await openWide();
    const query = db.select({ payload: { at: wideJobs.mapPoint } }).from(wideJobs);
    await expect(queue.define("located").enqueueFrom(db, query)).rejects.toMatchObject({
      code: "INVALID_PAYLOAD",
      message: expect.stringContaining("a point column"),
    });
  });

  test("columns that a link leaves out get their defaults, job by job", async () => {
    const { db, queue, orm, wideJobs } = await openWide();
    const job = queue.define("defaults", { link: (given) => given });
    const given = { sqlDefault: "a", codeDefault: "b", mixedDefault: 1 };
    const nulls = { sqlDefault: null, codeDefault: null, mixedDefault: null };
    await job.enqueueMany(db, [given, {}, nulls]);

    const { id, sqlDefault, codeDefault, mixedDefault } = wideJobs;
    const stored = db.select({ sqlDefault, codeDefault, mixedDefault }).from(wideJobs).orderBy(id);
    expect(await stored).toEqual([
      given,
      { sqlDefault: "from Postgres", codeDefault: "from code", mixedDefault: 42 },
      nulls,
    ]);

    expect(await queue.cancel(db, orm.eq(codeDefault, "b"))).toBe(1);
    const ran = [];
    await queue
      .worker(db)
      .handle(job, ({ payload }) => void ran.push(payload))
      .drain();
    expect(ran).toEqual([{}, nulls]);
  });
}) satisfies Cases;
