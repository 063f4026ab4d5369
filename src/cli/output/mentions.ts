import { explainJob, type Mentions } from "../../admin/diagnosis/explain.js";
import { relative } from "../../admin/format.js";
import type { Trace } from "../../admin/index.js";

/** How the sentences of admin/diagnosis/explain.ts mention things in a terminal. */
export function mentions(name: string, now: Date): Mentions<string> {
  return {
    name: `"${name}"`,
    job: (job) => (job.name === name ? `job ${job.id}` : `job ${job.id} (${job.name})`),
    time: (time) => relative(time, now),
  };
}

export function whyItWaits(job: Trace): string[] {
  return explainJob(job, mentions(job.name, job.now)).map((sentence) => sentence.join(""));
}
