import type { EventEmitter } from "node:events";
import type { Checkout, ConnectionEvents, Driver } from "./driver.js";
import { type GrowingPool, growIfStuck } from "./pg-growth.js";
import { preparing } from "./pg-prepared.js";
import { PgTransaction } from "./pg-transaction.js";

export interface Client extends EventEmitter {
  connectionParameters: object;
  enableChannelBinding?: boolean;
  connection?: { stream?: { destroy?(): void } };
  connect(): Promise<unknown>;
  end(): Promise<void>;
}

export interface Pool extends GrowingPool {
  Client: new (options: object) => Client;
  options: { max: number; onConnect?(client: Client): unknown };
  idleCount: number;
  connect(done: (error: Error | undefined, client: Pooled) => void): void;
}

type Pooled = Client & { release(destroy: boolean): void };

const ignore = (): void => {};
const combining: Required<Driver>["combining"] = (client, opening) =>
  new PgTransaction(client, opening);

export function pgPool(pool: Pool): Driver {
  return {
    notifies: true,
    preparing,
    combining,
    poolSize: pool.options.max,
    grow: (ownWaiters) => growIfStuck(pool, ownWaiters),

    async connect(events, signal) {
      const client = await open(new pool.Client(pool.options), events, signal);
      // This is where apps set `search_path` or a role, which our connection needs as well.
      await pool.options.onConnect?.(client);
      pool.emit("connect", client);
      return client;
    },

    // Drizzle 0.45 would take the connection itself, but it leaves the client with no error
    // listener, so that a cut connection ends the process, and it leaks it when BEGIN fails.
    async checkout(): Promise<Checkout> {
      // This uses a callback, because an error that arrives in the same packet as the server's greeting
      // is emitted before a promise's continuation could add the listener.
      const client = await new Promise<Pooled>((resolve, reject) =>
        pool.connect((error, got) => (error ? reject(error) : resolve(got.on("error", ignore)))),
      );
      return {
        client,
        release({ destroy }) {
          client.release(destroy);
          if (destroy) drop(client);
          else client.off("error", ignore);
        },
      };
    },

    hasSpare: () => pool.idleCount + pool.options.max - pool.totalCount > pool.waitingCount,

    // A pool with no error listener throws when an idle connection dies.
    watch(onError) {
      pool.on("error", onError);
      return () => pool.off("error", onError);
    },
  };
}

/**
 * For an app that has a single client. That may be inside a transaction at any time, so the worker never
 * uses it, and opens connections with the same settings.
 */
export function pgClient(appClient: Client): Driver {
  const Client = appClient.constructor as Pool["Client"];
  const connect: Required<Driver>["connect"] = (events, signal) => {
    const client = new Client(appClient.connectionParameters);
    client.enableChannelBinding = Boolean(appClient.enableChannelBinding); // not among the connection parameters
    return open(client, events, signal);
  };

  return {
    notifies: true,
    single: true,
    preparing,
    combining,
    connect,
    async checkout() {
      const events = { onNotify: ignore, onClose: ignore };
      const life = new AbortController();
      return { client: await connect(events, life.signal), release: () => life.abort() };
    },
    watch(onError) {
      appClient.on("error", onError);
      return () => appClient.off("error", onError);
    },
  };
}

async function open(
  client: Client,
  events: ConnectionEvents,
  signal: AbortSignal,
): Promise<Client> {
  signal.addEventListener("abort", () => {
    client.end().catch(ignore);
    drop(client);
  });
  client.on("error", events.onClose);
  client.on("notification", ({ payload }: { payload?: string }) => events.onNotify(payload ?? ""));
  await client.connect();
  return client;
}

// `end` waits for the server's goodbye, which a stalled connection never brings.
function drop(client: Client): void {
  client.connection?.stream?.destroy?.();
}
