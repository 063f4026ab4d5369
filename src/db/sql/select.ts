import { type SQL, type SQLWrapper, sql } from "drizzle-orm";

/** The part of a Drizzle select that its public types leave out. It is the same on 0.45 and 1.0. */
interface Select extends SQLWrapper {
  config?: { withList?: { _: { alias: string; sql: SQL } }[] };
}

/**
 * Separates a Drizzle select from its CTEs, because a CTE that writes is allowed only at the top of a
 * statement.
 */
export function splitCtes(query: Select): { ctes: SQL[]; select: SQL } {
  const { withList = [], ...config } = query.config ?? {};
  const bare: Select = Object.create(query, { config: { value: config } });
  return {
    ctes: withList.map(({ _: cte }) => sql`${sql.identifier(cte.alias)} as (${cte.sql})`),
    select: bare.getSQL(),
  };
}
