import type { RelatedJob } from "./lists.js";

/** What is known of the workers that handle a name. */
export interface Workers {
  /** `busy` ones are at work on other jobs. `free` ones have a slot, and should claim at any moment. */
  state: "none" | "busy" | "free";
  /** How many are running. A drain and an app's own loop are not counted, though they set `state`. */
  count: number;
  lastSeenAt: Date | null;
  /** The jobs that they hold, by name, the most first. */
  inHand: { name: string; count: number }[];
}

/** Why a job is not running. An `until` that is null means no set end. */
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
