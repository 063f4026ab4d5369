// Deletes the finished jobs that are older than their `retention`. A job stays if another job still
// needs it, or if the database refuses the delete, as for a foreign key of the app's.

import { type SQL, sql } from "drizzle-orm";
import type { TablesAndFeatures } from "../../core/hooks.js";
import { deleteUnneeded, notNeeded } from "../../core/manage/delete.js";
import { execute, executeJson } from "../../db/execute.js";
import { inHalves } from "../../db/halves.js";
import type { Handle, Query } from "../../db/handle.js";
import { constraintOf, isLockTimeout, sqlState } from "../../db/query-error.js";
import { waitingAtMost } from "../../db/sql/locks.js";
import { anyOf, jsonb, plus } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import type { FINISHED } from "../../schema/types.js";

/** Small enough that no delete holds its locks, or a connection, for long. */
const BATCH = 1_000;
/**
 * The lock timeout in milliseconds. A delete can cascade into the app's rows. If the app has locked
 * such a row, the delete fails and is left for a later pass, so that the app can go on.
 */
const LOCK_TIMEOUT = 20;

export interface Rule {
  name: string;
  status: (typeof FINISHED)[number];
  /** Milliseconds to keep a job after it finishes. */
  keep: number;
}

/** A rule, and the finishing time up to which this pass has dealt with its jobs. */
type Progress = Rule & { after: string };

export interface PrunerHooks {
  query: Query;
  /** Called once for each reason that the database gives for refusing to delete a job. */
  onRefused(error: unknown): void;
}

/**
 * Goes through the old jobs in passes, a batch at a time and oldest first. A job that has to stay
 * is looked at only once in a pass, so even many such jobs neither slow a batch nor block the rest.
 */
export class Pruner {
  readonly #tables: TablesAndFeatures;
  readonly #rules: Rule[];
  readonly #hooks: PrunerHooks;
  /**
   * For each reason that a delete was refused, a condition that finds such jobs in advance, if one
   * is known.
   */
  readonly #refusals = new Map<string, SQL | undefined>();
  #left: Progress[] = [];

  constructor(tables: TablesAndFeatures, rules: Rule[], hooks: PrunerHooks) {
    this.#tables = tables;
    this.#rules = rules;
    this.#hooks = hooks;
  }

  /** Deletes one batch, and returns false at the end of a pass. */
  async next(): Promise<boolean> {
    const { query } = this.#hooks;
    if (this.#left.length === 0) this.#left = await query((db) => this.#rulesWithOldJobs(db));
    // The rules take turns. A rule whose statement fails is dropped until the next pass.
    const rule = this.#left.shift();
    if (!rule) return false;

    const { ids, upTo, more } = await query((db) => this.#findOld(db, rule));
    let deleted = 0;
    const remove = async (part: number[]): Promise<void> => {
      const which = sql`job.id = ${anyOf(part)} and ${this.#isOld(rule)}`;
      deleted += await query((db) =>
        deleteUnneeded(db, this.#tables, which, waitingAtMost(LOCK_TIMEOUT)),
      );
    };
    await inHalves(ids, remove, (_, error) => this.#refused(error));

    // Any number of jobs can share one finishing time, so a full batch may have left some of them.
    if (ids.length === BATCH && deleted > 0) this.#left.push(rule);
    else if (more) this.#left.push({ ...rule, after: upTo });
    return this.#left.length > 0;
  }

  /**
   * Adding a zero interval keeps the planner off the index on `finished_at`, so it goes by the ids.
   */
  #isOld({ keep }: Rule): SQL {
    return sql`job.finished_at + interval '0' <= ${plus(this.#tables.now, -keep)}`;
  }

  #oldJobs(rule: SQL): SQL {
    const { jobs, now } = this.#tables;
    return sql`
      from ${jobs} as job, ${NO_SORT}
      where job.name = ${rule}.name and job.status = ${rule}.status
        and job.finished_at > ${rule}.after and job.finished_at <= ${plus(now, sql`-${rule}.keep`)}`;
  }

  #rulesWithOldJobs(db: Handle): Promise<Progress[]> {
    const rules = this.#rules.map((rule) => ({ ...rule, after: "-infinity" }));
    return executeJson(
      db,
      sql`
        select coalesce(json_agg(rule), '[]')::text as json
        from ${asRows(rules)},
        lateral (select ${this.#oldJobs(sql`rule`)} order by job.finished_at limit 1) as first`,
    );
  }

  /** Looks at about a batch of the rule's next jobs, and returns those that can be deleted. */
  #findOld(db: Handle, rule: Progress): Promise<{ ids: number[]; upTo: string; more: boolean }> {
    const old = this.#oldJobs(sql`rule`);
    const referenced = [...this.#refusals.values()].filter((condition) => condition !== undefined);
    return executeJson(
      db,
      sql`
        select json_build_object('upTo', span.last, 'more', span.count = ${BATCH}::int, 'ids', array(
          select job.id ${old} and job.finished_at <= span.last
            and ${notNeeded(this.#tables, referenced)}
          order by job.finished_at
          limit ${BATCH}::int
        ))::text as json
        from (select * from ${asRows([rule])} limit 1) as rule,
        lateral (
          select max(finished_at) as last, count(*)
          from (select job.finished_at ${old} order by job.finished_at limit ${BATCH}::int) as next
        ) as span`,
    );
  }

  async #refused(error: unknown): Promise<void> {
    const reason = constraintOf(error) ?? sqlState(error) ?? "";
    if (isLockTimeout(error) || this.#refusals.has(reason)) return;
    this.#refusals.set(reason, await this.#hooks.query((db) => this.#referencedBy(db, reason)));
    this.#hooks.onRefused(error);
  }

  /** If `constraint` is a foreign key to jobs, a condition for the jobs that it points at. */
  async #referencedBy(db: Handle, constraint: string): Promise<SQL | undefined> {
    const [key] = await execute<{ table: string; column: string }>(
      db,
      sql`
        select conrelid::regclass::text as table, quote_ident(attname) as column
        from pg_constraint join pg_attribute on attrelid = conrelid and array[attnum] = conkey
        where conname = ${constraint}::text and has_column_privilege(conrelid, attnum, 'select')
          and confrelid = pg_typeof(null::${this.#tables.jobs})::text::regclass`,
    );
    // Postgres has quoted both names.
    return (
      key && sql.raw(`exists (select from ${key.table} as app where app.${key.column} = job.id)`)
    );
  }
}

function asRows(rules: Progress[]): SQL {
  return sql`jsonb_to_recordset(${jsonb(rules)}) as rule(name text, status text, keep float8, after timestamptz)`;
}
