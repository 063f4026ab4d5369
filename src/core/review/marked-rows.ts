// The statements that find marks and clear them: the first and the last step of a review, as marks.ts explains.

import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce, type Input } from "../../db/sql/built-once.js";
import { anyOf, list, textArray } from "../../db/sql/params.js";
import {
  among,
  distinctValues,
  entriesFrom,
  exactly,
  NO_SORT,
  stillAt,
} from "../../db/sql/planner.js";
import type { Tables } from "../../schema/tables.js";
import type { Review, TablesAndFeatures } from "../hooks.js";
import type { MarkRange } from "../types.js";
import { REVIEW_BATCH } from "./marks.js";

export interface MarkedRow {
  id: number;
  /** Changes whenever the row is updated. */
  version: string;
  /** For each of the queue's reviews, whether this row concerns it. */
  concerns: (boolean | null)[];
}

// Neither part would do alone. Postgres reuses addresses, and one transaction can update a row twice.
const VERSION: SQL = sql`concat(job.ctid, job.xmin)`;

// This spelling fits no partial index, so that the rows are found by their ids.
const HAS_MARK: SQL = sql`job.to_review || '' is not null`;

export function reviewsOf({ features }: TablesAndFeatures): Review[] {
  return features.flatMap(({ reviews }) => reviews ?? []);
}

/** A `MarkRange[]` as JSON, which tells a worker's poll whether and where there are marks. */
export function markRanges({ jobs }: Tables): SQL {
  const texts = distinctValues({
    from: sql`${jobs} as job`,
    where: sql`job.to_review is not null`,
    column: sql`job.to_review`,
  });
  const end = (direction: SQL): SQL => sql`(
    select job.id from ${jobs} as job, ${NO_SORT}
    where ${exactly(sql`job.to_review`, sql`mark.value`)}
    order by job.to_review ${direction}, job.id ${direction}
    limit 1
  )`;
  return sql`to_json(array(
    select json_build_object('mark', mark.value, 'first', ${end(sql`asc`)}, 'last', ${end(sql`desc`)})
    from (${texts}) as mark
  ))`;
}

/** Reads those of these jobs that have a mark, or else the first batch of a range. They come in order of id. */
export function readMarked(
  db: Handle,
  tables: TablesAndFeatures,
  which: number[] | MarkRange,
): Promise<MarkedRow[]> {
  return executeJson(db, reading({ tables, which }));
}

const reading = builtOnce<{ tables: TablesAndFeatures; which: number[] | MarkRange }>(
  (tables, input) => {
    const which = input.at("which");
    const ids = which.decide(Array.isArray)
      ? anyOf(which as Input<number[]>)
      : sql`any(array(${firstOfRange(tables, which as Input<MarkRange>)}))`;
    const concerns = list(reviewsOf(tables).map(({ concerns }) => concerns));
    return sql`
    select coalesce(json_agg(marked order by id), '[]')::text as json
    from (
      select job.id, ${VERSION} as version, json_build_array(${concerns}) as concerns
      from ${tables.jobs} as job
      where job.id = ${ids} and ${HAS_MARK}
    ) as marked`;
  },
);

function firstOfRange({ jobs }: Tables, range: Input<MarkRange>): SQL {
  const [mark, first] = [
    sql`(select ${range.at("mark")}::text)`,
    sql`${range.at("first")}::bigint`,
  ];
  const size = range.map(({ first, last }) => Math.min(last - first + 1, REVIEW_BATCH));
  return sql`
    select job.id from ${jobs} as job, ${NO_SORT}
    where ${entriesFrom(sql`job.to_review`, mark, sql`job.id`, first)}
    order by job.to_review, job.id
    limit ${size}::int`;
}

export interface Cleared {
  /** The jobs that keep their marks because their rows have changed. */
  changed: number[];
  /** True if some job keeps its mark because its row is locked. */
  postponed: boolean;
}

/** Clears the marks of those rows that are still at the version that was read. */
export function clearMarks(db: Handle, tables: Tables, rows: MarkedRow[]): Promise<Cleared> {
  return executeJson(db, clearing({ tables, rows }));
}

const clearing = builtOnce<{ tables: Tables; rows: MarkedRow[] }>(({ jobs }, input) => {
  const ids = input.map(({ rows }) => rows.map(({ id }) => id));
  const versions = input.map(({ rows }) => rows.map(({ version }) => version));
  return sql`
    with marked as materialized (
      select job.id, job.ctid as address, ${among(VERSION, sql`select unnest(${textArray(versions)})`)} as unchanged
      from ${jobs} as job
      where job.id = ${anyOf(ids)} and ${HAS_MARK}
    ),
    cleared as (
      update ${jobs} set to_review = null
      where ctid = any(array(
        select job.ctid from ${jobs} as job
        where ${stillAt(sql`select address from marked where unchanged`)}
        for no key update skip locked
      ))
      returning 1
    )
    select json_build_object(
      'changed', array(select id from marked where not unchanged),
      'postponed', (select count(*) from marked where unchanged) > (select count(*) from cleared)
    )::text as json`;
});
