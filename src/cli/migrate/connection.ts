// Connects `migrate` to the database. Migrations are plain SQL text, so this talks to the driver
// and not to Drizzle. No query has parameters, because only without them does Postgres accept
// several statements in one message.

import { withDeadline } from "../../db/deadline.js";
import { driverMessage } from "../../db/query-error.js";
import { literal } from "../../db/sql/params.js";
import { CliError } from "../errors.js";
import type { Credentials } from "./config.js";

const FIRST_ANSWER = 15_000;

/** Runs SQL on one session, and gives the rows if it is a single statement. */
export type Connection = <Row>(text: string) => Promise<Row[]>;

/** How to connect with each driver package, in drizzle-kit's order of preference. */
const DRIVERS: Record<string, (driver: never, credentials: Credentials) => Promise<Connection>> = {
  pg: throughPg,
  postgres: throughPostgresJs,
};

export async function connect(credentials: Credentials): Promise<Connection> {
  for (const [name, open] of Object.entries(DRIVERS)) {
    const found = await import(name).catch(() => undefined);
    if (!found) continue;
    return withDeadline(open(found.default as never, credentials), FIRST_ANSWER).catch((error) => {
      throw new CliError(`Could not reach the database: ${driverMessage(error)}`);
    });
  }
  throw new CliError("`migrate` needs the package pg or postgres. Run `npm install -D pg`.");
}

interface Pg {
  Client: new (
    options: object,
  ) => {
    on(event: "error", listener: () => void): void;
    connect(): Promise<void>;
    query(text: string): Promise<{ rows: never[] }>;
  };
}

async function throughPg({ Client }: Pg, { url, ...parts }: Credentials): Promise<Connection> {
  // drizzle-kit takes libpq's words for `ssl`, which pg does not know.
  const modes = { "verify-full": {}, require: UNVERIFIED, prefer: UNVERIFIED, allow: UNVERIFIED };
  const ssl = typeof parts.ssl === "string" ? modes[parts.ssl as "require"] : parts.ssl;
  const client = new Client(url ? { connectionString: url } : { ...parts, ssl });
  client.on("error", () => {}); // The next query fails, and reports it.
  await client.connect();
  return async (text) => (await client.query(text)).rows;
}

const UNVERIFIED = { rejectUnauthorized: false };

type PostgresJs = (...settings: unknown[]) => { unsafe(text: string): Promise<never[]> };

async function throughPostgresJs(
  postgres: PostgresJs,
  { url, ...parts }: Credentials,
): Promise<Connection> {
  let isLost = false;
  const options = {
    ...{ max: 1, max_lifetime: null, idle_timeout: null, fetch_types: false, onnotice() {} },
    onclose() {
      isLost = true;
    },
  };
  const client = url ? postgres(url, options) : postgres({ ...parts, ...options });
  await client.unsafe("select 1");
  isLost = false; // It may have tried other hosts first.
  return async (text) => {
    // postgres.js would connect again, and go on without the transaction or its locks.
    if (isLost) throw new Error("The connection closed.");
    return client.unsafe(text);
  };
}

export function identifier(...names: string[]): string {
  return names.map((name) => `"${name.replaceAll('"', '""')}"`).join(".");
}

export function textArray(texts: string[]): string {
  return `array[${texts.map(literal).join(", ")}]::text[]`;
}
