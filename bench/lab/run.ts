import { join } from "node:path";
import { withClient } from "../../test/support/databases.js";
import { connect, type Database, disconnect } from "../systems/database.js";
import { isOurs, SYSTEMS, type SystemId } from "../systems/index.js";
import type { Client, Kind, Payload, Place, Work } from "../systems/system.js";
import { type Fixture, NAME, ORDERS } from "./fixtures.js";
import type { Lab } from "./lab.js";
import { startProfile } from "./profile.js";
import { type Relay, startRelay } from "./relay.js";
import { printStatements, resetStatements } from "./statements.js";
import { Workers } from "./workers.js";

export const DATABASE = "run";
/** The app's pool, which is also how many connections place orders at once. */
export const CONNECTIONS = 16;

export interface RunOptions {
  names?: string[];
  kind?: Kind;
  fixture?: Fixture | undefined;
  /** SQL that changes the shop's database first. */
  setup?: string;
  /** PostgreSQL settings for this run's connections. */
  settings?: Record<string, string | number>;
}

/** Gives `use` one system on a database of its own, and clears all away afterwards. */
export async function withRun<T>(
  lab: Lab,
  system: SystemId,
  { names = [NAME], kind = "plain", fixture, setup, settings }: RunOptions,
  use: (run: Run) => Promise<T>,
): Promise<T> {
  const profiled = lab.options.profiles !== undefined && isOurs(system);
  const loaded = await SYSTEMS[system].load();
  await lab.copy(DATABASE, fixture);
  if (setup) await lab.query(setup, DATABASE);
  const all = { ...(profiled && { "pg_stat_statements.track": "top" }), ...settings };
  for (const [name, value] of Object.entries(all)) {
    await lab.query(`alter database ${DATABASE} set ${name} = '${value}'`);
  }

  const server = await loaded.server?.();
  const postgres = lab.postgres.url(DATABASE);
  const place = { postgres, redisPort: lab.redis.port, server: server?.ports, names, kind };
  const db = connect(place.postgres, CONNECTIONS);
  let run: Run | undefined;
  try {
    const client = await loaded.client(place, db);
    run = new Run(lab, system, place, db, client);
    const result = await use(run);
    if (profiled) await printStatements(lab);
    return result;
  } finally {
    await run?.close();
    await server?.stop();
    await disconnect(db);
    // A plain drop waits for connections that are still closing. Cutting one crashes a peer's pool.
    const drop = `drop database ${DATABASE}`;
    await lab.query(drop).catch(() => lab.query(`${drop} with (force)`));
    await lab.redis.empty();
  }
}

export class Run {
  readonly #workers: Workers[] = [];
  #relay: Relay | undefined;

  constructor(
    readonly lab: Lab,
    readonly system: SystemId,
    readonly place: Place,
    readonly db: Database,
    readonly client: Client,
  ) {}

  payloads(count: number, from = 0): Payload[] {
    return Array.from({ length: count }, (_, index) => this.payload(from + index));
  }

  payload(n: number): Payload {
    return { n, orderId: (n % this.lab.scaled(ORDERS)) + 1 };
  }

  /** Enqueues in calls of `size` jobs, which go to the run's names in turn. */
  async enqueue(payloads: Payload[], size = 5000, keyOf?: (job: Payload) => string): Promise<void> {
    const { names } = this.place;
    for (let call = 0; call * size < payloads.length; call++) {
      const batch = payloads.slice(call * size, (call + 1) * size);
      await this.client.addMany(names[call % names.length] as string, batch, keyOf);
    }
  }

  /** Puts the database into the state that every measurement starts from. */
  async level(): Promise<void> {
    await this.lab.query("vacuum analyze", DATABASE);
    await this.lab.query("checkpoint");
    await resetStatements(this.lab);
  }

  /** Delays all traffic of the workers that start from now on, and gives the measured delay. */
  async delayWorkers(milliseconds: number): Promise<number> {
    this.#relay = await startRelay(this.place, milliseconds);
    return this.#relay.delay;
  }

  /** Starts worker processes, which wait for `begin`. */
  async workers(work: Work, expected: number, processes = 1): Promise<Workers> {
    const { system } = this;
    const place = this.#relay?.place ?? this.place;
    const workers = new Workers(
      Array.from({ length: processes }, (_, index) => {
        const profile = this.#profile(`worker${index + 1}`);
        return { system, place, work, expected, profile, samplesMemory: processes === 1 };
      }),
    );
    this.#workers.push(workers);
    await workers.ready();
    return workers;
  }

  /** Runs work that is measured in this process, under the profiler if that is on. */
  async profiled<T>(work: () => Promise<T>): Promise<T> {
    const path = this.#profile("app");
    const stop = path ? await startProfile(path) : undefined;
    return work().finally(stop);
  }

  /** Runs `work` while another connection holds a snapshot, as a long report or a dump does. */
  underSnapshot<T>(work: () => Promise<T>): Promise<T> {
    return withClient(this.place.postgres, async (client) => {
      await client.query("begin isolation level repeatable read; select from orders limit 1");
      return work();
    });
  }

  async close(): Promise<void> {
    await Promise.all(this.#workers.map((workers) => workers.kill()));
    await this.#relay?.stop();
    await this.client.close?.();
  }

  #profile(role: string): string | undefined {
    const { current, options } = this.lab;
    if (!options.profiles || !isOurs(this.system)) return undefined;
    return join(options.profiles, `${current}.${role}.cpuprofile`);
  }
}
