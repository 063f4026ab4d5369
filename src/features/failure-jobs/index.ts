// `onFailed`: the statement that fails a job for good also enqueues a job of another name, so that
// no crash can come between the two. The new job has the failed one as its parent.
import { type SQL, sql } from "drizzle-orm";
import type { PgColumn } from "drizzle-orm/pg-core";
import { ownSpec } from "../../core/registry.js";
import type { Feature, Spec } from "../../core/seams.js";
import { columnName } from "../../db/app-columns.js";
import { isTransaction } from "../../db/handle.js";
import { waitingAtMost } from "../../db/locks.js";
import { andAlso, jsonb } from "../../db/params.js";
import { JobsError } from "../../errors.js";
import type { StoredOptions } from "../../schema/types.js";

declare module "../../core/seams.js" {
  interface Spec {
    onFailed?: Spec | undefined;
  }
}

/** The new job's link can wait for a row that the app has locked. The failure is then stored later. */
const PATIENCE = 20;
/** Otherwise a retry of the new job would wait for its parent. */
const OPTIONS: StoredOptions = { onParentFailure: "run" };

export const failureJobs: Feature = {
  defineOptions: {
    names: ["onFailed"],
    read: (where, { onFailed }, spec) => ({
      onFailed: onFailed === undefined ? undefined : checked(`${where}: onFailed`, spec, onFailed),
    }),
  },

  afterFailure(db, tables, ids, onLock) {
    const { jobs, now, specs, appColumns } = tables;
    const followers = [...specs.values()].flatMap(({ name, onFailed }) =>
      onFailed
        ? {
            failed: name,
            name: onFailed.name,
            priority: onFailed.priority,
            key: onFailed.hasLimitKeys ? "" : null,
          }
        : [],
    );
    if (followers.length === 0) return undefined;

    const links = [...appColumns.values()]
      .filter(canBeCopied)
      .map((column) => sql.identifier(columnName(db, column)));
    const copied = (prefix: SQL): SQL => andAlso(links.map((column) => sql`${prefix}${column}`));
    const patience = onLock === "skip" && !isTransaction(db) ? waitingAtMost(PATIENCE) : sql`true`;
    // The OR keeps the timeout off a statement that fails no job with a follower.
    return sql`
      insert into ${jobs} (
        name, priority, limit_key, created_at, run_at, depends_on, dj_options,
        payload, dj_context, trace_context ${copied(sql``)}
      )
      select follower.name, follower.priority, follower.key, ${now}, ${now}, array[job.id], ${jsonb(OPTIONS)},
        job.payload, job.dj_context, job.trace_context ${copied(sql`job.`)}
      from ${jobs} as job,
      lateral (
        select * from jsonb_to_recordset(${jsonb(followers)}) as given(failed text, name text, priority int, key text)
        where given.failed = job.name
        offset 0
      ) as follower
      where job.id = any(array(${ids})) and (follower.name is null or ${patience})
      returning name`;
  },
};

/** Postgres makes some values itself, and lets no two jobs share others. */
function canBeCopied(column: PgColumn): boolean {
  return !isGenerated(column) && !column.isUnique;
}

function isGenerated(column: PgColumn): boolean {
  const isSerial = /^(small|big)?serial$/.test(column.getSQLType());
  return isSerial || Boolean(column.generated || column.generatedIdentity);
}

/** A `$defaultFn` is of no help, since SQL cannot call it. */
function cannotBeFilled(column: PgColumn): boolean {
  return column.isUnique && column.notNull && column.default === undefined && !isGenerated(column);
}

function checked(what: string, { tables }: Spec, definition: unknown): Spec {
  const known = ownSpec(what, tables, definition);
  const [unique] = [...tables.appColumns].find(([, column]) => cannotBeFilled(column)) ?? [];
  if (unique === undefined) return known;
  throw new JobsError(
    "INVALID_LINK",
    `${what} cannot copy the column ${unique}, which is unique and not null. Give it a default in the database, or let it be null.`,
  );
}
