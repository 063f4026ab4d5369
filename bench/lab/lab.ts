import { availableParallelism, cpus, machine, totalmem, type } from "node:os";
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate } from "drizzle-orm/node-postgres/migrator";
import { migrationsFolder, withClient } from "../../test/support/databases.js";
import { PostgresServer } from "../../test/support/postgres-server.js";
import { type Fixture, ORDERS } from "./fixtures.js";
import type { NodeBinary } from "./node-binary.js";
import { type RedisServer, startRedis } from "./redis-server.js";

const SETTINGS = {
  fsync: "on",
  shared_buffers: "512MB",
  // Sixteen worker processes each have a pool of ten and a connection of their own.
  max_connections: 300,
  // Each run starts from its own vacuum and checkpoint, and none falls into a run by chance.
  autovacuum: "off",
  max_wal_size: "16GB",
  checkpoint_timeout: "1h",
  // It counts nothing until a run asks for it.
  shared_preload_libraries: "pg_stat_statements",
  "pg_stat_statements.track": "none",
  "pg_stat_statements.track_planning": "on",
};

export interface LabOptions {
  /** Multiplies every job count and duration. */
  scale: number;
  /** The folder for CPU profiles of drizzle-jobs, if they are wanted. */
  profiles: string | undefined;
  /** A Node 24 binary, for the row whose workers run on it. */
  node24: NodeBinary | undefined;
}

/** The servers, and the databases that runs are copied from. */
export class Lab {
  readonly #loaded = new Set<string>();
  /** The run in progress, which names its profile. */
  current = "";

  private constructor(
    readonly options: LabOptions,
    readonly postgres: PostgresServer,
    readonly redis: RedisServer,
  ) {}

  static async start(options: LabOptions): Promise<Lab> {
    const redis = await startRedis();
    try {
      return new Lab(options, await PostgresServer.create(SETTINGS), redis);
    } catch (error) {
      await redis.stop();
      throw error;
    }
  }

  async stop(): Promise<void> {
    await Promise.all([this.postgres.remove(), this.redis.stop()]);
  }

  scaled(size: number): number {
    return Math.ceil(size * this.options.scale);
  }

  async query(text: string, database?: string) {
    const result = await withClient(this.postgres.url(database), (client) => client.query(text));
    return result.rows;
  }

  /** Makes `name` a copy of the shop, with the fixture's jobs if one is given. */
  async copy(name: string, fixture?: Fixture): Promise<void> {
    const template = await (fixture ? this.#withJobs(fixture) : this.#shop());
    await this.query(`create database ${name} template ${template} strategy file_copy`);
  }

  /** How many bytes of WAL the server has written so far. */
  async walBytes(): Promise<number> {
    const [{ bytes }] = await this.query("select pg_current_wal_insert_lsn() - '0/0' as bytes");
    return Number(bytes);
  }

  async describe(workers?: NodeBinary): Promise<string> {
    const [{ server_version }] = await this.query("show server_version");
    const model = cpus()[0]?.model.replace(/^unknown$/, "");
    return [
      `${availableParallelism()} ${machine()} cores${model ? ` (${model})` : ""}`,
      `${Math.round(totalmem() / 2 ** 30)} GB of memory`,
      type(),
      workers ? `Node ${workers.version} for workers` : `Node ${process.versions.node}`,
      `PostgreSQL ${server_version.split(" ")[0]}`,
      `Redis ${this.redis.version}`,
    ].join(", ");
  }

  #shop(): Promise<string> {
    const name = "shop";
    return this.#once(name, async () => {
      await this.query("create extension if not exists pg_stat_statements");
      await this.query(`create database ${name}`);
      await withClient(this.postgres.url(name), (client) =>
        migrate(drizzle(client), { migrationsFolder }),
      );
      await this.query(
        `insert into orders (customer, total_cents)
         select 'customer ' || n, 0 from generate_series(1, ${this.scaled(ORDERS)}) as n`,
        name,
      );
    });
  }

  #withJobs(fixture: Fixture): Promise<string> {
    return this.#once(fixture.name, async () => {
      console.error(`  loading the table "${fixture.name}"`);
      await this.copy(fixture.name);
      // Replica mode skips the foreign-key checks, which are most of the time that a load takes.
      const insert = fixture.insert(this.scaled(fixture.jobs), this.scaled(ORDERS));
      await this.query(`set session_replication_role = replica; ${insert}`, fixture.name);
    });
  }

  async #once(database: string, load: () => Promise<void>): Promise<string> {
    if (!this.#loaded.has(database)) {
      await load();
      await this.query("vacuum (freeze, analyze)", database);
      this.#loaded.add(database);
    }
    return database;
  }
}
