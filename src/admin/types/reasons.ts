import type { RelatedJob } from "./lists.js";

/** What is known of the workers that handle a name. */
export interface Workers {
  /**
   * `busy` workers are occupied with other jobs. `free` workers have a slot, and should claim at
   * any moment.
   */
  state: "none" | "busy" | "free";
  /**
   * How many workers are running. A drain or a manual claim loop is not counted, though it affects
   * `state`.
   */
  count: number;
  lastSeenAt: Date | null;
  /** How many jobs of each name those workers have claimed, largest count first. */
  inHand: { name: string; count: number }[];
}

/** Why a job is not running. If `until` is null, the wait has no set end. */
export type WaitReason =
  | { kind: "delay" | "backoff" | "snooze" | "sleep"; until: Date }
  | { kind: "message"; messages: string[]; until: Date | null }
  | { kind: "children"; steps: string[] }
  | { kind: "paused" | "keyPaused"; until: Date | null }
  | { kind: "parent" | "fifoKey" | "blocked"; job: RelatedJob }
  | {
      kind: "limit" | "keyLimit";
      limit: "concurrency" | "rate";
      max: number;
      /** A rate's period, in milliseconds. */
      per?: number | undefined;
      /** When a rate next lets a job through. */
      until: Date | null;
      group?: string;
    }
  | ({ kind: "worker"; defined: boolean } & Workers);
