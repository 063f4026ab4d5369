// Which jobs go into which batch. This file only decides, and touches nothing.

/** The options of `handleBatch`, checked. `wait` is milliseconds. */
export interface Batching {
  size: number;
  wait: number;
  keyOf: ((payload: unknown) => string) | undefined;
}

/** What has to be known of a job to batch it. */
export interface Candidate {
  id: number;
  /** Its key, or "" with no `by`. Undefined if its payload gives none, so that it runs alone. */
  key: string | undefined;
  /** The largest batch that it may run in, if a throw or a crash has set one. */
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
  /** True if its jobs have run before, in a batch that threw, crashed or lost a job. They wait no more. */
  cameBack: boolean;
  /** The longest wait among its jobs. */
  waited: number;
}

/** The payloads of one batch, unless a single one is larger. */
export const MAX_BATCH_BYTES = 8 * 2 ** 20;
/** A batch that throws comes back in this many parts. With halves, a timeout could come nine times. */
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
      batch = { ids: [], bytes: 0, full: false, cameBack: limit !== null, waited };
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

/** The limit for the jobs of a batch of this many that has thrown. */
export function smallerThan(size: number): number {
  return Math.ceil(size / PARTS);
}
