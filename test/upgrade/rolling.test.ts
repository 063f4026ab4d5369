// A rolling deploy from 0.2.0, in real processes, on the migrated schema and under a stream of workflows.
import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { jobMessages, jobs } from "../../examples/shop/schema.js";
import { eventually } from "../support/events.js";
import { launch } from "../support/processes.js";
import { allJobs, range } from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";
import { buildRelease } from "./releases.js";

const PROGRAM = new URL("programs/deployed.ts", import.meta.url);
/** How many workflows are under way at once, and how many begin in each phase of the deploy. */
const AT_ONCE = 12;
const EACH_PHASE = 40;
const SLOTS = 4;
const STEPS = ["first", "after note 1", "after note 2", "after note 3", "last"];

async function deploy(url: string, label: string) {
  const release = label.startsWith("old") && buildRelease("0.2.0");
  const child = launch(PROGRAM, { url, label, release, slots: SLOTS });
  await child.message("ready");
  let turns = 0;
  const ask = async (command: string, ...args: unknown[]) => {
    const turn = turns++;
    child.send(command, { turn, args });
    return (await child.message("answer", { turn })).value as number;
  };
  return Object.assign(child, { ask });
}

postgresTest(
  "a rolling deploy repeats no step and loses no message",
  { timeout: 180_000 },
  async () => {
    const { db, url } = await openShop();
    await db.execute("create table effects (job_id int, step text, by text, n serial)");
    const labels = ["old app", "new app", "old stopped", "old killed", "new"];
    const [oldApp, newApp, stopped, killed, fresh] = await Promise.all(
      labels.map((label) => deploy(url, label)),
    );
    const effects = async () =>
      (
        await db.execute<{ id: number; step: string; by: string }>(
          "select job_id as id, step, by from effects order by n",
        )
      ).rows;
    const hasTaken = (id: number, step: string) =>
      eventually(async () => {
        const found = await db.execute(
          sql`select from effects where job_id = ${id} and step = ${step}`,
        );
        expect(found.rowCount, `"${step}" of job ${id}`).toBeGreaterThan(0);
      });

    let apps = [oldApp];
    const [ids, cancelled] = [[], []];
    // The bits of a workflow's number choose its senders, and whether they wait for it or run ahead.
    async function story(n: number) {
      const app = (bit: number) => apps[(n >> bit) % apps.length];
      const id = await app(0).ask("enqueue", n);
      ids.push(id);
      for (const note of [1, 2, 3]) {
        if ((n + note) % 3 !== 0) await hasTaken(id, STEPS[note - 1]);
        if (note === 3 && n % 7 === 0) {
          expect(await oldApp.ask("cancel", id)).toBe(1);
          return void cancelled.push(id);
        }
        expect(await app(note).ask("send", id, note)).toBe(1);
      }
    }

    // Each change comes in the midst of the stream, which does not wait for it.
    const phases = [
      () => Promise.all([stopped.ask("work"), killed.ask("work")]),
      async () => {
        await fresh.ask("work");
        apps = [oldApp, newApp];
      },
      async () => {},
      async () => {
        stopped.send("stop");
        expect(await stopped.exited).toMatchObject({ code: 0 });
      },
      async () => {
        await killed.ask("hang");
        await killed.message("hanging");
        await killed.kill();
      },
    ];
    let [next, deployed] = [0, 0];
    await Promise.all(
      range(AT_ONCE).map(async () => {
        while (next < phases.length * EACH_PHASE || deployed < phases.length) {
          const n = next++;
          const phase = phases[n / EACH_PHASE];
          if (phase) await phase().then(() => deployed++);
          await story(n);
        }
      }),
    );
    await eventually(async () => expect(await db.$count(jobs, sql`finished_at is null`)).toBe(0));

    const [rows, done] = [await allJobs(db), await effects()];
    const repeats = done.filter(
      (run, place) => done.findIndex(({ id, step }) => id === run.id && step === run.step) < place,
    );
    // Only the last step that the killed worker took in a job can have been in flight, and only one for each slot.
    const wasInFlight = ({ id, step }) =>
      done.findLast((run) => run.id === id && run.by === "old killed")?.step === step;
    expect(repeats.filter((run) => !wasInFlight(run) || run.by !== "new")).toEqual([]);
    expect(new Set(repeats.map(({ id }) => id)).size).toBe(repeats.length);
    expect(repeats.length).toBeLessThanOrEqual(SLOTS);

    for (const id of ids) {
      const row = rows.find((row) => row.id === id);
      const parts = rows.filter(({ djCaller }) => djCaller === id);
      if (cancelled.includes(id)) {
        expect(row.status).toBe("cancelled");
        expect([0, 2]).toContain(parts.length);
        continue;
      }
      expect(row).toMatchObject({
        status: "completed",
        result: [1, 2, 10, 20, 3, "no more"],
        djInbox: null,
      });
      expect(await db.$count(jobMessages, sql`job_id = ${id}`)).toBe(0);
      expect(
        STEPS.filter((step) => !done.some((run) => run.id === id && run.step === step)),
      ).toEqual([]);
      expect(parts).toHaveLength(2);
    }

    // The deploy was a mixed one: jobs went from old workers to the new one, and old ones were turned away.
    const ranOn = (id: number, prefix: string) =>
      done.some((run) => run.id === id && run.by.startsWith(prefix));
    expect(ids.filter((id) => ranOn(id, "old") && ranOn(id, "new")).length).toBeGreaterThan(0);
    const errorsOf = (child) => [...new Set(child.messages("error").map(({ text }) => text))];
    expect(errorsOf(fresh)).toEqual([]);
    expect([...new Set([stopped, killed].flatMap(errorsOf))]).toEqual([
      expect.stringContaining("cannot cast jsonb array"),
    ]);
  },
);
