// Why the queue's SQL is sometimes spelt oddly.
//
// Postgres plans from statistics, and a queue's statistics are nearly always wrong: the table that
// had no pending job when it was analysed has a million a minute later. A plan that suited the
// quiet hour then reads the whole backlog for every claim. Postgres has no hints, so these few
// spellings leave the planner only the plan that is right at any size. Besides the helpers below:
//
// - `materialized` runs a CTE exactly once. Without it, a plan may run a locking query again for
//   each row that it is joined to, and lock more rows than its LIMIT allows.
// - `lateral (…)` with `limit`, `offset 0` or `for update` is a loop of index probes, which the
//   planner cannot turn into a scan of the table.
// - `id = any(array(select …))` fetches rows by their key, where a join might hash the table.
// - `(select $1)` hides a parameter's value, so that the plan is the same for any batch.
// - `status || '' = 'pending'` fits no partial index on `status`. It is written where the
//   statement has a better index to use, such as the primary key. An index that is declared with
//   such a spelling is used only by the statements that repeat it, and `'' || status` is a second
//   such spelling, for a second set of indexes.
// - `ctid` is the address of a row's version. Updating a row that a CTE has locked by its address
//   saves a second index probe.
//
// test/plans runs the statements under missing, fresh and stale statistics, and counts their pages.
//
// Rechecks. A statement that locks or updates a row which has changed since its snapshot evaluates its conditions
// and its SET clause again. If those have a correlated subquery with an uncorrelated one inside, and only the
// recheck gets that far, PostgreSQL 15.20 forgets the inner value before the next recheck, and the server crashes.
// So such a value stays outside the subquery, or is a plain parameter.
import { type SQL, sql } from "drizzle-orm";

/**
 * A FROM item of one row, which the planner takes for a thousand. Beside a table that is read with
 * ORDER BY and LIMIT, it makes a sort look so costly that the index is always walked in order.
 */
export const NO_SORT: SQL = sql`generate_series(1, (select 1)) as no_sort`;

/**
 * Equality, spelt as a range. If statistics say that most rows share one value, `=` makes the
 * planner scan the table in the hope of an early match, and the rarer values pay for that. In a join, `=` lets
 * it hash the whole table, which looks cheap if the plan is made while the table is small.
 */
export function exactly(column: SQL, value: SQL): SQL {
  return sql`${column} between ${value} and ${value}`;
}

/** The same for an index on (`column`, `id`), from one id on. A plain `id >=` would not skip ahead. */
export function entriesFrom(column: SQL, value: SQL, id: SQL, from: SQL): SQL {
  return sql`(${column}, ${id}) >= (${value}, ${from}) and ${column} <= ${value}`;
}

/**
 * `value in (query)`, spelt so that it stays one hash lookup. As a join between two CTEs that the
 * planner takes for a few rows each, it would compare every row with every other.
 */
export function among(value: SQL, query: SQL): SQL {
  return sql`((${value} in (${query})) is true)`;
}

/**
 * For a query that locks rows named `job` by their addresses: leaves out one that has changed since the
 * statement began, and so has moved. Older Postgres releases follow it to its new address without
 * checking the first condition again, so the second repeats that as a plain filter.
 */
export function stillAt(addresses: SQL): SQL {
  return sql`job.ctid = any(array(${addresses})) and ${among(sql`job.ctid`, addresses)}`;
}

export interface DistinctValues {
  /** A table with its alias. */
  from: SQL;
  /** Has to fit an index in which `column` comes next. */
  where: SQL;
  column: SQL;
  descending?: boolean;
  /** The value beyond which to start. */
  after?: SQL;
  /** With `descending`: a value that is listed in its place whether or not a row has it. */
  including?: SQL;
}

/**
 * A query for the distinct values of an indexed column, in order and named `value`. It hops from
 * one value to the next with an index probe, where SELECT DISTINCT would read every row. A LIMIT
 * on it ends the hopping.
 */
export function distinctValues(query: DistinctValues): SQL {
  const { from, where, column, descending, after, including } = query;
  const [beyond, direction] = descending ? [sql`<`, sql`desc`] : [sql`>`, sql`asc`];
  const first = (passes: (value: SQL) => SQL): SQL => {
    const found = sql`(
      select ${column} from ${from}, ${NO_SORT}
      where ${where} and ${passes(column)}
      order by ${column} ${direction}
      limit 1
    )`;
    if (!including) return found;
    return sql`greatest(${found}, case when ${passes(including)} then ${including} end)`;
  };
  return sql`
    with recursive hop(value) as (
      select ${first((value) => (after ? sql`${value} ${beyond} ${after}` : sql`${value} is not null`))}
      union all
      select ${first((value) => sql`${value} ${beyond} hop.value`)}
      from hop
      where hop.value is not null
    )
    select value from hop where value is not null`;
}

/**
 * A query for one `value` of this `type`, under `name`, with next to no estimated cost. A high one starts
 * the JIT compiler, which takes most of a second, and `set local jit = off` would need a transaction. The
 * first branch is expected to give a billion rows, which makes `limit 1` look nearly free. It gives none.
 */
export function seemingCheap(value: SQL, type: SQL, name: SQL): SQL {
  return sql`
    select null::${type} as ${name} from generate_series(1, 1000000000) where (select false)
    union all
    (select value from (select ${value} as value offset 0) as answer)
    limit 1`;
}

/**
 * True of the rows whose `ctid` this query gives, with next to no estimated cost. The planner expects each job
 * to have a two-hundredth of all steps or messages, which in a large table would start the JIT compiler.
 */
export function atAddresses(query: SQL): SQL {
  return sql`ctid = any((${seemingCheap(sql`array(${query})`, sql`tid[]`, sql`addresses`)})::tid[])`;
}
