// Parsing and planning are half of an enqueue's time in Postgres, and a named statement skips
// both. But one that is missing from its session would fail the app's transaction. So a name is
// used only on a connection that is known to have no pooler, and only while no one drops names.
import type { EventEmitter } from "node:events";
import { isObject } from "../../options.js";

interface Client {
  /** The backend's pid as the server gave it at login. A pooler makes one up. */
  processID: number;
  connection?: EventEmitter;
}

/** Statements differ by the options that an enqueue uses, and each stays in its session. */
const MAX_NAMES = 50;
const NO_SUCH_NAME = "26000";
const NAME_TAKEN = "42P05";

const names = new Map<string, string>();
/** Another copy of the library may share the app's connections. */
const prefix = `drizzle_jobs_${Math.random().toString(36).slice(2, 10)}`;
/** For a client or a pool: the client that it last ran a query on. */
const lastClient = new WeakMap<object, Client | undefined>();
const direct = new WeakSet<object>();
let namesGetLost = false;

/** Call it before each statement on `source`, which may be any driver's client or pool. */
export function takesNames(source: unknown): boolean {
  if (!isObject(source)) return false;
  if (!lastClient.has(source)) watch(source);
  return !namesGetLost && direct.has(source);
}

/** Tells it which backend has just answered on `source`. */
export function sawBackend(source: unknown, pid: number | undefined): void {
  if (isObject(source) && pid && lastClient.get(source)?.processID === pid) direct.add(source);
}

/** True if this SQLSTATE shows that names are unsafe after all. None is used from then on. */
export function lostName(state: string | undefined): boolean {
  const lost = state === NO_SUCH_NAME || state === NAME_TAKEN;
  namesGetLost ||= lost;
  return lost;
}

export function nameOf(text: string): string | undefined {
  if (!names.has(text) && names.size < MAX_NAMES) names.set(text, `${prefix}_${names.size}`);
  return names.get(text);
}

function watch(source: object): void {
  const { connection } = source as Client;
  const isClient = "processID" in source && typeof connection?.on === "function";
  lastClient.set(source, isClient ? (source as Client) : undefined);
  if (isClient) {
    connection.on("commandComplete", ({ text }: { text: string }) => {
      namesGetLost ||= text.startsWith("DISCARD ALL") || text.startsWith("DEALLOCATE");
    });
  } else if ("totalCount" in source) {
    (source as unknown as EventEmitter).on("acquire", (client: Client) => {
      if (!lastClient.has(client)) watch(client);
      lastClient.set(source, lastClient.get(client));
    });
  }
}
