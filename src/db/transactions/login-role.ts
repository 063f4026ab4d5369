import { type SQL, sql } from "drizzle-orm";

/**
 * Runs a query about the worker's other backends as the role that logged in.
 *
 * Postgres lets a role see, cancel and end the backends that logged in as that role. After `SET ROLE`, or
 * with a role in the connection string, the current role is another, and has no right to the worker's
 * own backends. The change lasts until the end of the statement's transaction.
 */
export function asLoginRole(query: SQL): SQL {
  // The query reads `login.role`, so Postgres cannot run it before the role has changed.
  return sql`
    select answer.*
    from (select set_config('role', 'none', true) as role offset 0) as login,
    lateral (select * from (${query}) as query where login.role is not null offset 0) as answer`;
}
