import { getTableColumns, is, type SQL, sql } from "drizzle-orm";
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
  "jobChunks",
  "jobParks",
  "jobWorkers",
  "jobReceipts",
] as const;
export type Role = (typeof ROLES)[number];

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

// `jobTables` labels its tables with this global symbol. A WeakMap would miss tables from the package's other
// build.
const LABEL = Symbol.for("drizzle-jobs.table");

/** The options of `jobTables` that the tables of one queue share. Those at their default are left out. */
interface Layout {
  prefix?: string;
  schema?: string;
  rls?: true;
}

interface Label {
  role: Role;
  layout: Layout;
  appKeys: string[];
}

export function labelTables(
  tables: Record<Role, PgTable>,
  { prefix, rls }: { prefix: string; rls: boolean },
  appKeys: string[],
): void {
  const { schema } = getTableConfig(tables.jobs);
  const layout: Layout = {
    ...(prefix && { prefix }),
    ...(schema && { schema }),
    ...(rls && { rls }),
  };
  for (const role of ROLES) {
    Object.defineProperty(tables[role], LABEL, {
      value: { role, layout, appKeys } satisfies Label,
    });
  }
}

/** Picks the queue's tables out of the app's schema module. */
export function findTables(schema: unknown, notify: boolean): Tables {
  if (!isObject(schema)) throw invalid("createQueue: tables", "your schema module", schema);
  const { layout, appKeys } = checkTables(schema);
  const family = [layout.schema, `${layout.prefix ?? ""}jobs`].filter(Boolean).join(".");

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

/**
 * Checks that the schema has all of one queue's tables, and gives the label of `jobs`. The tables may come from
 * several calls of `jobTables` with one layout, since a foreign key knows `jobs` only by its name, and no other
 * table has the app's columns.
 */
function checkTables(schema: Record<string, unknown>): Label {
  const labels = ROLES.flatMap((role) => (schema[role] === undefined ? [] : labelOf(schema, role)));
  const layout = labels[0]?.layout ?? {};

  const missing = ROLES.filter((role) => schema[role] === undefined);
  if (missing.length > 0) {
    throw new JobsError(
      "MISSING_TABLE",
      `createQueue: your schema does not export ${missing.join(", ")}. Add this line to it, see ` +
        "that createQueue gets every table, then run `npx drizzle-kit generate` and " +
        `\`npx drizzle-jobs migrate\`.\n    ${exportLine(missing, layout)}`,
    );
  }

  const strangers = labels.filter((label) => callOf(label.layout) !== callOf(layout));
  const [stranger] = strangers;
  if (stranger) {
    const roles = strangers.map(({ role }) => role);
    const isStock = Object.keys(stranger.layout).length === 0;
    const stock = '`export * from "drizzle-jobs/schema"` gives tables with none of these. ';
    throw new JobsError(
      "MISSING_TABLE",
      `createQueue: \`jobs\` comes from ${callOf(layout)}, but \`${stranger.role}\` from ` +
        `${callOf(stranger.layout)}. The tables of one queue need the same \`prefix\`, \`schema\` ` +
        `and \`rls\`. ${isStock ? stock : ""}Export those that differ with this line instead.\n` +
        `    ${exportLine(roles, layout)}`,
    );
  }
  return labelOf(schema, "jobs");
}

function exportLine(roles: Role[], layout: Layout): string {
  return `export const { ${roles.join(", ")} } = ${callOf(layout)};`;
}

function callOf(layout: Layout): string {
  const options = Object.entries(layout).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
  return options.length > 0 ? `jobTables({ ${options.join(", ")} })` : "jobTables()";
}

function labelOf(schema: Record<string, unknown>, role: Role): Label {
  const table = schema[role];
  const label = isObject(table) ? (table[LABEL] as Label | undefined) : undefined;
  if (label?.role === role) return label;
  throw new JobsError("MISSING_TABLE", `createQueue: \`${role}\` ${mistakeOf(table, label, role)}`);
}

/** For each of our tables, a column that an app's own table of that name is unlikely to have. */
const TELLTALE_COLUMNS: Record<Role, RegExp> = {
  jobs: /^lease_?token$/i,
  jobAttempts: /^outcome$/,
  jobLimits: /^last_?key$/i,
  jobSchedules: /^next_?tick_?at$/i,
  jobSteps: /^outcome_?order$/i,
  jobMessages: /^child_?id$/i,
  jobChunks: /^position$/,
  jobParks: /^job_?ids$/i,
  jobWorkers: /^full_?names$/i,
  jobReceipts: /^under_?way$/i,
};

function mistakeOf(table: unknown, label: Label | undefined, role: Role): string {
  if (label)
    return `is not the ${role} table but ${label.role}. Pass each table under its own key.`;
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
