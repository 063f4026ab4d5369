import { type SQL, sql } from "drizzle-orm";

/**
 * A new lease's token: a random UUID of version 8, which is the version for an application's own use.
 * Releases up to 0.2.0 used version 4, so a job's row tells whether such a worker claimed it last.
 */
export function newToken(): string {
  const random = crypto.randomUUID();
  return `${random.slice(0, 14)}8${random.slice(15)}`;
}

/** True of a job with such an older token. It names no table. */
export const OLD_TOKEN: SQL = sql`((substr(lease_token::text, 15, 1) = '4') is true)`;
