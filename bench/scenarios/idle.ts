import { setTimeout as sleep } from "node:timers/promises";
import { now } from "../lab/numbers.js";
import { withRun } from "../lab/run.js";
import { COUNTED, countStatements, resetStatements } from "../lab/statements.js";
import { each, type Scenario } from "./scenario.js";

const names = Array.from({ length: 100 }, (_, index) => `name-${index}`);

export const idle: Scenario = {
  id: "idle",
  title: "An idle worker with 100 names",
  detail: "Statements that PostgreSQL counts in 10 s, from 3 s after the start.",
  units: { statements: "statements/s" },
  contenders: each(["ours"], (lab, system) =>
    withRun(lab, system, { names, settings: COUNTED }, async (run) => {
      const workers = await run.workers({ concurrency: 24 }, 0);
      await run.level();
      workers.begin();
      await sleep(3000);

      await resetStatements(lab);
      const start = now();
      await sleep(lab.scaled(10_000));
      const statements = ((await countStatements(lab)) / (now() - start)) * 1000;
      await workers.finish();
      return { statements };
    }),
  ),
};
