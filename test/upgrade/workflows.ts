// The app's workflows, which the releases that store them and today's build all run.
import type { Queue } from "drizzle-jobs";
import { z } from "zod";
import { LONG } from "./definitions.js";

/** With this many steps of this size, 0.2.0 keeps the latest in `dj_recent_steps`. */
export const BULKY = { steps: 25, value: "x".repeat(2_000) };

/** Every handler's result is all that it has got from its steps. `by` names the release in their values. */
export function defineWorkflows(queue: Queue, by: string, mayDie = () => {}) {
  /** The work that this release has done, as "<the job's name> <the step's>". */
  const ran: string[] = [];
  const step = (job, name: string, value: unknown = by) =>
    job.step(name, () => {
      ran.push(`${job.name} ${name}`);
      return value;
    });
  const isOld = by !== "today";
  const define = (name: string) => queue.define(name, { maxAttempts: 1, result: z.any() });
  const [note, go] = ["note", "go"].map((name) => queue.message?.(name, z.any()));
  const child = define("child");
  const receive = async (job, name: string, from = note) => (await job.receive(name, from)).data;
  const caught = (call: Promise<unknown>) => call.catch(({ code }) => code);
  const brief = (children) =>
    children.map(({ status, result, error }) => `${status}: ${result ?? error.message}`);
  const never = () => new Promise(() => {});

  async function bulk(job) {
    for (let n = 0; n < BULKY.steps; n++) await step(job, `bulk ${n}`, BULKY.value);
  }

  async function helper(job, name: string, steps: number) {
    for (let n = 0; n < steps; n++) await step(job, `${name} ${n}`);
    return name;
  }

  const handlers: Record<string, (job) => Promise<unknown>> = {
    async child({ payload }) {
      ran.push(`child ${payload}`);
      if (isOld && payload.includes("bad")) throw new Error(`${payload} broke`);
      return `${payload} by ${by}`;
    },
    async finished(job) {
      const values = [await step(job, "z", { by }), await step(job, "a", null)];
      return [...values, await job.step("nothing", () => {})];
    },
    async failed(job) {
      const first = await step(job, "first");
      if (isOld) throw new Error("Not yet");
      return [first, await step(job, "second")];
    },
    async sleeper(job) {
      const before = await step(job, "before");
      await job.sleep("nap", LONG);
      return [before, await step(job, "after")];
    },
    async patient(job) {
      return (await job.receive("reply", note, { timeout: LONG })) ?? "timed out";
    },
    async receiver(job) {
      const got = [await receive(job, "first"), await receive(job, "signal", go)];
      for (const name of ["2", "3", "4", "5"]) got.push(await receive(job, name));
      return got;
    },
    async hanging(job) {
      await step(job, "before");
      await receive(job, "signal", go);
      await never();
    },
    async spilled(job) {
      await bulk(job);
      return (await step(job, "after", by + BULKY.value).finally(mayDie)).slice(0, 5);
    },
    async "spilled-caller"(job) {
      await bulk(job);
      const call = job.call("call", child, "bad spilled");
      // A run's first step never spills.
      await receive(job, "signal", go);
      return call.finally(mayDie);
    },
    caller: (job) => job.call("call", child, "late", { delay: LONG }),
    async "many-caller"(job) {
      const payloads = ["early", "bad of many", "late of many"];
      const options = (payload: string) => (payload.startsWith("late") ? { delay: LONG } : {});
      return brief(await job.callMany("all", child, payloads, options));
    },
    async catcher(job) {
      const one = await caught(job.call("call", child, "bad caught"));
      const many = brief(await job.callMany("all", child, ["good seen", "bad seen"]));
      await receive(job, "signal", go);
      return [one, ...many];
    },
    uncaught: (job) => job.call("call", child, "bad uncaught"),
    async "uncaught-many"(job) {
      const children = await job.callMany("all", child, ["good checked", "bad checked"]);
      if (children.some(({ error }) => error)) throw new Error("Some failed");
      return brief(children);
    },
    async compensated(job) {
      const first = await caught(job.call("first", child, "bad compensated"));
      const undone = first === "JOB_FAILED" && (await step(job, "undo"));
      return [first, undone, await job.call("second", child, "bad second")];
    },
    async racer(job) {
      // The longer helper wins, because the other has to wait for a message first.
      const slow = receive(job, "start").then(() => helper(job, "short", 1));
      const winner = await Promise.race([slow, helper(job, "long", 4)]);
      await receive(job, "signal", go);
      await slow;
      return winner;
    },
  };
  const job = Object.fromEntries(
    Object.keys(handlers).map((name) => [name, name === "child" ? child : define(name)]),
  );

  function worker(db, names = Object.keys(handlers), options = {}) {
    const created = queue.worker(db, { logger: false, ...options });
    for (const name of names) created.handle(job[name], handlers[name]);
    return created;
  }
  return { job, note, go, ran, worker };
}
