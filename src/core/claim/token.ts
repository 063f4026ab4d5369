import { type SQL, sql } from "drizzle-orm";

/**
 * Makes the token of a new lease: a random UUID of version 8, which is the version for an application's own use.
 * Releases up to 0.2.0 used version 4, so a job's row tells whether one of their workers claimed it last.
 */
export function newToken(): string {
  const random = crypto.randomUUID();
  return `${random.slice(0, 14)}8${random.slice(15)}`;
}

/** True of a job that a worker of 0.2.0 or earlier claimed last. */
export const OLD_TOKEN: SQL = sql`((substr(lease_token::text, 15, 1) = '4') is true)`;
