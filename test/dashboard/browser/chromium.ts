import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { toNodeHandler } from "drizzle-jobs/dashboard";
import { type Browser, type BrowserContextOptions, chromium } from "playwright-core";
import { beforeAll, onTestFinished } from "vitest";
import { openDashboard, serve } from "../support.js";

export const executablePath = (process.env.PATH ?? "")
  .split(delimiter)
  .map((folder) => join(folder, "chromium"))
  .find(existsSync);

const QUIET = [
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--no-first-run",
];

/** Call it once in a `describe`. It gives the function that opens a page for the site at `home`. */
export function usePage() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath, args: QUIET });
    return () => browser.close();
  }, 180_000);

  return async function newPage(home: string, options: BrowserContextOptions = {}) {
    const page = await browser.newPage(options);
    page.setDefaultTimeout(90_000);
    onTestFinished(() => page.close());

    // Breaches of the content security policy show up on the console.
    const complaints: string[] = [];
    page.on("console", (message) => complaints.push(message.text()));
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on(
      "request",
      (request) => request.url().startsWith(home) || complaints.push(request.url()),
    );
    const press = (name: string) => page.getByRole("button", { name, exact: true }).click();
    const see = (text: string) => page.getByText(text).first().waitFor();
    return { page, complaints, press, see };
  };
}

/** Call it once in a `describe`. It gives the function that opens a new shop's dashboard. */
export function useBrowser() {
  const newPage = usePage();
  return async function open(options: BrowserContextOptions = {}) {
    const shop = await openDashboard();
    const server = { handler: toNodeHandler(shop.dashboard) };
    const home = `${await serve((...exchange) => server.handler(...exchange))}/admin/jobs`;
    return { ...shop, server, home, ...(await newPage(home, options)) };
  };
}
