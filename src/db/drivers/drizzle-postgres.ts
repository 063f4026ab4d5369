import type { Driver } from "./driver.js";

export interface DrizzlePool {
  cfg: { max?: number; socket?: unknown; transport?: unknown };
  end(): Promise<void>;
}

const DEFAULT_POOL_SIZE = 10;

/** Drizzle 1.0's own driver, `drizzle-orm/postgres`. It drops notifications, so workers poll. */
export function drizzlePostgres(app: DrizzlePool): Driver {
  // This is how `drizzle-orm/postgres/pglite` sets up its pool, and PGlite refuses a second pool.
  const { max, socket, transport } = app.cfg;
  if (max === 1 && socket && transport) return { embedded: true };

  const Pool = app.constructor as new (config: object) => DrizzlePool;
  return {
    poolSize: max ?? DEFAULT_POOL_SIZE,

    async connect(_events, signal) {
      // The driver's own reconnecting would hold a renewal back for up to half a minute.
      const client = new Pool({ ...app.cfg, max: 1, reconnect: false });
      signal.addEventListener("abort", () => client.end().catch(() => {}));
      return client;
    },
  };
}
