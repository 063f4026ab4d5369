import { type SQL, type SQLWrapper, sql } from "drizzle-orm";

/** What a select's public types leave out. The same on Drizzle 0.45 and 1.0. */
interface Select extends SQLWrapper {
  config?: { withList?: { _: { alias: string; sql: SQL } }[] };
}

/** Takes the CTEs off a Drizzle select. One that writes is allowed only at the top of a statement. */
export function splitCtes(query: Select): { ctes: SQL[]; select: SQL } {
  const { withList = [], ...config } = query.config ?? {};
  const bare: Select = Object.create(query, { config: { value: config } });
  return {
    ctes: withList.map(({ _: cte }) => sql`${sql.identifier(cte.alias)} as (${cte.sql})`),
    select: bare.getSQL(),
  };
}
