import type { PgDatabase, PgQueryResultHKT } from "drizzle-orm/pg-core";
import { connect } from "./connect.js";
import type * as schema from "./schema.js";

const url = process.env.DATABASE_URL;
if (!url) throw new Error("Set DATABASE_URL to a PostgreSQL database.");

export const db = connect(url);

/** The shop's database, on any driver. */
export type Db = PgDatabase<PgQueryResultHKT, typeof schema>;
export type Tx = Parameters<Parameters<Db["transaction"]>[0]>[0];
