import type { AppDatabase, Database } from "./database.js";

export interface Payload {
  /** The job's number within its run, from 0. */
  n: number;
  orderId: number;
  /** When it was enqueued, in rows that measure the wait. */
  sentAt?: number;
  padding?: string;
  /** Whose job it is, among jobs of the kind "tenants". */
  tenant?: string;
}

/**
 * What a system must know of its jobs before it takes any. "limited" jobs are under a concurrency
 * limit and a rate of `UNREACHED`, and each of the "tenants" may run `TENANT_SLOTS` jobs at once.
 * Of "scarce" jobs, all workers together may run `SCARCE_SLOTS` at once.
 */
export type Kind = "plain" | "fifo" | "unique" | "limited" | "scarce" | "tenants";

export const UNREACHED = 1_000_000;
export const TENANT_SLOTS = 2;
export const SCARCE_SLOTS = 20;

/** The loopback ports of a system with a server of its own, which calls its worker. */
export interface ServerPorts {
  ingress: number;
  admin: number;
  /** Where the worker listens. */
  worker: number;
  /** Where the server calls it: the same port, or a relay's. */
  toWorker: number;
}

export interface OwnServer {
  ports: ServerPorts;
  stop(): Promise<void>;
}

/** Where a run's jobs live, and what kind they are. */
export interface Place {
  postgres: string;
  redisPort: number;
  server: ServerPorts | undefined;
  names: string[];
  kind: Kind;
}

/** What a worker process is to do. */
export interface Work {
  concurrency: number;
  /** Milliseconds that a handler waits. Without it, handlers are empty. */
  sleep?: number;
  /** Jobs update their orders in the transaction that completes them: each its own, or all in one. */
  write?: Write;
  /** This many jobs share a transaction. drizzle-jobs then keeps its default concurrency. */
  batch?: number;
  /** Each job is a series of checkpointed steps. */
  steps?: Steps;
  /** Each job sleeps, waits for a message, and calls a child. */
  waits?: boolean;
  /** Each job reports its progress once, and waits until that is stored. */
  progress?: boolean;
  /** Each job streams this many chunks, at `CHUNKS_A_SECOND`. */
  chunks?: number;
  /** The Node binary to run on, if not the benchmark's own. */
  node?: string | undefined;
  /** The first job never ends, and stays taken after this process has gone. */
  hold?: boolean;
}

export type Write = "each" | "one";

export interface Steps {
  count: number;
  /** The size of the random text that a step gives. Without it, a step gives its number. */
  bytes?: number;
}

export type Handle = (payload: Payload) => Promise<void> | undefined;
export type Transaction = Parameters<Parameters<AppDatabase["transaction"]>[0]>[0];

export interface Client {
  /** The app's database, for a system that chooses the app's driver. */
  db?: AppDatabase;
  add(name: string, payload: Payload, uniqueKey?: string): Promise<unknown>;
  addMany(
    name: string,
    payloads: Payload[],
    keyOf?: (payload: Payload) => string,
  ): Promise<unknown>;
  /** Enqueues inside the app's transaction, for systems that can. */
  addIn?(tx: Transaction, name: string, payload: Payload): Promise<unknown>;
  /** Enqueues jobs that each wait for the one before, for systems that can. */
  addChain?(name: string, payloads: Payload[]): Promise<unknown>;
  /** How many jobs workers have taken and not yet stored as completed. */
  active(): Promise<number>;
  /** How many jobs are not completed. */
  remaining(): Promise<number>;
  /** How many steps are stored. */
  checkpoints?(): Promise<number>;
  /** How many jobs have their progress stored. */
  progressed?(): Promise<number>;
  close?(): Promise<void>;
}

export interface System {
  /** Starts a new server for one run, for a system that keeps its jobs in its own. */
  server?(): Promise<OwnServer>;
  /** Creates what the system needs in the store, and connects as an app that enqueues. */
  client(place: Place, db: Database): Promise<Client>;
  /** Does all that can be done before the clock starts, and gives the call that begins work. */
  worker(place: Place, work: Work, handle: Handle): Promise<() => Promise<unknown>>;
}
