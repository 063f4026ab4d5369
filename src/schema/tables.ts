import { getTableColumns, getTableName, is, type SQL, sql } from "drizzle-orm";
import { getTableConfig, type PgColumn, PgTable } from "drizzle-orm/pg-core";
import { JobsError } from "../errors.js";
import { invalid, isObject } from "../options.js";

export const ROLES = [
  "jobs",
  "jobAttempts",
  "jobLimits",
  "jobSchedules",
  "jobSteps",
  "jobMessages",
  "jobParks",
  "jobWorkers",
  "jobReceipts",
] as const;
type Role = (typeof ROLES)[number];

/** One queue's tables, as the statements see them. */
export interface Tables extends Record<Role, PgTable> {
  /** The app's own columns on `jobs`, by their Drizzle keys. */
  appColumns: Map<string, PgColumn>;
  /** The LISTEN/NOTIFY channel of this queue. */
  channel: string;
  /** False if the app wants no NOTIFY sent. */
  notify: boolean;
  /** The database's clock, which unlike `now()` moves on inside a long transaction. */
  now: SQL;
  /** The same clock at the start of the transaction. Test helpers move both forward. */
  begun: SQL;
}

export const REAL_CLOCK: Pick<Tables, "now" | "begun"> = {
  now: sql`statement_timestamp()`,
  begun: sql`now()`,
};

// Not a WeakMap: the tables may come from the package's other build.
const MARK = Symbol.for("drizzle-jobs.table");

interface Mark {
  role: Role;
  /** The jobs table's full name, which the tables of one queue share. */
  family: string;
  appKeys: string[];
}

export function markTables(tables: Record<Role, PgTable>, appKeys: string[]): void {
  const { schema } = getTableConfig(tables.jobs);
  const family = [schema, getTableName(tables.jobs)].filter(Boolean).join(".");
  for (const role of ROLES) {
    Object.defineProperty(tables[role], MARK, { value: { role, family, appKeys } satisfies Mark });
  }
}

/** Picks the queue's tables out of the app's schema module. */
export function findTables(schema: unknown, notify: boolean): Tables {
  if (!isObject(schema)) throw invalid("createQueue: tables", "your schema module", schema);

  const missing = ROLES.filter((role) => schema[role] === undefined);
  if (missing.length > 0) {
    throw new JobsError(
      "MISSING_TABLE",
      `createQueue: your schema does not export ${missing.join(", ")}. Write ` +
        `\`export const { ${ROLES.join(", ")} } = jobTables()\`, then run ` +
        "`npx drizzle-kit generate` and `npx drizzle-kit migrate`.",
    );
  }

  const { family, appKeys } = markOf(schema, "jobs");
  const stranger = ROLES.find((role) => markOf(schema, role).family !== family);
  if (stranger) {
    throw new JobsError(
      "MISSING_TABLE",
      `createQueue: \`jobs\` and \`${stranger}\` come from different jobTables() calls.`,
    );
  }

  const tables = Object.fromEntries(ROLES.map((role) => [role, schema[role]])) as Record<
    Role,
    PgTable
  >;
  const columns: Record<string, PgColumn> = getTableColumns(tables.jobs);
  return {
    ...tables,
    appColumns: new Map(Object.entries(columns).filter(([key]) => appKeys.includes(key))),
    // At most 63 bytes. Two queues that end up on one channel only wake each other needlessly.
    channel: `drizzle_jobs:${family.replace(/[^\w.]/g, "_").slice(-50)}`,
    notify,
    ...REAL_CLOCK,
  };
}

function markOf(schema: Record<string, unknown>, role: Role): Mark {
  const table = schema[role];
  const mark = isObject(table) ? (table[MARK] as Mark | undefined) : undefined;
  if (mark?.role === role) return mark;
  throw new JobsError("MISSING_TABLE", `createQueue: \`${role}\` ${mistakeOf(table, mark, role)}`);
}

/** For each of our tables, a column that an app's own table of that name is unlikely to have. */
const TELLTALE_COLUMNS: Record<Role, RegExp> = {
  jobs: /^lease_?token$/i,
  jobAttempts: /^outcome$/,
  jobLimits: /^last_?key$/i,
  jobSchedules: /^next_?tick_?at$/i,
  jobSteps: /^outcome_?order$/i,
  jobMessages: /^child_?id$/i,
  jobParks: /^job_?ids$/i,
  jobWorkers: /^full_?names$/i,
  jobReceipts: /^under_?way$/i,
};

function mistakeOf(table: unknown, mark: Mark | undefined, role: Role): string {
  if (mark) return `is not the ${role} table but ${mark.role}. Pass each table under its own key.`;
  const columns = is(table, PgTable) ? Object.keys(getTableColumns(table)) : [];
  if (columns.some((key) => TELLTALE_COLUMNS[role].test(key))) {
    return (
      "is a copy of the queue's table, as `drizzle-kit pull` writes it. Replace the copies of " +
      `the tables with \`export const { ${ROLES.join(", ")} } = jobTables(…)\`, with the ` +
      "options that they were made with."
    );
  }
  return (
    `is not the ${role} table from jobTables(). If the app has a table of that name, use ` +
    `jobTables({ prefix: "queue_" }), export ours under another name, and call ` +
    `createQueue({ ...schema, ${role}: thatName }).`
  );
}
