import { neonEndpoint } from "../support/neon-http.js";
import { startRelay } from "../support/neon-relay.js";
import type { App, Major } from "./install.js";

/** One way of making a Drizzle `db`. */
export interface Setup {
  name: string;
  /** Runs on PGlite, which has one connection and needs no server. */
  embedded?: boolean;
  /** Has a pool, whose size `open` takes. */
  pooled?: boolean;
  listens: boolean;
  transactions: boolean;
  /** Has `db.batch`. */
  batch?: boolean;
  only?: Major;
  modules?: "withPostgresJs3" | "onBun";
  open(
    modules: App["modules"],
    target: { url: string; max: number; pglite: unknown },
  ): Promise<{ db: App["modules"]; close(): Promise<unknown> }>;
}

const full = { listens: true, transactions: true };

const postgresJs: Setup["open"] = async ({ postgres, onPostgresJs, config }, { url, max }) => {
  // With a transform, which renames the columns of every result.
  const client = postgres(url, { max, transform: { column: { from: postgres.toCamel } } });
  // Without the timeout, version 3 waits for ever on a query whose connection was cut.
  return { db: onPostgresJs({ client, ...config }), close: () => client.end({ timeout: 0 }) };
};

// Dropping the database cuts connections that are still closing.
const endPg = (client) => client.on("error", () => {}).end();

export const SETUPS: Setup[] = [
  {
    name: "pg Pool",
    ...full,
    pooled: true,
    async open({ pg, onPg, config }, { url, max }) {
      const client = new pg.Pool({ connectionString: url, max });
      return { db: onPg({ client, ...config }), close: () => endPg(client) };
    },
  },
  {
    name: "pg Client",
    ...full,
    async open({ pg, onPg, config }, { url }) {
      const client = new pg.Client(url);
      await client.connect();
      return { db: onPg({ client, ...config }), close: () => endPg(client) };
    },
  },
  { name: "postgres.js 3", ...full, pooled: true, modules: "withPostgresJs3", open: postgresJs },
  { name: "postgres.js 4", ...full, pooled: true, open: postgresJs },
  {
    name: "PGlite",
    ...full,
    embedded: true,
    async open({ onPglite, config }, { pglite }) {
      return { db: onPglite({ client: pglite, ...config }), close: async () => {} };
    },
  },
  {
    name: "drizzle-orm/postgres",
    only: 1,
    pooled: true,
    listens: false,
    transactions: true,
    async open({ onOwnDriver, config }, { url, max }) {
      const db = onOwnDriver({ connection: { url, max }, ...config });
      return { db, close: () => db.$client.end() };
    },
  },
  {
    name: "drizzle-orm/postgres/pglite",
    only: 1,
    embedded: true,
    listens: false,
    transactions: true,
    async open({ onOwnPglite, config }, { pglite }) {
      const db = onOwnPglite({ connection: pglite, ...config });
      return { db, close: () => db.$client.end() };
    },
  },
  {
    // Like an HTTP driver, it runs each statement on its own, on any connection.
    name: "drizzle-orm/pg-proxy",
    listens: false,
    transactions: false,
    async open({ pg, onProxy, config, proxyCodecs }, { url }) {
      const pool = new pg.Pool({ connectionString: url });
      const { DATE, TIMESTAMP, TIMESTAMPTZ } = pg.types.builtins;
      const getTypeParser = (oid: number) =>
        [DATE, TIMESTAMP, TIMESTAMPTZ].includes(oid) ? String : pg.types.getTypeParser(oid);
      const send = (text: string, values: unknown[], method: string) => {
        const rowMode = method === "all" ? "array" : undefined;
        return pool.query({ text, values, rowMode, types: { getTypeParser } });
      };
      return { db: onProxy(send, { ...config, codecs: proxyCodecs }), close: () => endPg(pool) };
    },
  },
  {
    name: "Neon Pool",
    ...full,
    pooled: true,
    async open({ neon, ws, onNeonPool, config }, { url, max }) {
      const relay = await startRelay(ws, url);
      Object.assign(neon.neonConfig, relay.neonConfig);
      const client = new neon.Pool({ connectionString: url, max });
      const close = () => endPg(client).then(relay.close);
      return { db: onNeonPool({ client, ...config }), close };
    },
  },
  {
    name: "Neon HTTP",
    listens: false,
    transactions: false,
    batch: true,
    async open({ neon, onNeonHttp, config }, { url }) {
      const endpoint = neonEndpoint(url);
      neon.neonConfig.fetchFunction = endpoint.fetch;
      const client = neon.neon("postgres://app:x@localhost/app");
      return { db: onNeonHttp({ client, ...config }), close: endpoint.close };
    },
  },
];

/** It loads only on Bun, where runtimes.test.ts runs it. */
export const BUN_SQL: Setup = {
  name: "bun-sql",
  ...full,
  pooled: true,
  modules: "onBun",
  async open({ SQL, onBunSql, config }, { url, max }) {
    const client = new SQL({ url, max });
    return { db: onBunSql({ client, ...config }), close: () => client.close({ timeout: 0 }) };
  },
};

export const PG_POOL = SETUPS[0];
