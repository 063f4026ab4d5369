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

/** What is known of a client, or of a pool by its clients. */
interface Source {
  /** The `processID` of the client, or of the last one that the pool handed out. */
  loginPid: number | undefined;
  direct: boolean;
}

/** Statements differ by the options that an enqueue uses, and each stays in its session. */
const MAX_NAMES = 50;
/** The SQLSTATEs for a name that the session lacks, and for one that it has already. */
export const NAME_ERRORS: readonly string[] = ["26000", "42P05"];

const names = new Map<string, string>();
/** Another copy of the library may share the app's connections. */
const prefix = `drizzle_jobs_${Math.random().toString(36).slice(2, 10)}`;
const sources = new WeakMap<object, Source>();
let stopped = false;

/** Keeps an eye on a client or a pool from now on. Any other driver's never becomes `direct`. */
export function watch(client: unknown): Source {
  const known = isObject(client) && sources.get(client);
  if (known) return known;
  const source: Source = { loginPid: undefined, direct: false };
  if (!isObject(client)) return source;
  sources.set(client, source);

  const { processID, connection } = client as unknown as Client;
  if (processID && typeof connection?.on === "function") {
    source.loginPid = processID;
    connection.on("commandComplete", ({ text }: { text: string }) => {
      if (text.startsWith("DISCARD ALL") || text.startsWith("DEALLOCATE")) stopNaming();
    });
  } else if ("totalCount" in client) {
    (client as unknown as EventEmitter).on("acquire", (acquired) => {
      source.loginPid = watch(acquired).loginPid;
    });
  }
  return source;
}

export function mayName(source: Source): boolean {
  return source.direct && !stopped;
}

/** For the rest of this process's life. */
export function stopNaming(): void {
  stopped = true;
}

export function nameOf(text: string): string | undefined {
  if (!names.has(text) && names.size < MAX_NAMES) names.set(text, `${prefix}_${names.size}`);
  return names.get(text);
}
