import { drain } from "../lab/drain.js";
import { backlog, type Fixture, finished, future } from "../lab/fixtures.js";
import type { Lab } from "../lab/lab.js";
import { withRun } from "../lab/run.js";
import { JOBS_A_SECOND, ours, ratio, type Scenario } from "./scenario.js";

const TABLES = [
  { fixture: finished, label: "5 million finished" },
  { fixture: future, label: "1 million future" },
  { fixture: backlog, label: "1 million of another name" },
];

const measure = (fixture?: Fixture) => (lab: Lab) =>
  withRun(lab, "ours", { fixture }, async (run) => {
    const jobs = lab.scaled(100_000);
    await run.enqueue(run.payloads(jobs));
    return (await drain(run, { jobs, concurrency: 24 })).metrics;
  });

export const bigTables: Scenario = {
  id: "big-tables",
  title: "Drain 100,000 beside millions of other jobs",
  detail: "Concurrency 24. Finished and future jobs have the name that is drained.",
  units: JOBS_A_SECOND,
  contenders: [
    ours("empty", "Empty table", measure()),
    ...TABLES.map(({ fixture, label }) => ours(fixture.name, label, measure(fixture))),
  ],
  summary: (median) =>
    TABLES.flatMap(({ fixture, label }) =>
      ratio(median(fixture.name) / median("empty"), `the empty rate, beside ${label}`),
    ),
};
