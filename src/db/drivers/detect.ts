import { eachHas } from "../../each-has.js";
import { type BunSql, bunSql } from "./bun-sql.js";
import type { Driver } from "./driver.js";
import { type DrizzlePool, drizzlePostgres } from "./drizzle-postgres.js";
import { type Embedded, guardedCheckout } from "./one-connection.js";
import { type Client, type Pool, pgClient, pgPool } from "./pg.js";
import { type PGlite, pglite } from "./pglite.js";
import { type PostgresJs, postgresJs } from "./postgres-js.js";

/** Tells the driver by the shape of `db.$client`, so that none has to be imported. */
function detectDriver(client: unknown): Driver {
  const has = (...keys: string[]): boolean => keys.every((key) => key in Object(client));

  if (has("Client", "totalCount", "options")) return pgPool(client as Pool);
  if (has("connectionParameters", "connect")) return pgClient(client as Client);
  if (has("unsafe", "listen", "options", "subscribe")) return postgresJs(client as PostgresJs);
  if (has("unsafe", "beginDistributed", "options")) return bunSql(client as BunSql);
  if (has("cfg", "acquire", "behindPooler")) return drizzlePostgres(client as DrizzlePool);
  if (has("waitReady", "listen")) {
    return { ...pglite(client as PGlite), checkout: () => guardedCheckout(client as Embedded) };
  }
  return {};
}

const driverByClient = eachHas(detectDriver);

/** The driver behind `db.$client`. It is detected once for each client object. */
export function driverOf(client: unknown): Driver {
  return Object(client) === client ? driverByClient(client as object) : {};
}
