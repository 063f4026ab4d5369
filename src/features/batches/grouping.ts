// Decides which jobs go into which batch. It has no side effects.

/** The options of `handleBatch`, checked. `wait` is milliseconds. */
export interface Batching {
  size: number;
  wait: number;
  keyOf: ((payload: unknown) => string) | undefined;
}

/** What has to be known of a job to batch it. */
export interface Candidate {
  id: number;
  /** The key that `by` gives, or "" without `by`. It is undefined if the payload gives no key, and the job then runs alone. */
  key: string | undefined;
  /** The largest batch that the job may run in, if an earlier throw or crash has set a limit. */
  limit: number | null;
  bytes: number;
  /** How many milliseconds it has been due. */
  waited: number;
}

export interface Group {
  ids: number[];
  bytes: number;
  /** True if it can take no more jobs. */
  full: boolean;
  /** True if its jobs have run before, in a batch that threw, crashed or lost a job. Such a batch does not wait to fill. */
  ranBefore: boolean;
  /** The longest wait among its jobs. */
  waited: number;
}

/** The most bytes of payloads in one batch. A single payload that is larger runs alone. */
export const MAX_BATCH_BYTES = 8 * 2 ** 20;
/** A batch that throws is split into this many parts. With halves, a job in a batch of 500 could time out nine times before it ran alone. */
const PARTS = 8;

/** Forms batches, in the order of their first jobs. */
export function group(candidates: Candidate[], size: number): Group[] {
  const groups: Group[] = [];
  const open = new Map<string, Group>();
  for (const { id, key, limit, bytes, waited } of candidates) {
    const kind = limit === null ? `:${key}` : `${limit}:${key}`;
    let batch = key === undefined ? undefined : open.get(kind);
    if (batch && batch.bytes + bytes > MAX_BATCH_BYTES) batch.full = true;
    if (!batch || batch.full) {
      batch = { ids: [], bytes: 0, full: false, ranBefore: limit !== null, waited };
      groups.push(batch);
      if (key !== undefined) open.set(kind, batch);
    }
    batch.ids.push(id);
    batch.bytes += bytes;
    batch.waited = Math.max(batch.waited, waited);
    batch.full = key === undefined || batch.ids.length >= Math.min(size, limit ?? size);
  }
  return groups;
}

/** The size of the parts into which a failed batch of this size is split. */
export function smallerThan(size: number): number {
  return Math.ceil(size / PARTS);
}
