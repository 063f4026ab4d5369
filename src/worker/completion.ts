import { type Completion, complete, type Write } from "../core/settle.js";
import type { HeldJob } from "./held-job.js";
import type { Host, WorkerFeature } from "./seams.js";

/** The completion of the feature that has more to do for this job, if one has. */
export function specialCompletion(
  tables: Host["tables"],
  job: HeldJob,
): WorkerFeature["completion"] {
  const features: readonly WorkerFeature[] = tables.features;
  return features.find((feature) => feature.completion?.applies(job.row))?.completion;
}

/** The statement that completes these jobs. */
export function completionFor(tables: Host["tables"], jobs: HeldJob[]): Write<Completion> {
  for (const job of jobs) {
    const special = specialCompletion(tables, job);
    if (special) return special.write;
  }
  return complete;
}
