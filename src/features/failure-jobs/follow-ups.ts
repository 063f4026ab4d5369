// A follow-up job is the job that `onFailed` or `onCancelled` enqueues. The job that ended is its parent.
import { type SQL, sql } from "drizzle-orm";
import type { PgColumn } from "drizzle-orm/pg-core";
import { ownSpec } from "../../core/define/registry.js";
import type { Spec, TablesAndFeatures } from "../../core/hooks.js";
import { columnName } from "../../db/columns/app-columns.js";
import { type Handle, isTransaction } from "../../db/handle.js";
import { type OnLock, waitingAtMost } from "../../db/sql/locks.js";
import { andAlso, jsonb } from "../../db/sql/params.js";
import { JobsError } from "../../errors.js";
import type { StoredFollowUp, StoredOptions } from "../../schema/types.js";

export type Option = "onFailed" | "onCancelled";

declare module "../../core/hooks.js" {
  interface Spec {
    onFailed?: StoredFollowUp | undefined;
    onCancelled?: StoredFollowUp | undefined;
  }
}

/**
 * How many milliseconds the insert waits for a linked row that the app has locked. The statement is then run again
 * later.
 */
const PATIENCE = 20;
/** Without this, a retry of the follow-up job would wait for its failed parent. */
const OPTIONS: StoredOptions = { onParentFailure: "run" };

/**
 * The follow-up jobs of this process's definitions as jsonb, by the name that each follows. Undefined if there are
 * none.
 */
export function followUpsByName({ specs }: TablesAndFeatures, option: Option): SQL | undefined {
  const entries = [...specs.values()].flatMap((spec) =>
    spec[option] ? [[spec.name, spec[option]]] : [],
  );
  return entries.length > 0 ? sql`(select ${jsonb(Object.fromEntries(entries))})` : undefined;
}

interface Following {
  /** A query for the rows of the jobs that have ended. The other SQL is about one of them, named `job`. */
  ended: SQL;
  /** A `StoredFollowUp` as jsonb, or NULL if the job has none. */
  followUp: SQL;
  /** More for the follow-up job's `dj_options`. */
  options?: SQL;
}

/** A statement that inserts the follow-up jobs, and returns the `id` and `name` of each. */
export function insertFollowUps(
  db: Handle,
  { jobs, now, appColumns }: TablesAndFeatures,
  { ended, followUp, options }: Following,
  onLock: OnLock,
): SQL {
  const links = [...appColumns.values()]
    .filter(canBeCopied)
    .map((column) => sql.identifier(columnName(db, column)));
  const copied = (prefix: SQL): SQL => andAlso(links.map((column) => sql`${prefix}${column}`));
  const patience = onLock === "skip" && !isTransaction(db) ? waitingAtMost(PATIENCE) : sql`true`;
  // The CASE sets the lock timeout only in a statement that does insert a follow-up job.
  return sql`
    insert into ${jobs} (
      name, priority, limit_key, created_at, run_at, depends_on, dj_options,
      payload, dj_context, trace_context ${copied(sql``)}
    )
    select follow_up.name, follow_up.priority, follow_up.key, ${now}, ${now}, array[job.id],
      ${jsonb(OPTIONS)} || coalesce(follow_up.options, '{}') ${options && sql`|| ${options}`},
      job.payload, job.dj_context, job.trace_context ${copied(sql`job.`)}
    from (${ended}) as job,
    jsonb_to_record(${followUp}) as follow_up(name text, priority int, key text, options jsonb)
    where case when follow_up.name is not null then ${patience} end
    returning id, name`;
}

/** A follow-up job copies its parent's link, except for values that Postgres generates or that have to be unique. */
function canBeCopied(column: PgColumn): boolean {
  return !isGenerated(column) && !column.isUnique;
}

function isGenerated(column: PgColumn): boolean {
  const isSerial = /^(small|big)?serial$/.test(column.getSQLType());
  return isSerial || Boolean(column.generated || column.generatedIdentity);
}

/**
 * True of a column that a follow-up job can neither copy nor leave out. A `$defaultFn` is no help, since SQL
 * cannot call it.
 */
function cannotBeFilled(column: PgColumn): boolean {
  return column.isUnique && column.notNull && column.default === undefined && !isGenerated(column);
}

/** Checks the definition that an option names. */
export function followUpOption(
  what: string,
  { tables }: Spec,
  definition: unknown,
): StoredFollowUp | undefined {
  if (definition === undefined) return undefined;
  const { name, priority, hasLimitKeys, onCancelled } = ownSpec(what, tables, definition);
  const [unique] = [...tables.appColumns].find(([, column]) => cannotBeFilled(column)) ?? [];
  if (unique !== undefined) {
    throw new JobsError(
      "INVALID_LINK",
      `${what} cannot copy the column ${unique}, which is unique and not null. Give it a default in the database, or let it be null.`,
    );
  }
  return {
    name,
    priority,
    ...(hasLimitKeys && { key: "" }),
    ...(onCancelled && { options: { onCancelled } }),
  };
}
