import { PermanentError } from "drizzle-jobs";
import { expect, test } from "vitest";
import { linkIn, openDashboard } from "../dashboard/support.js";

const idsIn = (page) => [...page.matchAll(/Select job (\d+)/g)].map(([, id]) => Number(id));

test("jobs that wait for a message are counted apart from scheduled ones, and listed by message", async () => {
  const { db, queue, admin, worker, read, statsOf } = await openDashboard();
  const [manager, finance] = [queue.message("manager"), queue.message("finance")];
  const refund = queue.define("refund");
  await refund.enqueueMany(db, ["forever", "a week", "sleeps"]);
  await refund.enqueue(db, "delayed", { delay: "1h" });
  await refund.enqueue(db, "behind", { dependsOn: [1] });
  const working = worker().handle(refund, async (job) => {
    if (job.payload === "sleeps") return job.sleep("nap", "1d");
    await job.receive("first", manager, job.payload === "a week" ? { timeout: "7d" } : {});
    await job.receive("second", finance);
  });
  await working.drain();

  const found = async (filter) => (await admin.list(filter)).jobs.map(({ id }) => id).sort();
  expect(await statsOf("refund")).toMatchObject({
    counts: { awaiting: { value: 2 }, scheduled: { value: 2 }, waiting: { value: 1 } },
    why: { awaiting: { jobId: 1, waitingFor: [{ kind: "message" }] }, scheduled: { jobId: 4 } },
  });
  expect(await found({ status: "scheduled" })).toEqual([3, 4]);
  expect(await found({ status: "waiting" })).toEqual([5]);
  expect(await found({ message: "manager" })).toEqual([1, 2]);
  expect(await found({ message: "manager", status: "scheduled" })).toEqual([]);
  expect(idsIn(await read("?view=jobs&status=waiting"))).toEqual([5, 2, 1]);
  expect(await read("")).toMatch(/>Waiting<\/span><b>3</);

  // A job that has moved on to its next wait is no longer one of those that were counted.
  const plan = await admin.plan("cancel", { message: "manager" });
  await manager.send(db, 1);
  await working.drain();
  expect(await plan.run()).toBe(1);
  expect(idsIn(await read("?view=jobs&message=finance"))).toEqual([1]);
  expect((await admin.list({ ids: [1] })).jobs).toMatchObject([{ awaitedMessages: ["finance"] }]);
});

test("a filter can name one of a job's calls, and its chip leads to the caller", async () => {
  const { db, queue, admin, greet, worker, read } = await openDashboard();
  const part = queue.define("part");
  const { id } = await greet.enqueue(db);
  await worker()
    .handle(greet, async (job) => {
      await job.callMany("first", part, [1]);
      await job.callMany("second", part, [2, 3, 4]);
    })
    .handle(part, () => Promise.reject(new PermanentError("No")))
    .drain();

  expect(await admin.count({ caller: id, status: "failed" })).toMatchObject({ value: 4 });
  await expect(admin.list({ call: "first" })).rejects.toThrow("call needs caller");
  const filter = `caller=${id}&call=first&status=failed`;
  const page = await read(`?view=jobs&${filter}`);
  expect(idsIn(page)).toEqual([2]);
  expect(linkIn(page, 'class="chip"><a href')).toBe(`?view=job&id=${id}`);
  expect(await read(`?view=confirm&action=retry&all=on&${filter}`)).toContain("Retry 1 job?");
});
