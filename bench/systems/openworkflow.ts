import { sql } from "drizzle-orm";
import { OpenWorkflow } from "openworkflow";
import { BackendPostgres } from "openworkflow/postgres";
import { count } from "./database.js";
import { roundTrips } from "./round-trips.js";
import { runSteps } from "./steps.js";
import type { Payload, System } from "./system.js";

/** Its worker sleeps for 50 ms or more whenever it finds every slot taken, so it needs many. */
export const openWorkflow = (concurrency: number): System => ({
  async client({ postgres }, db) {
    const backend = await BackendPostgres.connect(postgres);
    const app = new OpenWorkflow({ backend });
    const add = (name: string, payload: Payload) => app.runWorkflow({ name }, payload);
    return {
      add,
      addMany: (name, payloads) => Promise.all(payloads.map((payload) => add(name, payload))),
      active: () =>
        count(
          db,
          sql`openworkflow.workflow_runs where status = 'running' and workflow_name <> 'child'`,
        ),
      remaining: () =>
        count(
          db,
          sql`openworkflow.workflow_runs where status <> 'completed' and workflow_name <> 'child'`,
        ),
      checkpoints: () => count(db, sql`openworkflow.step_attempts where status = 'completed'`),
      close: () => backend.stop(),
    };
  },

  async worker({ postgres, names }, { steps, waits }, handle) {
    const backend = await BackendPostgres.connect(postgres, { runMigrations: false });
    const app = new OpenWorkflow({ backend });
    const child = app.defineWorkflow<number, number>({ name: "child" }, ({ input }) => input + 1);
    for (const name of names) {
      app.defineWorkflow<Payload, void>({ name }, async ({ input, step }) => {
        if (steps) await runSteps(steps, (name, work) => step.run({ name }, work));
        if (waits) {
          const signal = `answer:${input.n}`;
          await roundTrips(
            input,
            {
              sleep: (ms) => step.sleep("pause", `${ms}ms`),
              step: (work) => step.run({ name: "ask" }, work),
              receive: async () => (await step.waitForSignal<number>({ signal }))?.data,
              call: (n) => step.runWorkflow(child.workflow.spec, n),
            },
            async (data) => (await app.sendSignal({ signal, data })).workflowRunIds.length,
          );
        }
        await handle(input);
      });
    }
    const worker = app.newWorker({ concurrency });
    return () => worker.start();
  },
});
