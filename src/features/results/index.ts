// `waitFor`: a job's progress and result, from any process.
import type { Spec, TablesAndFeatures } from "../../core/seams.js";
import { calledFrom } from "../../worker/running/called-from.js";
import type { Host, WorkerFeature } from "../../worker/seams.js";
import { waitFor } from "./wait-for.js";

/** The queue's latest worker in this process, and the names that it has been warned about. */
const workers = new WeakMap<TablesAndFeatures, { reporter: Host["reporter"]; warned: Set<Spec> }>();

export const results: WorkerFeature = {
  methods: (spec) => ({
    waitFor(db, id, options) {
      warnInHandler(spec);
      return waitFor(spec, db, id, options);
    },
  }),
  services({ tables, reporter }) {
    workers.set(tables, { reporter, warned: new Set() });
    return [];
  },
};

function warnInHandler(spec: Spec): void {
  const { name, tables } = spec;
  const worker = workers.get(tables);
  if (!worker || worker.warned.has(spec)) return;
  // The trace from a step's callback, or from that of `job.complete`, may not reach the handler.
  if (!calledFrom("awaitJobHandler", "awaitJobBranch", "awaitJobStep", "awaitJobCompletion"))
    return;
  worker.warned.add(spec);
  const text = `A handler holds its slot while it calls waitFor of "${name}", and enough of them leave that job none. Use job.call() in worker.handle(), which frees the slot`;
  worker.reporter.log("warn", text, { name });
}
