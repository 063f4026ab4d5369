import type { System } from "./system.js";

const ours = () => import("./drizzle-jobs.js");
const graphile = () => import("./graphile-worker.js");
const boss = () => import("./pg-boss.js");
const dbos = async (loops: number) => (await import("./dbos.js")).dbos(loops);
const workflows = async (slots: number) => (await import("./openworkflow.js")).openWorkflow(slots);

/** Each loads on demand, so that a worker process holds one library. */
export const SYSTEMS = {
  ours: { label: "drizzle-jobs", load: async () => (await ours()).defaults },
  "ours-silent": { label: "drizzle-jobs (no NOTIFY)", load: async () => (await ours()).silent },
  "ours-linked": { label: "drizzle-jobs (linked)", load: async () => (await ours()).linked },
  "ours-validated": {
    label: "drizzle-jobs (linked, zod)",
    load: async () => (await ours()).validated(),
  },
  "ours-postgres-js": {
    label: "drizzle-jobs (linked, zod, postgres.js)",
    load: async () => (await ours()).validated((await import("./postgres-js.js")).postgresJs),
  },
  graphile: { label: "graphile-worker (defaults)", load: async () => (await graphile()).defaults },
  "graphile-tuned": {
    label: "graphile-worker (tuned)",
    load: async () => (await graphile()).tuned,
  },
  "pg-boss": { label: "pg-boss (defaults)", load: async () => (await boss()).defaults },
  "pg-boss-tuned": { label: "pg-boss (tuned)", load: async () => (await boss()).tuned },
  "pg-boss-single": { label: "pg-boss (one job a batch)", load: async () => (await boss()).single },
  "pg-boss-slots": { label: "pg-boss (24 in hand)", load: async () => (await boss()).slots },
  "pg-boss-1000": { label: "pg-boss (1,000 in hand)", load: async () => (await boss()).thousand },
  bullmq: { label: "BullMQ on Redis", load: async () => (await import("./bullmq.js")).bullmq },
  dbos: { label: "DBOS Transact", load: () => dbos(100) },
  "dbos-1000": { label: "DBOS Transact (1,000 at once)", load: () => dbos(1000) },
  "openworkflow-100": { label: "OpenWorkflow (100 slots)", load: () => workflows(100) },
  restate: { label: "Restate", load: async () => (await import("./restate.js")).restate },
  "no-job": { label: "Drizzle with no job", load: async () => (await import("./no-job.js")).noJob },
  "one-row": { label: "One-row loop", load: async () => (await import("./one-row.js")).oneRow },
} satisfies Record<string, { label: string; load(): Promise<System> }>;

export type SystemId = keyof typeof SYSTEMS;

export function isOurs(system: SystemId): boolean {
  return system.startsWith("ours");
}
