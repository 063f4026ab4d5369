import { PermanentError } from "drizzle-jobs";
import { describe, expect, test } from "vitest";
import { orders } from "../../../examples/shop/schema.js";
import { newOnce } from "../../../src/dashboard/changes.js";
import { eventually } from "../../support/events.js";
import { fillWith, serve } from "../support.js";
import { executablePath, useBrowser } from "./chromium.js";

describe.skipIf(!executablePath)("in Chromium", { timeout: 180_000 }, () => {
  const open = useBrowser();

  test("support finds an order's failed job by keyboard, and retries it", async () => {
    const { db, queue, page, home, see, statuses, complaints } = await open();
    await db.insert(orders).overridingSystemValue().values({ id: 42, customer: "", totalCents: 1 });
    const ship = queue.define("ship", { link: () => ({ orderId: 42 }) });
    await ship.enqueue(db);
    await queue.fail(db, (await ship.claim(db))[0], new PermanentError("No such street"));

    const tabTo = async (text: string) => {
      const focused = () => page.evaluate(() => document.activeElement.textContent);
      for (let tabs = 0; (await focused()) !== text; tabs++) {
        expect(tabs).toBeLessThan(20);
        await page.keyboard.press("Tab");
      }
      await page.keyboard.press("Enter");
    };
    await page.goto(home);
    await page.keyboard.type("/42\n");
    await see("Jobs with orderId 42");
    await tabTo("ship #1");
    await see("Failed for good");
    await see("No such street");
    await tabTo("Retry");
    await see("Retried 1 job.");
    await see("waits for a worker");
    expect(await statuses()).toEqual(["pending"]);
    expect(complaints).toEqual([]);
  });

  test.for([true, false])(
    "bulk changes ask first (with JavaScript: %s)",
    async (javaScriptEnabled) => {
      const { db, greet, page, home, press, see, statuses } = await open({ javaScriptEnabled });
      await greet.enqueueMany(db, [1, 2, 3], { delay: "1h" });
      await page.goto(`${home}?view=jobs&name=greet`);

      await page.getByLabel("Select job 2").check();
      await press("Cancel");
      await press("Cancel 1 job");
      await see("Cancelled 1 job.");
      expect(await statuses()).toEqual(["pending", "cancelled", "pending"]);

      await page.getByLabel("Select all that match").check();
      await press("Run now");
      await press("Run 2 jobs now");
      await see("Brought forward 2 jobs.");

      await page.getByLabel("Select all that match").check();
      await press("Delete");
      await see("Delete 3 jobs?");
      await greet.enqueue(db, "added after the question");
      await press("Delete 3 jobs");
      await see("Deleted 3 jobs.");
      expect(await statuses()).toEqual(["pending"]);
    },
  );

  test("the overview pauses a name, follows the queue, and says when it cannot", async () => {
    const { db, greet, page, home, server, press, see } = await open();
    await page.goto(home);
    await press("Pause greet");
    await see("Paused greet. Running jobs will finish.");

    const resume = page.getByRole("button", { name: "Resume greet" });
    await resume.focus();
    await greet.enqueueMany(db, [1, 2, 3]);
    expect(await greet.claim(db)).toEqual([]);
    await eventually(async () => expect(await page.textContent(".tiles b")).toBe("3"));
    expect(await resume.evaluate((button) => button === document.activeElement)).toBe(true);

    await page.getByRole("img", { name: "Throughput" }).press("ArrowLeft");
    await see("· 0 completed");
    await resume.focus();

    server.handler = async (_request, response) => void response.writeHead(502).end();
    await see("the server does not answer");
    server.handler = async (_request, response) =>
      void response.writeHead(302, { location: "/login" }).end();
    await page.getByRole("link", { name: "Sign in again" }).waitFor();
  });

  test("on a live page the focus stays with its name, and the page says when it rests", async () => {
    const { db, page, home } = await open();
    await page.goto(home);
    await page.getByRole("button", { name: "Pause greet" }).focus();
    await db.execute("insert into jobs (name, payload) values ('archive', '1')");
    await page.getByRole("button", { name: "Pause archive" }).waitFor();
    expect(await page.evaluate(() => document.activeElement.ariaLabel)).toBe("Pause greet");

    await page.getByRole("heading", { name: "Overview" }).selectText();
    await page.getByRole("button", { name: "Resting" }).waitFor();
    await page.evaluate(() => getSelection().removeAllRanges());
    await page.getByRole("button", { name: "Live" }).waitFor();
  });

  test("a job's page keeps an open step and typed data, and shows progress first on a phone", async () => {
    const { db, queue, admin, greet, worker, page, home } = await open({
      viewport: { width: 360, height: 640 },
    });
    const [hint, go] = [queue.message("hint"), queue.message("go")];
    const { id } = await greet.enqueue(db);
    const working = worker().handle(greet, async (job) => {
      await job.step("first", () => "one");
      await job.progress({ done: 1, total: 4 });
      await Promise.all([
        job.receive("end", go),
        job.receive("help", hint).then(() => job.step("second", () => "two")),
      ]);
    });
    await working.drain();
    await page.goto(`${home}?view=job&id=${id}`);
    const bar = page.getByRole("progressbar");
    expect(await bar.getAttribute("value")).toBe("0.25");
    expect((await bar.boundingBox()).y).toBeLessThan(500);

    const data = page.locator("form", { hasText: "Send go" }).getByRole("textbox");
    await data.fill('"half-typed');
    await page.getByText("first", { exact: true }).click();
    await admin.send(id, "hint");
    await working.drain();
    await page.getByText("second", { exact: true }).waitFor();
    expect(await page.locator(".trace details[open] pre").allTextContents()).toEqual(['"one"']);
    expect(await data.inputValue()).toBe('"half-typed');
  });

  test("hostile text stays text, and every page fits a phone", async () => {
    const shop = await open({ viewport: { width: 360, height: 740 } });
    const { page, home, complaints } = shop;
    const hostile = `"'><img src=x onerror=alert(1)></script></title><u>&amp;\u202e${"W".repeat(90)}`;

    for (const query of await fillWith(shop, hostile, hostile)) {
      const response = await page.goto(home + query);
      expect(response.status()).toBe(200);
      expect(await page.textContent("main"), query).toContain(hostile);
      expect(await page.locator("u, main img, [onerror]").count(), query).toBe(0);
      expect(await page.evaluate(() => document.documentElement.scrollWidth), query).toBe(360);
    }
    expect(complaints).toEqual([]);

    // The second line of defence: markup that did get in could not run.
    await expect(page.addScriptTag({ content: "window.ran = true" })).rejects.toThrow(
      "Content Security Policy",
    );
  });

  test("a form on another origin changes nothing", async () => {
    const { db, greet, page, home, press, see, statuses } = await open();
    await greet.enqueue(db);
    const other = await serve((_request, response) => {
      response.setHeader("content-type", "text/html");
      response.end(
        `<form method="post" action="${home}?action=cancel&id=1&once=${newOnce(new Date())}"><button>Go</button>`,
      );
    });
    await page.goto(other);
    await press("Go");
    await see("This request did not come from the dashboard");
    expect(await statuses()).toEqual(["pending"]);
  });

  test("the theme follows the system until it is switched", async () => {
    const { page, home, press, see } = await open({ colorScheme: "dark" });
    const isDark = () =>
      page.evaluate(
        () => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128,
      );
    await page.goto(`${home}?view=jobs`);
    await see("No jobs yet");
    expect(await isDark()).toBe(true);
    await press("Switch between light and dark");
    await page.reload();
    expect(await isDark()).toBe(false);
  });
});
