// How the rows of the limits table are read, and changed only if nobody else has changed them since.
import { type SQL, sql } from "drizzle-orm";
import { type Given, mapped } from "../../db/sql/built-once.js";
import { exactly, NO_SORT } from "../../db/sql/planner.js";
import type { Tables } from "../../schema/tables.js";

/** The `name` of the groups' rows. No job's name can start with a space. */
export const GROUPS = " groups";

/** Identifies one version of a row. Every update of the row changes it. */
export interface RowVersion {
  address: string;
  version: string;
}

/** The columns of `RowVersion`, for a table with the alias `row`. */
export const ROW_VERSION: SQL = sql`row.ctid::text as address, row.xmin::text as version`;

/**
 * The rest of a query for one row, from FROM on. It reads the index backwards, because a
 * long-running transaction keeps all the row's earlier versions, and those come first.
 */
export function latestRow({ jobLimits }: Tables, name: string, key: SQL): SQL {
  return sql`
    from ${jobLimits} as row, ${NO_SORT}
    where name = ${name}::text and ${exactly(sql`key`, key)}
    order by key desc
    limit 1`;
}

/** A query that locks a row and gives its `address`, if the row still has this version and is not locked. */
export function lockUnchanged({ jobLimits }: Tables, row: Given<RowVersion>, also?: SQL): SQL {
  const address = mapped(row, ({ address }) => address);
  const version = mapped(row, ({ version }) => version);
  return sql`
    select ctid as address from ${jobLimits}
    where ctid = ${address}::text::tid and xmin::text = ${version}::text ${also && sql`and ${also}`}
    for no key update skip locked`;
}
