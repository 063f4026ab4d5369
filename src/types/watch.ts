import type { ErrorRecord } from "../schema/types.js";

export interface WatchOptions {
  /** A chunk's `cursor`, such as a request's `Last-Event-ID`. Only later chunks are given. */
  after?: string | null | undefined;
  /** Ends the watch, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** What a job is doing. `until` is when that ends by the clock, if it does. */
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
  /** The stream has started again, so its chunks so far no longer count. */
  | { type: "reset"; step: string };
