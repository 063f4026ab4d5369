// `definition.watch`: a job's status, progress and stream chunks, from any process.
//
// A watch only polls, so it works on any driver and behind any pooler, and row security applies as
// to any select. This file turns each poll's answer into events. reader.ts lets all the watchers of
// one `db` share a statement, which is in read.ts.

import type { Feature, Spec } from "../../core/hooks.js";
import { readResult } from "../../core/settle/outcomes.js";
import { checkHandle, type Handle } from "../../db/handle.js";
import { Cutoff } from "../../db/transactions/cutoff.js";
import { JobsError } from "../../errors.js";
import { checkKeys, checkSignal, invalid, wholeNumber } from "../../options.js";
import { readValue } from "../../payloads/validate.js";
import { isFinished } from "../../schema/types.js";
import type { WatchEvent, WatchedStatus, WatchOptions } from "../../types/watch.js";
import { PAGE, type Seen } from "./read.js";
import { readerFor } from "./reader.js";

export const watching: Feature = {
  // The chunks' type is whatever the caller declares. Nothing validates it.
  methods: (spec) => ({ watch: (db, id, options) => watch(spec, db, id, options) as never }),
};

function watch(
  spec: Spec,
  db: Handle,
  id: number,
  options: WatchOptions = {},
): AsyncIterableIterator<WatchEvent> {
  const where = `watch of "${spec.name}"`;
  checkHandle(where, db);
  wholeNumber(`${where}: the id`, id, 1, Number.MAX_SAFE_INTEGER);
  checkKeys(where, options, ["after", "signal"]);
  const { signal } = options;
  checkSignal(`${where}: signal`, signal);

  const over = new Cutoff();
  const events = eventsOf(spec, db, id, positionOf(where, options.after), over, signal);
  // A generator handles `return` only after its next event, which a parked job may not have for
  // weeks. So this wrapper first aborts the wait.
  const iterator: AsyncIterableIterator<WatchEvent> = {
    next: () => events.next(),
    return() {
      over.abort(CLOSED);
      return events.return(undefined);
    },
    [Symbol.asyncIterator]: () => iterator,
  };
  return iterator;
}

const CLOSED = Symbol("closed");

/** Reads the `after` option. A request with no `Last-Event-ID` gives null or an empty string. */
function positionOf(where: string, cursor: unknown): number | undefined {
  const text = typeof cursor === "string" ? cursor.trim() : cursor;
  if (text === undefined || text === null || text === "") return undefined;
  if (typeof text === "string" && /^\d{1,15}$/.test(text)) return Number(text);
  throw invalid(`${where}: after`, "the cursor of a chunk", cursor);
}

async function* eventsOf(
  spec: Spec,
  db: Handle,
  id: number,
  start: number | undefined,
  over: Cutoff,
  signal: AbortSignal | undefined,
): AsyncGenerator<WatchEvent, undefined> {
  const reader = readerFor(db, spec.tables);
  /** The streams from which the consumer may have had chunks. Only those need a `reset` event. */
  const begun = new Set<string>();
  let after = start;
  let [lastStatus, lastProgress] = ["", null as string | null];
  let newsAt = performance.now();

  const abort = (): void => over.abort(signal?.reason);
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    for (let quietFor = 0; ; quietFor = performance.now() - newsAt) {
      const seen = await reader.read({ id, after, progress: lastProgress }, quietFor, over);
      if (seen?.name !== spec.name)
        throw new JobsError("UNKNOWN_JOB", `Job ${id} ("${spec.name}") does not exist.`);

      const events: WatchEvent[] = [];
      for (const [position, step, json] of seen.chunks) {
        if (json !== null)
          events.push({ type: "chunk", step, value: JSON.parse(json), cursor: `${position}` });
        else if (start !== undefined || begun.has(step)) events.push({ type: "reset", step });
        begun.add(step);
      }
      after = seen.chunks.at(-1)?.[0] ?? after ?? seen.chunksAfter;
      if (seen.progress !== null)
        events.push({ type: "progress", value: readValue("progress", seen.progress) });
      lastProgress = seen.progressHash;

      // The status `running` goes before the chunks, and every other status after them. So while a
      // full page shows that more chunks may follow, no status is reported.
      const isWhole = seen.chunks.length < PAGE;
      const status = isWhole && (await statusOf(spec, seen));
      const key = status ? JSON.stringify({ ...status, result: 0 }) : lastStatus;
      if (status && key !== lastStatus)
        events.splice(status.status === "running" ? 0 : events.length, 0, {
          type: "status",
          ...status,
        });
      lastStatus = key;

      for (const event of events) {
        over.throwIfAborted();
        yield event;
      }
      if (isWhole && isFinished(seen.status)) return;
      if (events.length > 0) newsAt = performance.now();
    }
  } catch (error) {
    if (error !== CLOSED) throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

async function statusOf(spec: Spec, seen: Seen): Promise<WatchedStatus> {
  const { status, parked, delayedBy } = seen;
  if (status === "processing") return { status: "running" };
  if (status === "cancelled") return { status };
  if (status === "completed") return { status, result: await readResult(spec, seen.result) };
  if (status === "failed") return { status, error: seen.error ?? undefined };

  const until = seen.until === null ? undefined : new Date(seen.until);
  if (parked?.messages) return { status: "waitingForMessage", messages: parked.messages, until };
  if (parked?.calls) return { status: "waitingForChildren", until };
  if (parked?.retrying || delayedBy === "failure") return { status: "retrying", until };
  return { status: parked || delayedBy === "snooze" ? "sleeping" : "queued", until };
}
