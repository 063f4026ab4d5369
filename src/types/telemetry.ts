import type { AttemptOutcome, ErrorRecord } from "../schema/types.js";

/** A trace's headers, such as `traceparent`. They are stored with the job. */
export type TraceContext = Record<string, string>;

/** Hooks around enqueues and attempts. `drizzle-jobs/otel` provides them for OpenTelemetry. */
export interface Telemetry {
  /**
   * Wraps an enqueue, and has to call `insert`. For `enqueueFrom` there is no `count`, and `insert`
   * resolves to the number of jobs.
   */
  enqueue<T extends readonly { id: number }[] | number>(
    jobs: { name: string; count?: number },
    insert: (trace?: TraceContext) => Promise<T>,
  ): Promise<T>;
  /** Called before each run of a handler. */
  startAttempt(job: {
    id: number;
    name: string;
    attempt: number;
    /** Milliseconds from when the job was due to its claim. */
    wait: number;
    trace: TraceContext | undefined;
  }): AttemptTelemetry;
}

export interface AttemptTelemetry {
  /** Calls the handler, in the attempt's context. */
  run<T>(handler: () => T): T;
  /**
   * Called when the run ends. `interrupted` means that the job was cancelled, or that its worker
   * lost the lease or stopped.
   */
  end(
    outcome: "completed" | "snoozed" | "parked" | "restarted" | "interrupted" | AttemptOutcome,
    error?: ErrorRecord,
  ): void;
}
