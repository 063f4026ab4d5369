import type { Spec } from "../core/spec.js";
import type { Handler } from "../types/worker.js";
import { Backlog } from "./backlog.js";
import type { HeldJob } from "./held-job.js";

/** What `worker.handle` was given. */
export interface Registration {
  spec: Spec;
  handler: Handler;
  concurrency: number;
}

/** A worker's state for one name. */
export class Lane {
  readonly spec: Spec;
  readonly handler: Handler;
  readonly concurrency: number;
  readonly backlog = new Backlog();

  /** Jobs that are claimed and wait for a slot, the next one last. */
  queued: HeldJob[] = [];
  running = 0;
  /** Running jobs that have proved slow, whatever the name's usual pace. */
  lingering = 0;
  /** Held jobs that have a `fifoKey`. Each may be followed by another as soon as it ends. */
  keyed = 0;

  /** The recent run time of one job, in milliseconds. */
  pace = Number.POSITIVE_INFINITY;
  /** The recent size of one payload, in characters. */
  payloadSize = 0;
  /** How many jobs the next claim may take beyond its slots. It grows while claims are full. */
  window = 0;
  /** When the last claim was sent, if it took every job that was due. */
  emptiedAt = Number.NEGATIVE_INFINITY;

  /** When the name last had a claim and a slot, as counts. The longest wait wins a tie. */
  claimTurn = 0;
  startTurn = 0;

  constructor({ spec, handler, concurrency }: Registration) {
    this.spec = spec;
    this.handler = handler;
    this.concurrency = concurrency;
  }

  ran(ms: number): void {
    this.pace = Number.isFinite(this.pace) ? this.pace + (ms - this.pace) / 16 : ms;
  }
}
