import { expect, test } from "vitest";
import type { Cases } from "../suite.js";

export default ((_setup, open) => {
  /** One job that has failed, one that has completed, and one that waits for tomorrow. */
  async function openAdmin(options?: { budget: number }) {
    const app = await open();
    const { db, queue, schema, createAdmin } = app;
    const job = queue.define("mail", { maxAttempts: 1, link: () => ({ orderId: 7 }) });
    await db.insert(schema.orders).values({ id: 7 });
    await job.enqueueMany(db, ["123", "done"]);
    const [failed, done] = await job.claim(db, { limit: 2 });
    await queue.fail(db, failed, new Error("No such address"));
    await queue.complete(db, done);
    const later = await job.enqueue(db, "later", { delay: "1d" });
    return { ...app, job, failed, later, admin: createAdmin(queue, db, options) };
  }

  test("the admin API reads counts, lists, details, failures and schedules", async () => {
    const { db, job, admin, failed, later } = await openAdmin();
    const one = { value: 1, precision: "exact" };
    expect(await admin.stats()).toMatchObject({
      now: expect.any(Date),
      names: [{ name: "mail", counts: { failed: one, completed: one, scheduled: one } }],
    });

    const page = await admin.list({ link: { orderId: 7 } }, { limit: 2 });
    const rest = await admin.list({ linkText: { orderId: "7" } }, { after: page.next });
    expect(page.jobs).toMatchObject([{ id: later.id, linkText: { orderId: "7" } }, {}]);
    expect(rest.jobs).toMatchObject([{ id: failed.id }]);
    expect(await admin.get(failed.id)).toMatchObject({
      payload: "123",
      attempts: [{ error: { message: "No such address" }, finishedAt: expect.any(Date) }],
    });

    const { groups } = await admin.failures();
    expect(groups).toMatchObject([{ failed: 1, lastJobId: failed.id }]);
    expect((await admin.list({ error: groups[0].key })).jobs).toMatchObject([{ id: failed.id }]);
    const { total } = await admin.series();
    expect(total.reduce((sum, point) => sum + point.completed + point.failed, 0)).toBe(2);

    await job.schedule(db, "key", { cron: "@daily", payload: "1" });
    expect((await admin.schedules()).schedules).toMatchObject([{ key: "key", payload: "1" }]);
  });

  test("the admin API estimates past its budget", async () => {
    const { db, orm, job, admin } = await openAdmin({ budget: 100 });
    await job.enqueueMany(db, Array(1_000).fill(null));
    await db.execute(orm.sql`analyze jobs`);
    const { due } = (await admin.stats()).total.counts;
    expect(due.precision).not.toBe("exact");
    expect(due.value).toBeGreaterThanOrEqual(10);
  });

  test("the admin API changes jobs in bulk", async () => {
    const { admin, rows, later } = await openAdmin();
    expect(await admin.retry({ status: "failed" })).toBe(1);
    expect(await admin.runNow({ ids: [later.id] })).toBe(1);
    expect(await admin.prune({ olderThan: 0 })).toBe(1);
    expect(await admin.cancel({ link: { orderId: 7 } })).toBe(2);
    expect(await admin.delete({ name: "mail" })).toBe(2);
    expect(await rows()).toEqual([]);
  });

  test("the dashboard shows a sleeper, and wakes it once for two requests", async () => {
    const { db, queue, worker, admin, createDashboard } = await openAdmin();
    const nap = queue.define("nap");
    const { id } = await nap.enqueue(db);
    await worker()
      .handle(nap, (job) => job.sleep("rest", "1d"))
      .drain();
    const dashboard = createDashboard(queue, db, { authorize: () => true });
    const visit = async (query: string, init?: RequestInit) => {
      const answer = await dashboard(new Request(`https://shop.example/${query}`, init));
      return answer.status === 303 ? visit(answer.headers.get("location")) : answer.text();
    };

    expect(await visit(`?view=job&id=${id}`)).toContain("It sleeps");
    const question = await visit("?view=confirm&action=wake&status=scheduled&since=1h&all=on");
    const target = /method="post" action="(.*?)"/.exec(question)[1].replaceAll("&amp;", "&");
    for (const _ of [1, 2]) {
      const post = { method: "POST", headers: { origin: "https://shop.example" } };
      expect(await visit(target, post)).toContain("Woke 1 job.");
    }
    expect((await admin.get(id)).waitingFor).toMatchObject([
      { kind: "worker", lastSeenAt: expect.any(Date) },
    ]);
  });
}) satisfies Cases;
