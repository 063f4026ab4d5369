import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";

/**
 * A query for about `size` rows of a table, with ids up to `top`. Each row has a `weight`, which is
 * the number of rows that it stands for.
 *
 * The sample is stratified: the ids are cut into `size` ranges, and one id is drawn from each. Ids
 * grow with time, so the sample is spread over time, where TABLESAMPLE would give clumps and a
 * jagged chart. Recent ranges are shorter, since most questions are about recent jobs.
 */
export function sample(table: PgTable, size: number, top?: SQL): SQL {
  const edge = (n: SQL): SQL => sql`floor(span * (${n} / ${size}::float8) ^ 2)::bigint`;
  return sql`
    select drawn.*, stretch.weight
    from (
      select top, top - (select min(id) from ${table}) + 1 as span
      from (select ${top ?? sql`(select max(id) from ${table})`} as top) as newest
      offset 0
    ) as ids,
    unnest(array(select generate_series(1, ${size}::int))) as n,
    lateral (
      select ${edge(sql`(n - 1)`)} as start, ${edge(sql`n`)} - ${edge(sql`(n - 1)`)} as weight
      offset 0
    ) as stretch,
    lateral (
      select * from ${table}
      where id = ids.top - stretch.start - abs(hashint4(n) % nullif(stretch.weight, 0))
      offset 0
    ) as drawn`;
}
