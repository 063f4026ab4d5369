// The schema of the app that the suite installs. It loads under both Drizzle versions.
import { jobTables } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import * as pg from "drizzle-orm/pg-core";

const isDrizzle1 = "snakeCase" in pg;

export const orders = pg.pgTable("orders", {
  id: pg.integer("id").primaryKey(),
  credits: pg.integer("credits").notNull().default(0),
});

export * from "drizzle-jobs/schema";
export const { jobs } = jobTables({
  columns: { orderId: pg.integer("order_id").references(() => orders.id) },
});

// Casing is an option of the `db` on 0.45, and belongs to the table or its schema on 1.0.
export const wide = isDrizzle1 ? pg.snakeCase.schema("wide") : pg.pgSchema("wide");
export const mood = wide.enum("mood", ["calm", "on edge"]);

const lowerCase = pg.customType({
  dataType: () => "text",
  toDriver: (text) => text.toLowerCase(),
});
const bracketed = pg.customType({
  dataType: () => "text",
  toDriver: (text) => text.toLowerCase(),
  fromDriver: (text) => `<${text}>`,
});
const bytes = pg.bytea ?? pg.customType({ dataType: () => "bytea" });
const envelope = pg.customType({
  dataType: () => "jsonb",
  toDriver: (value) => JSON.stringify({ wrapped: value }),
});

/** A second queue, with a prefix, a schema, and a column of each kind. */
export const {
  jobs: wideJobs,
  jobAttempts: wideAttempts,
  jobLimits: wideLimits,
  jobSchedules: wideSchedules,
  jobSteps: wideSteps,
  jobMessages: wideMessages,
  jobChunks: wideChunks,
  jobParks: wideParks,
  jobWorkers: wideWorkers,
  jobReceipts: wideReceipts,
} = jobTables({
  schema: wide,
  prefix: "wide_",
  columns: {
    tenantId: pg.uuid(),
    oddName: pg.text("Odd Name"),
    shortText: pg.varchar({ length: 10 }),
    bigNumber: pg.bigint({ mode: "bigint" }),
    exactAmount: pg.numeric({ precision: 30, scale: 4 }),
    roughAmount: pg.doublePrecision(),
    isUrgent: pg.boolean(),
    zonedTime: pg.timestamp({ withTimezone: true }),
    plainTime: pg.timestamp(),
    dueDay: pg.date({ mode: "date" }),
    timeSpan: pg.interval(),
    clientAddress: pg.inet(),
    customerMood: mood(),
    tagList: pg.text().array(),
    bigList: pg.bigint({ mode: "bigint" }).array(),
    timeList: pg.timestamp({ withTimezone: true }).array(),
    numberGrid: isDrizzle1 ? pg.numeric().array("[][]") : pg.numeric().array().array(),
    mapPoint: pg.point(),
    extraData: pg.jsonb(),
    dataList: pg.jsonb().array(),
    lowerText: lowerCase(),
    shortList: bracketed().array(),
    rawBytes: bytes(),
    wrappedData: envelope(),
    sqlDefault: pg.text().default("from Postgres"),
    codeDefault: pg.text().$defaultFn(() => "from code"),
    mixedDefault: pg.integer().$defaultFn(() => sql`6 * 7`),
  },
});
