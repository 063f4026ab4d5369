import type { ErrorRecord } from "../schema/types.js";

export interface WatchOptions {
  /**
   * Resumes after the chunk with this `cursor`, which may come from a request's `Last-Event-ID`.
   */
  after?: string | null | undefined;
  /** Ends the watch, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

/**
 * What a job is doing. `until` is the time at which its delay or wait ends, if there is such a
 * time.
 */
export type WatchedStatus<Output = unknown> =
  | { status: "running" | "cancelled" }
  | { status: "queued" | "retrying" | "sleeping" | "waitingForChildren"; until: Date | undefined }
  | { status: "waitingForMessage"; messages: string[]; until: Date | undefined }
  | { status: "completed"; result: Output }
  | { status: "failed"; error: ErrorRecord | undefined };

export type WatchEvent<Output = unknown, Chunk = unknown> =
  | ({ type: "status" } & WatchedStatus<Output>)
  | { type: "progress"; value: unknown }
  | { type: "chunk"; step: string; value: Chunk; cursor: string }
  /** The stream step has started again, so discard the chunks that it has sent so far. */
  | { type: "reset"; step: string };
