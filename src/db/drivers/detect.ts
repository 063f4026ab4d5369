import { eachHas } from "../../each-has.js";
import { bunSql } from "./bun-sql.js";
import type { Driver } from "./driver.js";
import { drizzlePostgres } from "./drizzle-postgres.js";
import { type Embedded, guardedCheckout } from "./one-connection.js";
import { pgClient, pgPool } from "./pg.js";
import { type PGlite, pglite } from "./pglite.js";
import { postgresJs } from "./postgres-js.js";

function pgliteDriver(client: PGlite & Embedded): Driver {
  return { ...pglite(client), checkout: () => guardedCheckout(client) };
}

function recognised<Client extends object>(
  keys: string[],
  create: (client: Client) => Driver,
): { keys: string[]; driverFor: (client: never) => Driver } {
  return { keys, driverFor: eachHas(create) };
}

/** Each driver is recognised by the properties of its client, so that none has to be imported. */
const DRIVERS = [
  recognised(["Client", "totalCount", "options"], pgPool),
  recognised(["connectionParameters", "connect"], pgClient),
  recognised(["subscribe", "unsafe", "listen", "options"], postgresJs),
  recognised(["beginDistributed", "unsafe", "options"], bunSql),
  recognised(["cfg", "acquire", "behindPooler"], drizzlePostgres),
  recognised(["waitReady", "listen"], pgliteDriver),
];

const UNKNOWN: Driver = {};

/** What the queue can do with a Drizzle session's client. A client always gets the same `Driver` object. */
export function driverOf(client: unknown): Driver {
  const object = Object(client);
  const found = DRIVERS.find(({ keys }) => keys.every((key) => key in object));
  return found ? found.driverFor(client as never) : UNKNOWN;
}
