// Generated workflows do what an uninterrupted run could have done. test/model/workflows has the oracle.
import { readCases } from "../../model/workflows/facts.js";
import { handlePrograms } from "../../model/workflows/handler.js";
import { enqueueProgram } from "../../model/workflows/jobs.js";
import { judge } from "../../model/workflows/oracle.js";
import { generate } from "../../model/workflows/program.js";
import { RECORDS } from "../../model/workflows/records.js";
import type { Workload } from "../workload.js";

export const workload: Workload = {
  weight: 1,
  // The oracle says which of them may have failed.
  mayEndUndone: ["program", "program-child"],
  // Such a child only ever loses a `job.race`. It is rightly left if its job fails or abandons that race undecided,
  // and the oracle reports one that outlives a lost branch.
  neverDue: "name = 'program-child' and run_at > now() + interval '1 hour'",
  setup: RECORDS,

  // One program is about as much work as ten other jobs.
  async produce(tx, { id, size }, random) {
    const count = Math.ceil(size / 10);
    for (let place = 0; place < count; place++) {
      const program = generate(random.stream(place));
      await enqueueProgram(tx, { program, seed: `transaction ${id}` }, random);
    }
    return count;
  },

  handle: (worker, db) => handlePrograms(worker, db),
  breaches: () => ({}),
  audit: async (db) => ({
    "breaches of the workflow guarantee": (await readCases(db)).flatMap((job) =>
      judge(job, "at any moment"),
    ),
  }),
};
