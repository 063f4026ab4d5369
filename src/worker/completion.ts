import type { HeldJob } from "./held-job.js";
import type { Host, WorkerFeature } from "./seams.js";

/** The completion of a feature that has more to do for one of these jobs, if there is one. */
export function specialCompletion(
  tables: Host["tables"],
  jobs: HeldJob[],
): WorkerFeature["completion"] {
  return tables.features.find(
    ({ completion }) => completion && jobs.some(({ row }) => completion.applies(row)),
  )?.completion;
}
