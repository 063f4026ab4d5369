import type { System } from "./system.js";

const ours = () => import("./drizzle-jobs.js");
const graphile = () => import("./graphile-worker.js");
const boss = () => import("./pg-boss.js");

/** Each loads on demand, so that a worker process holds one library. */
export const SYSTEMS = {
  ours: { label: "drizzle-jobs", load: async () => (await ours()).defaults },
  "ours-silent": { label: "drizzle-jobs (no NOTIFY)", load: async () => (await ours()).silent },
  "ours-linked": { label: "drizzle-jobs (linked)", load: async () => (await ours()).linked },
  graphile: { label: "graphile-worker (defaults)", load: async () => (await graphile()).defaults },
  "graphile-tuned": {
    label: "graphile-worker (tuned)",
    load: async () => (await graphile()).tuned,
  },
  "pg-boss": { label: "pg-boss (defaults)", load: async () => (await boss()).defaults },
  "pg-boss-tuned": { label: "pg-boss (tuned)", load: async () => (await boss()).tuned },
  "pg-boss-single": { label: "pg-boss (one job a batch)", load: async () => (await boss()).single },
  bullmq: { label: "BullMQ on Redis", load: async () => (await import("./bullmq.js")).bullmq },
  "one-row": { label: "One-row loop", load: async () => (await import("./one-row.js")).oneRow },
} satisfies Record<string, { label: string; load(): Promise<System> }>;

export type SystemId = keyof typeof SYSTEMS;

export function isOurs(system: SystemId): boolean {
  return system.startsWith("ours");
}
